"""What is published of a site, whichever the format."""

from typing import Any, NamedTuple, Self

import jdl
from muster.glue_export.names import RULES, SOFTWARE
from muster.messages.broker import GLUE_NAMES


class Published(NamedTuple):
    name: str
    """Its computing element if it has one, or else its own name."""
    values: dict[str, Any]
    """Under the names of GLUE 1.3."""
    seconds: int | None
    storage: list[str]

    @classmethod
    def of(cls, ad: jdl.ClassAd) -> Self:
        name = str(ad.evaluate("CE" if "CE" in ad else "Name"))
        renamed = {glue.lower() for glue, ours in GLUE_NAMES.items() if ours in ad}
        found = {key: ad.evaluate(key) for key in ad if key.startswith("Glue") and key.lower() not in renamed}
        # For a site with a `ce`, the sizes are what its user can get.
        found |= {glue: ad.evaluate(ours) for glue, ours in GLUE_NAMES.items()}
        values: dict[str, Any] = {key: value for key, value in found.items() if isinstance(value, int | float | str)}
        values |= {"GlueCEUniqueID": name, RULES: _strings(ad, RULES)}
        values[SOFTWARE] = sorted({*_strings(ad, SOFTWARE), *map(str.upper, _strings(ad, "MPI"))})
        if (seconds := ad.evaluate("MaxWallTime")) and type(seconds) is int:
            values["GlueCEPolicyMaxWallClockTime"] = max(seconds // 60, 1)
        return cls(name, values, seconds if type(seconds) is int else None, _strings(ad, "CloseStorage"))


def _strings(ad: jdl.ClassAd, name: str) -> list[str]:
    value = ad.evaluate(name)
    items = value if isinstance(value, list) else [value]
    return list(dict.fromkeys(each for each in items if isinstance(each, str) and each))
