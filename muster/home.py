"""Where one user's configuration and state live."""

import os
from pathlib import Path

AGENT, JSS, BROKER, SHARED_BROKER = "agent", "jss", "broker", "shared-broker"
SUPERVISOR, SHARED_SUPERVISOR = "supervisor", "shared-supervisor"


class Home:
    """`path`, else `$MUSTER_HOME`, else `~/.muster`. Each daemon has a private folder in it."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path or os.environ.get("MUSTER_HOME") or "~/.muster").expanduser().absolute()
        self.config_file = self.path / "muster.toml"
        self.key_file = self.path / "identity.key"
        self.down_marker = self.path / "down"
        self._locks: dict[str, Path] = {}

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)

    def folder(self, name: str) -> Path:
        """A folder that only the user can enter, made if need be."""
        self.create()
        folder = self.path / name
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    def socket(self, daemon: str) -> Path:
        return self.path / daemon / "socket"

    def lock(self, daemon: str) -> Path:
        """Cached: a client checks the locks before every call, and building a path costs more than the check."""
        return self._locks.get(daemon) or self._locks.setdefault(daemon, self.path / daemon / "lock")

    def log(self, daemon: str) -> Path:
        return self.path / daemon / "log"
