"""The systemd user units that run a home's daemons from login or boot."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from muster.errors import Refused
from muster.files.atomic import replacing
from muster.home import Home
from muster.runtime import inheritance, launcher

_SERVICE = """\
[Unit]
Description=Muster's {name}
PartOf={target}
ConditionHost={host}
ConditionPathIsDirectory={home}
StartLimitIntervalSec=0

[Service]
ExecStart={command}
Environment={path} {python_path}
# After `muster down` it exits with 0, and stays down.
Restart=on-failure
RestartSec=5
# Pilots and their jobs outlive the daemon.
KillMode=process
"""
_TARGET = """\
[Unit]
Description=Muster's daemons
Wants={services}

[Install]
WantedBy=default.target
"""


def folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "systemd/user"


def write_units(home: Home, names: Sequence[str]) -> str:
    """Write one service for each daemon and a target for them all, and return the target's name."""
    if not str(home.path).isprintable() or str(home.path).endswith((" ", "\\")):
        raise Refused(f"a systemd unit cannot name the folder {str(home.path)!r}; give MUSTER_HOME a plainer name")
    usual = home.path == Home("~/.muster").path
    stem = "muster" if usual else f"muster-{hashlib.sha256(bytes(home.path)).hexdigest()[:8]}"
    target = f"{stem}.target"
    units = {f"{stem}-{name}.service": _service(home, name, target) for name in names}
    units[target] = _TARGET.format(services=" ".join(units))
    folder().mkdir(parents=True, exist_ok=True)
    for unit, text in units.items():
        with replacing(folder() / unit) as file:
            file.write(os.fsencode(f"# Written by `muster up --systemd`.\n{text}"))
    return target


def _service(home: Home, name: str, target: str) -> str:
    program, *arguments = *launcher.command(home, name), "--replace"
    return _SERVICE.format(
        name=name,
        target=target,
        host=os.uname().nodename,
        home=str(home.path).replace("%", "%%"),
        # Variables are expanded in the arguments alone.
        command=" ".join(map(_quote, [program, *(each.replace("$", "$$") for each in arguments)])),
        python_path=_quote(f"PYTHONPATH={inheritance.python_path()}"),
        path=_quote(f"PATH={os.environ.get('PATH', os.defpath)}"),
    )


def _quote(word: str) -> str:
    escapes = {ord("\\"): "\\\\", ord('"'): '\\"', ord("%"): "%%"} | {code: f"\\x{code:02x}" for code in range(32)}
    return f'"{word.translate(escapes)}"'
