"""What `muster site cache` runs on a site's login host."""

from __future__ import annotations

import json
import os
import sys
from datetime import datetime, timezone

from jss.pilot.cache import location, upkeep
from jss.pilot.cache.upkeep import Item


def main(workdir: str, clear: bool) -> int:
    """Prints a `CacheReport` but for its `limit`."""
    root, cleared, items = location.root_in(workdir), [], []
    if os.path.lexists(root):
        if not location.is_private(root):
            sys.exit(f"{root} is not a private folder of yours, so pilots do not use it; remove it, or set a `workdir`")
        try:
            cleared = upkeep.trim(root, 0) if clear else []
            items = upkeep.survey(root)
        except OSError as error:
            sys.exit(f"{error.filename or root}: {error.strerror}")
    print(json.dumps({"folder": root, "entries": _rows(items[::-1]), "cleared": _rows(cleared)}))
    return 0


def _rows(items: list[Item]) -> list[dict[str, object]]:
    by_version = {item.version: item for item in items}

    def is_in_use(item: Item) -> bool:
        return bool(item.pilots) or any(is_in_use(by_version[each]) for each in item.dependants if each in by_version)

    return [
        {
            "kind": item.version.key.kind,
            "label": item.label.encode(errors="replace").decode(),
            "size": item.size,
            "last_used": datetime.fromtimestamp(item.last_used, timezone.utc).isoformat(timespec="seconds"),
            "in_use": is_in_use(item),
            "complete": item.is_whole,
            "path": item.version.path,
        }
        for item in items
    ]
