"""The `ssh` kind: a machine with no batch system, on which pilots are plain processes."""

from msgspec.structs import replace

from jss.model import PilotRecord, SiteTraits
from jss.pilot.messages import Ticket
from jss.pilot.spool import LEFT
from jss.sites import scripts
from jss.sites.adaptor import Facts, Presence, Sighting
from jss.sites.shell import ShellSite, values
from muster.config.settings import SiteConfig

_WHERE = '"$HOSTNAME" "$(< /proc/sys/kernel/random/boot_id)" "$(cat /etc/machine-id 2>/dev/null)"'

# A host's name may change, and a login may lead to any of several hosts. It is the same machine if
# it has not restarted, or has the same machine id and keeps the note on a disk of its own.
# Ids are used again, so a process is OURS only with the pilot's tag among its arguments, and with the
# start time on the note's second line. It has no arguments at all for an instant as it turns from
# bash into Python: it is then PRESENT, and is not signalled.
_LOOK = f"""\
here=({_WHERE})
look() {{
    local words state born
    {{ read -r pid host boot machine && {{ read -r born || :; }}; }} 2>/dev/null < "$2" || {{ found=UNLISTED; return; }}
    found=GONE
    if [[ $host != "${{here[0]}}" && $boot != "${{here[1]}}" ]]; then
        [[ -e $3 || ( $machine = "${{here[2]}}" && $(stat -fc %T "$2") =~ ^(ext|xfs|btrfs|zfs|f2fs|overlay) ) ]] ||
            found="UNKNOWN $host"
        return
    fi
    {{ words=$(tr '\\0' ' ' < "/proc/$pid/cmdline") && state=$(< "/proc/$pid/stat"); }} 2>/dev/null || return 0
    state=(${{state##*) }})
    [[ $boot = "${{here[1]:-$boot}}" && ${{state[0]}} != Z ]] || return 0
    [[ ${{born:-${{state[19]}}}} = "${{state[19]}}" ]] || return 0
    if [[ $words = *pilot-$1* ]]; then found=OURS; elif [[ -z $words ]]; then found=PRESENT; fi
}}"""
_NOTE = f'state=$(< /proc/$$/stat); state=(${{state##*) }}); {{ echo $$ {_WHERE}; echo "${{state[19]}}"; }}'


class SshSite(ShellSite):
    traits = SiteTraits(coallocation_timeout=60, submission_timeout=1800, poll_interval=2)
    settings = ShellSite.settings | {"gpus", "memory"}
    cancels_by_tag = True

    def objection(self) -> str:
        return "" if self.config.login else 'an ssh site needs a `login`, such as "me@host"'

    def complete(self, facts: Facts) -> SiteConfig:
        site = super().complete(facts)
        return replace(site, nodes=site.nodes or 1, cpus=site.cpus or facts.node_cpus or 1)

    def _relay_hosts(self) -> tuple[str, ...]:
        return self.config.addresses or ("127.0.0.1",)

    async def submit(self, tickets: list[Ticket], avoid: list[str]) -> str:
        script, log, pid = (self.paper(tickets[0].pilot, suffix) for suffix in ("sh", "log", "pid"))
        steps = [
            self.begin_allocation(tickets[0].pilot),
            scripts.write(script, f"{_NOTE} > {pid}.new && mv {pid}.new {pid}\n{self.pilot_script(tickets)}"),
            # In a session of its own it outlives the connection. Only it can know its id.
            f"setsid -f bash {script} </dev/null >{log} 2>&1",
            f"for _ in {{1..1000}}; do [ -e {pid} ] && break; sleep 0.005; done",
            f"cat {pid} || {{ cat {log} >&2; exit 1; }}",
        ]
        return (await self.runner.run("\n".join(steps))).split()[0]

    def _look(self, pilot: PilotRecord) -> str:
        return f"look {pilot.id} {self.paper(pilot.id, 'pid')} {self.workdir}/pilot-{pilot.id}/{LEFT}"

    async def poll(self, pilots: list[PilotRecord]) -> list[Sighting]:
        steps = (f"{self._look(pilot)}; echo {pilot.id}=${{found/#OURS/PRESENT}}" for pilot in pilots)
        found = values(await self.runner.run("\n".join([_LOOK, *steps])))
        answers = (next(iter(found[pilot.id]), "UNKNOWN").partition(" ") for pilot in pilots)
        return [
            Sighting(Presence[name], host and f"it is on {host}, and commands now run elsewhere")
            for name, _, host in answers
        ]

    async def cancel(self, pilots: list[PilotRecord]) -> None:
        steps = (f'{self._look(pilot)}; [ "$found" != OURS ] || kill -KILL -- -$pid' for pilot in pilots)
        await self.runner.run("\n".join([_LOOK, *steps, "true"]))
