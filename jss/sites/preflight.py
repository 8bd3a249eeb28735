"""Trying, on the login host, what a pilot will need. Each try reports only what is worth the user's attention."""

import asyncio
import re
import secrets
import shlex
from collections.abc import Awaitable
from contextlib import suppress

from jss.sites import scripts
from jss.sites.adaptor import SiteError
from jss.sites.login import Login
from jss.sites.queueing import QueueingSite
from jss.sites.runner import output_tail
from jss.sites.shell import ShellSite, values
from muster.messages.jss import Finding

_TRY_WRITING = """\
try() {
    said=$( { mkdir -p "$2" && file=$(mktemp -p "$2") && { echo > "$file"; set -- $?; rm "$file"; exit $1; }; } 2>&1) ||
        echo "$1=$2: ${said##*: }"
}"""
_CALL = """timeout 5 bash -c 'exec 3<>"/dev/tcp/$0/$1" && head -1 <&3'"""
_SETUP_CODE = "MUSTER-SETUP-CODE"


async def findings(site: ShellSite, workdir: str) -> list[Finding]:
    """`workdir` is the path that the setting stands for."""
    if (found := await _step("workdir", _folders(site, workdir))) and not found[0].ok:
        return found
    for more in await asyncio.gather(
        _step("setup", _setup(site)), _step("relay", _relay(site)), _step("account", _account(site))
    ):
        found += more
    if isinstance(site.runner, Login) and site.runner.used_an_agent and (lost := await site.runner.lost_agent()):
        found.append(Finding("ssh agent", True, f"warning: the connection is still open, but {lost}"))
    return found


async def _step(name: str, attempt: Awaitable[Finding | None]) -> list[Finding]:
    try:
        return [found] if (found := await attempt) else []
    except SiteError as error:
        return [Finding(name, False, str(error))]


def _fault(site: ShellSite, step: str, detail: str) -> Finding:
    """A batch system's nodes may have what its login host lacks."""
    return doubt(step, f"on the login host, {detail}") if site.traits.queues else Finding(step, False, detail)


def doubt(step: str, detail: str) -> Finding:
    return Finding(step, True, f"warning: {detail}", doubtful=True)


async def _folders(site: ShellSite, workdir: str) -> Finding | None:
    workdir = shlex.quote(workdir) if workdir else site.workdir
    steps = [_TRY_WRITING, f"(umask 077; try home {site.control_folder})", f"try workdir {workdir}"]
    found = values(await site.runner.run("\n".join(steps)))
    if found["home"]:
        advice = "pilots' scripts go there whatever the `workdir`, so mend its permissions or free some of your quota"
        return Finding("home", False, f"nothing can be written in {found['home'][0]}; {advice}")
    if found["workdir"]:
        return _fault(site, "workdir", f"nothing can be written in {found['workdir'][0]}; set another `workdir`")
    return None


async def _setup(site: ShellSite) -> Finding | None:
    if not site.config.setup:
        return None
    script = f"({scripts.setup(site.config, '2>&1')})\nprintf '\\n{_SETUP_CODE} %s\\n' $?"
    try:
        output = await site.runner.run(f"{site.take_pilots_path()}\n{scripts.briefly(script)}")
    except SiteError as error:
        return doubt("setup", str(error))
    if not (ended := re.search(rf"{_SETUP_CODE} (\d+)", output)):
        late = f"it takes over {scripts.SETUP_PATIENCE} s, so its Python and MPIs may not be known"
        return Finding("setup", True, f"warning: {late}")
    if ended[1] == "0":
        return None
    printed = output[: ended.start()]
    reason = re.search(r"(?im)^.*\berror\b.*(\n.+)?", printed[-4000:])  # Lmod follows its reason with general advice.
    said = " ".join(output_tail((reason[0] if reason else printed).encode()).split()) or "it prints nothing"
    # It may need a node, or a pilot's folder.
    return doubt("setup", f"outside a pilot, the site's `setup` ends with code {ended[1]}: {said}")


async def _account(site: ShellSite) -> Finding | None:
    refusal = await site.refusal() if isinstance(site, QueueingSite) else ""
    return Finding("account", False, f"{refusal}; correct `account`, `queue` or `directives`") if refusal else None


async def _relay(site: ShellSite) -> Finding | None:
    """Open a relay beside the pilots' own, and call home through it from a command that runs meanwhile."""
    if not site.config.relay:
        return None
    word = secrets.token_hex(6)
    name = f"relay-trial-{secrets.token_hex(4)}"

    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(f"{word}\n".encode())
        writer.close()

    relay = site.relay_link(lambda: name)
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as home:
        try:
            given = await relay.open(home.sockets[0].getsockname()[1], lambda: None)
            # An address with a port of its own leads to the pilots' relay, and not to this one.
            addresses = [each for each in given if each not in site.config.addresses]
            calls = (
                f"{_CALL} {shlex.join(each.rsplit(':', 1))} | grep -x {word}" for each in addresses or relay.loopback()
            )
            output = await site.runner.run(" || ".join([*calls, "true"]))
            is_shared = isinstance(site.runner, Login) and site.runner.shares_a_session
        finally:
            await relay.close()
            with suppress(SiteError):
                await site.runner.run(f"rm -f {site.control_folder}/{name}{{,.pyz}}")
    if word not in output:
        advice = "set `addresses` to a name by which pilots can reach the login host"
        return _fault(site, "relay", f"the relay cannot be reached at {', '.join(addresses or given)}; {advice}")
    if is_shared:
        return Finding("sessions", True, "sshd has none to spare (MaxSessions), so the relay and commands share one")
    return None
