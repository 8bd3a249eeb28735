"""What all the built-in kinds share: a site is a place where bash scripts can be run.

Each allocation has a script and a log in the site's control folder, a private one on the host where
commands run. Each pilot has a folder under the `workdir`, which need not be the same disk.
"""

import dataclasses
import re
import shlex
from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from jss.model import PilotRecord, digest
from jss.pilot.cache import holders, location
from jss.pilot.connection.script_server import LOGIN_VARIABLES
from jss.pilot.container.runtime import Runtime
from jss.pilot.messages import Ticket
from jss.sites import mpi_survey, scripts
from jss.sites.adaptor import Adaptor, Facts
from jss.sites.fresh_login import PILOT_PATH
from jss.sites.login import Login, login_for
from jss.sites.relay_link import RelayLink
from jss.sites.runner import Runner, output_tail
from muster.config.settings import SiteConfig
from muster.home import Home
from muster.security.keys import key_pair

_CONTROL_FOLDER = "~/.muster-site"
_SERVE_SCRIPTS = "import sys; sys.path[:0] = sys.argv[1:]; from jss.pilot.connection.script_server import main; main()"


def values(output: str) -> defaultdict[str, list[str]]:
    """A script's `name=value` lines."""
    found = defaultdict(list)
    for line in output.splitlines():
        name, _, value = line.partition("=")
        found[name].append(value.strip())
    return found


def number(text: str) -> int:
    """The digits that text starts with, as in Slurm's `32+`; else 0."""
    return int(re.match(r"\s*([0-9]*)", text)[1] or 0)  # type: ignore[index]


