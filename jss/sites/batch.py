"""The `batch` kind: any other batch system, driven by three command templates."""

import math
import re
import shlex

from msgspec import Struct
from msgspec.structs import replace

from jss.model import PilotRecord
from jss.pilot.messages import Ticket
from jss.sites.adaptor import Facts, Presence, Sighting
from jss.sites.queueing import QueueingSite
from muster.config.parsing import Text

_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")
_WORD = re.compile(r"[^\s|,;:<>()\"']+")
_NUMBER = r"([0-9][\w.-]*(?<!\.))"
_JOB_IDS = (rf"(?m)^\s*{_NUMBER}\s*$", rf"(?i)\bjob(?:[ _-]?id)?\W{{1,3}}{_NUMBER}", rf"(?<![\w.-]){_NUMBER}")
"""How `submit` may print the id, the surest way first."""
_UNPROVEN = "`status` lists its id without its name, so Muster will not cancel it; have `status` show {name}"


class BatchSettings(Struct, frozen=True, omit_defaults=True):
    submit: Text = ""
    status: Text = ""
    cancel: Text = ""


class BatchSite(QueueingSite):
    kind_settings_type = BatchSettings
    kind_settings: BatchSettings
    cancels_by_tag = True
    _lists_names = False
    """A listing has shown a pilot's name, so one that has only a pilot's id is of another job."""

    @property
    def program(self) -> str:
        return self.kind_settings.submit.split()[0]

    def objection(self) -> str:
        commands = self.kind_settings
        for setting, template, more in (
            ("submit", commands.submit, "script name"),
            ("status", commands.status, ""),
            ("cancel", commands.cancel, "id name"),
        ):
            known = [*self._values(), *more.split()]
            if not template.strip():
                return "a batch site needs the commands `submit`, `status` and `cancel`"
            if unknown := set(_PLACEHOLDER.findall(template)) - set(known):
                return f"`{setting}` has the unknown placeholder {{{min(unknown)}}}; there are {', '.join(known)}"
        return "" if "{script}" in commands.submit else "`submit` must name the {script}"

    def _values(self, ticket: Ticket | None = None) -> dict[str, str]:
        """A pilot's own size, or else the site's."""
        site = self.config
        size = ticket or site
        minutes = math.ceil((size.walltime or 0) / 60)
        settings = {name: getattr(size, name) for name in ("cpus", "gpus", "memory")}
        settings |= {"account": site.account, "queue": ticket.queue if ticket else ",".join(site.queues)}
        settings |= {"minutes": minutes, "walltime": f"{minutes // 60:02}:{minutes % 60:02}:00"}
        words = {name: shlex.quote("" if value is None else str(value)) for name, value in settings.items()}
        return words | {"user": '"$(id -un)"'}

    def _fill(self, template: str, **words: str) -> str:
        known = self._values() | words
        return _PLACEHOLDER.sub(lambda found: known[found[1]], template)

    async def discover(self) -> Facts:
        facts, _ = await self.survey(f"{{ {self.query([])}\n}} >/dev/null || exit")
        return replace(facts, node_cpus=0, node_memory=0)  # Those were the login host's.

    async def submit(self, tickets: list[Ticket], avoid: list[str]) -> str:
        tag = tickets[0].pilot
        body = f"exec >>{self.on_node(self.paper(tag, 'log'))} 2>&1\n{self.pilot_script(tickets)}"
        command = self._fill(
            self.kind_settings.submit, **self._values(tickets[0]), script=self.paper(tag, "sh"), name=tag
        )
        return _printed_id(await self.run(self.write_script(tag, self.config.directives, body), command))

    def query(self, allocations: list[str]) -> str:
        return self._fill(self.kind_settings.status)

    def read(self, listing: list[str], pilot: PilotRecord) -> Sighting:
        """Only the pilot's name proves that a line is about it, and only such a line gives a sighting an id."""
        name = re.compile(rf"(?<![^\W_]){re.escape(pilot.allocation)}(?![^\W_])")
        others = {_short(word[0]) for line in listing if not name.search(line) and (word := _WORD.search(line))}
        if line := next(filter(name.search, listing), None):
            self._lists_names = True
            return Sighting(Presence.PRESENT, native_id=_listed_id(line, pilot, others))
        if pilot.native_id and _short(pilot.native_id) in others and not self._lists_names:
            return Sighting(Presence.PRESENT, _UNPROVEN)
        return Sighting(Presence.UNLISTED)

    async def cancel(self, pilots: list[PilotRecord]) -> None:
        ids = {pilot.allocation: "" for pilot in pilots}
        if "id" in _PLACEHOLDER.findall(self.kind_settings.cancel):
            listing = (await self.run(self.query([]))).splitlines()
            ids = {pilot.allocation: found for pilot in pilots if (found := self.read(listing, pilot).native_id)}
        if ids:
            steps = (self._fill(self.kind_settings.cancel, id=shlex.quote(job), name=tag) for tag, job in ids.items())
            await self.run(*steps, "true")


def _printed_id(output: str) -> str:
    """A guess, since a site's filters print what they like around it. A listing corrects it."""
    for pattern in _JOB_IDS:
        if lines := [line for line in output.splitlines() if re.search(pattern, line)]:
            return str(re.findall(pattern, lines[-1])[0])
    return ""


def _listed_id(line: str, pilot: PilotRecord, others: set[str]) -> str | None:
    """The id on a pilot's own line: that which `submit` printed, or else the first word. Never another line's."""
    words = [_short(word) for word in _WORD.findall(line)]
    if pilot.native_id and _short(pilot.native_id) in set(words) - others:
        return pilot.native_id
    first = words[0]
    return first if re.search("[0-9]", first) and pilot.allocation not in first and first not in others else None


def _short(job: str) -> str:
    """Listings cut the name of the server short, as in `17.head*`."""
    return job.partition(".")[0]
