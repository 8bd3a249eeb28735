"""The zipapp's command line.

`run FOLDER`, `collect FOLDER ADDRESS...`, `relay NOTE`, `cache WORKDIR [clear]`, and the pilot's own `keep`.
"""

import sys


def main() -> None:
    role, folder, *rest = sys.argv[1:]
    sys.modules.update(bz2=None, lzma=None)  # type: ignore[call-overload]  # shutil would load them, for nothing.
    # Each role imports only what it needs: there is a keeper for every running job.
    if role == "keep":
        from jss.pilot.process import keeper

        keeper.main(folder, lock=int(rest[0]), channels=list(map(int, rest[1:])))
    elif role == "relay":
        from jss.pilot.connection import relay

        sys.exit(relay.main(folder, rest))
    elif role == "collect":
        from jss.pilot import collector

        sys.exit(collector.main(folder, rest))
    elif role == "cache":
        from jss.pilot.cache import report

        sys.exit(report.main(folder, clear=rest == ["clear"]))
    else:
        from jss.pilot import glidein

        sys.exit(glidein.main(folder))
