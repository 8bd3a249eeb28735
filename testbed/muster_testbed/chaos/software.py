"""The environments of a chaos run. Each sweep has its own, so that sites are building one throughout."""

import random
import time
from pathlib import Path

from jss.pilot.cache import location, upkeep
from muster_testbed.chaos.processes import Process
from muster_testbed.chaos.workspace import Workspace
from muster_testbed.wheels import wheel

_MODULES = 200
_NEAR, _PATIENCE = 2.0, 1.5


def write_requirements(folder: Path, package: str) -> Path:
    """They need no index. The package can be imported only if every one of its modules is whole."""
    parts = {f"{package}_parts/p{number}.py": f"{'#' * 999}\nNUMBER = {number}\n" for number in range(_MODULES)}
    code = "".join(f"from {package}_parts.p{number} import NUMBER\n" for number in range(_MODULES))
    path = folder / "requirements.txt"
    path.write_text(f"--no-index\n{wheel(folder, package, code=code, files=parts)}\n")
    return path


def _caches(workspace: Workspace) -> list[Path]:
    return [root for desk in workspace.desks() for root in desk.glob(f"{location.PREFIX}*")]


def find_builder(workspace: Workspace) -> Process | None:
    """Return as a pilot has half filled an environment, if a sweep is submitted about now."""
    if not any(abs(moment - time.monotonic()) < _NEAR for moment in workspace.timetable["sweep"]):
        return None
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        for claim in (each for root in _caches(workspace) for each in root.glob("environments/*/making/*/*")):
            if (claim.parents[2] / claim.parent.name / "lib").exists():
                folder = f"pilot-{claim.name.partition('+')[0]}"
                pilots = (each for each in workspace.processes() if each.role == "pilot")
                return next((each for each in pilots if any(word.endswith(folder) for word in each.words)), None)
        time.sleep(0.002)
    return None


def clear_a_cache(workspace: Workspace, dice: random.Random) -> Path | None:
    """As `muster site cache --clear` does, but with no need of a daemon."""
    if not (used := [root for root in _caches(workspace) if any(root.glob("environments/*"))]):
        return None
    upkeep.trim(str(root := dice.choice(used)), 0)
    return root