class ShellSite(Adaptor):
    settings = frozenset({"login", "ssh_options", "addresses", "relay", "lease"})

    def __init__(self, name: str, config: SiteConfig, home: Home) -> None:
        super().__init__(name, config, home)
        self.runner = login_for(name, config, home) if config.login else Runner(self.traits.queues, config.gpus > 0)
        self._relay = self.relay_link(lambda: self._relay_name)

    @property
    def control_folder(self) -> str:
        return scripts.path(_CONTROL_FOLDER)

    @property
    def workdir(self) -> str:
        if not self.config.workdir:
            return self.control_folder
        absolute = self.config.workdir.startswith(("/", "~", "$"))
        return scripts.path(self.config.workdir if absolute else f"~/{self.config.workdir}")

    @property
    def shares_workdir(self) -> bool:
        """Whether the nodes' `workdir` is meant to be the one that the login host sees."""
        return True

    def paper(self, allocation: str, suffix: str) -> str:
        """One of an allocation's files in the control folder, as a shell word."""
        return f"{self.control_folder}/pilot-{allocation}.{suffix}"

    def enter_control_folder(self) -> str:
        return f"mkdir -p {self.control_folder} && chmod 700 {self.control_folder} && cd {self.control_folder} || exit"

    def begin_allocation(self, allocation: str) -> str:
        """Creates the allocation's script, which will hold tickets, as a private file.

        Also notes whether the `workdir` can be seen from here: if so, its absence later is an outage.
        """
        return f"""\
{self.enter_control_folder()}
(umask 077; : > {self.paper(allocation, "sh")}) || exit
! mkdir -p {self.workdir} 2>/dev/null || : > {self.paper(allocation, "seen")}"""

    def pilot_script(self, tickets: list[Ticket]) -> str:
        return scripts.pilot(self.config, self.with_relay_note(tickets), self.workdir)

    def with_relay_note(self, tickets: list[Ticket]) -> list[Ticket]:
        note = f"{_CONTROL_FOLDER}/{self._relay_name}" if self.config.relay else ""
        return [dataclasses.replace(ticket, relay_note=note) for ticket in tickets]

    async def discover(self) -> Facts:
        return self.host_facts(values(await self.runner.run(self.survey_script())))

    def survey_script(self) -> str:
        return "\n".join(
            [self.take_pilots_path(), scripts.resolve(self.config, self.workdir), scripts.survey(self.config)]
        )

    def take_pilots_path(self) -> str:
        """Leave the `PATH` of the site's commands for the one that its pilots have."""
        return f"PATH=${{{PILOT_PATH}:-$PATH}}"

    def complete(self, facts: Facts) -> SiteConfig:
        """A pilot's record gets its `workdir` as a plain path, which means the same to every shell that sees it."""
        return replace(self.config, workdir=self.config.workdir and (facts.workdir or self.config.workdir))

    def try_again_now(self) -> None:
        if isinstance(self.runner, Login):
            self.runner.try_again_now()

    @staticmethod
    def host_facts(found: defaultdict[str, list[str]]) -> Facts:
        builds = mpi_survey.builds(found["mpi"])
        one = defaultdict(str, {name: lines[0] for name, lines in found.items() if lines})
        facts = Facts(one["system"].upper(), one["architecture"].upper(), one["python"], builds, bool(one["partial"]))
        runtime = Runtime.read(found)
        facts = replace(facts, runtime=runtime.version, runtime_problem=runtime.problem)
        return replace(facts, workdir=one["workdir"], node_cpus=number(one["cpus"]), node_memory=number(one["memory"]))

    @property
    def _relay_name(self) -> str:
        """Running pilots find a new relay by this name, so it must stay the same from release to release."""
        owner = key_pair(self.home.key_file).public
        return "relay-" + digest([owner, self.name, self.config.as_table()])[:12]

    def relay_link(self, name: Callable[[], str]) -> RelayLink:
        relay = f'"$zipapp" relay "$note" {shlex.join(self._relay_hosts())}'
        server = f'-c {shlex.quote(_SERVE_SCRIPTS)} "$zipapp" {LOGIN_VARIABLES}<<<"$muster_login"'
        return RelayLink(
            self.runner,
            lambda: self._zipapp_script(name(), relay),
            lambda: "muster_login=$(env -0 | base64)\n" + self._zipapp_script(name(), server),
        )

    def _zipapp_script(self, name: str, arguments: str) -> str:
        """Becomes a Python on the login host, which takes over the script's streams."""
        paths = f'readonly note="$PWD/{name}" zipapp="$PWD/{name}.pyz"'
        steps = [self.enter_control_folder(), paths, scripts.unpack('"$zipapp"'), self._python_here(self.config)]
        return "\n".join(["{", *steps, f"exec {scripts.python(arguments)}", "}\n"])

    def _relay_hosts(self) -> tuple[str, ...]:
        return self.config.addresses

    @staticmethod
    def _python_here(site: SiteConfig) -> str:
        """The `setup` is for pilots, and may hang elsewhere. It is run only if there is no Python without it."""
        find = scripts.find_python(site)
        return f"( {find}\n\"$python\" -c '' ) &>/dev/null </dev/null || {{\n{scripts.setup(site)}\n}}\n{find}"

    async def open_way_home(self, port: int, on_cut: Callable[[], None]) -> list[str]:
        return await self._relay.open(port, on_cut) if self.config.relay else []

    async def close_way_home(self) -> None:
        await self._relay.close()

    async def collect(self, ticket: Ticket) -> None:
        # The collector runs beside the relay, whatever addresses the nodes were given.
        addresses = [*self._relay.loopback(), *ticket.addresses]
        folder = f"{self.workdir}/pilot-{ticket.pilot}"
        seen = self.paper(ticket.pilot.partition(".")[0], "seen")
        steps = [
            f"[ -d {self.workdir} ] || [ ! -e {seen} ] || {{ echo {self.workdir} is not there just now >&2; exit 1; }}",
            f"[ -e {folder}/journal ] || exit 0",
            f"readonly muster_folder={folder}",
            self._python_here(self.config),
            scripts.python('"$muster_folder/pilot.pyz"', "collect", '"$muster_folder"', shlex.join(addresses)),
        ]
        await self.runner.run("\n".join(steps), timeout=None)

    async def visit_cache(self, clear: bool) -> str:
        """What `jss.pilot.cache.report` prints."""
        workdir = values(await self.runner.run(scripts.resolve(self.config, self.workdir)))["workdir"][-1]
        steps = [
            self.take_pilots_path(),
            self.enter_control_folder(),
            'readonly zipapp="$PWD/cache-$$.pyz"',
            """trap 'rm -f "$zipapp"' EXIT""",
            scripts.unpack('"$zipapp"'),
            self._python_here(self.config),
            scripts.python('"$zipapp"', "cache", shlex.quote(workdir), "clear" if clear else ""),
        ]
        return await self.runner.run("\n".join(steps), timeout=None)

    async def discard(self, pilot: PilotRecord, last: bool) -> str:
        folder = f"{self.workdir}/pilot-{pilot.id}"
        steps = [
            f"tail -c 1000 {self.paper(pilot.allocation, 'log')} 2>/dev/null",
            f"chmod -R u+rwX {folder} 2>/dev/null; rm -rf {folder}",
            f"rm -f {self.workdir}/{location.PREFIX}$UID/{holders.FOLDER}/{pilot.id}+*",  # Its holds lapse.
            f"rm -f {self.control_folder}/pilot-{pilot.allocation}.{{sh,log,pid,pid.new,seen,sub,events}}"
            if last
            else "",
        ]
        return output_tail((await self.runner.run("\n".join([*steps, "true"]), timeout=None)).encode())
