"""What `muster site` does over ssh itself, where it can ask its user: logging in, and finding a host's kind."""

import subprocess
import sys
import tempfile

from muster import batch_systems, ssh
from muster.cli.printing import tell
from muster.config.settings import SiteConfig
from muster.errors import Refused
from muster.home import Home

_PATIENCE = 120


def log_in(home: Home, site: SiteConfig) -> None:
    """Open a connection that stays, for the JSS to use."""
    master = ["-o", "ControlMaster=auto", "-o", "ControlPersist=yes", *ssh.KEEP_ALIVE]
    code, said = _ssh(home, site, [*ssh.control_options(site, interactive=True), *master], "true")
    if code:
        raise Refused(f"cannot log in to {site.login}: {said}")


def find_kind(home: Home, site: SiteConfig) -> dict[str, str]:
    """The `kind` that suits the host, and the `setup` if its batch commands come from a module."""
    found = _batch_systems(home, site)
    if not found:
        tell(f'{site.login} has no batch system, so its kind is "ssh": jobs run on that host itself')
        return {"kind": "ssh"}
    chosen, *others = found
    news = f'{site.login} has {chosen.kind}, so its kind is "{chosen.kind}"'
    news += f", with the commands from the module {chosen.module}" if chosen.module else ""
    news += "" if chosen.answers else ", though that does not answer just now"
    alternatives = [each.kind for each in others if each.answers] + ["ssh"] * (not chosen.answers)
    tell(news + (f"; `--kind` can choose {' or '.join(alternatives)} instead" if alternatives else ""))
    setup = {"setup": f"module load {chosen.module}\n{site.setup}".strip()} if chosen.module else {}
    return {"kind": chosen.kind, **setup}


def _batch_systems(home: Home, site: SiteConfig) -> list[batch_systems.Found]:
    def look() -> tuple[int, str]:
        by_hand = (ssh.socket_folder(home) / ssh.socket_name(site, interactive=True)).exists()
        options = [*ssh.UNATTENDED, *ssh.KEEP_ALIVE, "-o", "ControlMaster=no"]
        options += ssh.control_options(site, interactive=True) if by_hand else []
        return _ssh(home, site, options, "bash", "-s", script=batch_systems.script(site.setup))

    code, said = look()
    if code == ssh.FAILED and ssh.is_denial(said) and sys.stdin.isatty():
        log_in(home, site)
        code, said = look()
    if (found := batch_systems.read(said)) is not None:
        return found
    advice = "give `--kind` to add it all the same"
    if ssh.is_denial(said):
        advice = "if it needs a password, a code or a yes, run this at a terminal, or give `--kind` and then log in"
        advice += " with `muster site login`"
    cause = " ".join(said.splitlines()[-3:]).rstrip(".") or "it does not answer"
    raise Refused(f"cannot find out what kind of site {site.login} is: {cause}. Nothing was added; {advice}")


def _ssh(home: Home, site: SiteConfig, options: list[str], *remote: str, script: str = "") -> tuple[int, str]:
    """Only a login by hand, which has no script, may take any time."""
    folder = ssh.socket_folder(home)
    resolved = ssh.resolved(subprocess.run(ssh.command(site, ["-G"]), capture_output=True, cwd=folder).stdout)
    command = ssh.command(site, [*options, *ssh.for_commands(resolved)], *remote)
    # The connection that stays behind must not hold our own streams open. ssh asks at the terminal itself.
    with tempfile.TemporaryFile() as said:
        try:
            given, limit = (script.encode(), _PATIENCE) if script else (None, None)
            code = subprocess.run(command, input=given, cwd=folder, stdout=said, stderr=said, timeout=limit).returncode
        except subprocess.TimeoutExpired:
            return ssh.FAILED, ""
        said.seek(0)
        return code, said.read().decode(errors="replace").strip()
