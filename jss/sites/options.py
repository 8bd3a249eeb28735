"""What `gridengine`, `pbs` and `lsf` share: their `directives` are options of the command that submits.

Options go on its command line, and none in the script. There they outrank a user's and a site's defaults, and
no line of a `setup` can be taken for one.
"""

import dataclasses
import re
import shlex
from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from jss.model import PilotRecord
from jss.pilot.messages import Ticket
from jss.sites.adaptor import Facts, Presence, Sighting, SiteError
from jss.sites.queueing import QueueingSite
from muster.config.settings import SiteConfig

ME = '"$(id -un)"'
Layout = TypeVar("Layout")


class Option(NamedTuple):
    flag: str
    values: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return " ".join(self.values)


def option(flag: str, *values: object) -> Option:
    return Option(flag, tuple(map(str, values)))


def command_line(options: Iterable[Option]) -> str:
    return shlex.join(word for flag, values in options for word in (flag, *values))


def printing(name: str, command: str) -> str:
    """A step that prints a command's lines as `name=line`, and ends the script if the command fails."""
    return f'lines=$(set -o pipefail; {command}) || exit 1\n[ -z "$lines" ] || sed \'s/^/{name}=/\' <<<"$lines"'


class OptionSite(QueueingSite, Generic[Layout]):
    """`Layout` is what a kind must know of its site in order to word a request."""

    cancels_by_tag = True
    system: ClassVar[str]
    prefix: ClassVar[str]
    """What begins a directive in this system's scripts. It may be left out."""
    joined: ClassVar[str] = "(?!)"
    """Matches a flag that is written with no space before its value."""
    reserved: ClassVar[frozenset[str]]
    """Flags that Muster must set itself. A header copied from another script has them, so they are ignored."""
    refused: ClassVar[str]
    """Matches the options with which a submission would not return, or would queue something other than one pilot."""
    _known: Layout | None = None

    @cached_property
    def options(self) -> list[Option]:
        """The `directives`. Raises `ValueError` if they cannot be read."""
        options: list[Option] = []
        for line in self.config.directives:
            for word in shlex.split(re.sub(r"\s#.*", "", line.strip().removeprefix(self.prefix))):
                if flag := re.match(rf"{self.joined}|-[A-Za-z]\w*$", word):
                    options.append(option(flag[0], *filter(None, [word[flag.end() :]])))
                elif options:
                    options[-1] = option(options[-1].flag, *options[-1].values, word)
                else:
                    raise ValueError(f'"{word}" is no option')
        return [each for each in options if each.flag not in self.reserved]

    def given(self, flag: str) -> str | None:
        """The value of the last directive with that flag."""
        return next((each.text for each in reversed(self.options) if each.flag == flag), None)

    @property
    def queues(self) -> tuple[str, ...]:
        return tuple((self.given("-q") or "").replace(",", " ").split()) or self.config.queues

    @abstractmethod
    def directed(self, facts: Facts) -> dict[str, Any]:
        """The settings that the `directives` fix. Raises `ValueError` for one that cannot be read, or cannot work."""

    def objection(self) -> str:
        try:
            self.directed(Facts())
            if bad := next((each for each in self.options if re.match(self.refused, f"{each.flag} {each.text}")), None):
                raise ValueError(f"a pilot is one plain batch job, so remove {bad.flag} {bad.text}".strip())
        except ValueError as error:
            return f"`directives` are options of {self.program}: {error}"
        return ""

    def complete(self, facts: Facts) -> SiteConfig:
        fixed = self.directed(facts) | {"queue": self.given("-q") and ",".join(self.queues)}
        return replace(super().complete(facts), **{name: value for name, value in fixed.items() if value})

    @abstractmethod
    async def read_layout(self) -> Layout: ...

    def can_exclude(self, ticket: Ticket, layout: Layout) -> bool:
        """Whether a pilot can keep other jobs off its node. If not, it must use only the slots that it is given."""
        return True

    @abstractmethod
    def request(self, ticket: Ticket, layout: Layout, avoid: list[str]) -> list[Option]:
        """All the options for a pilot, the user's among them."""

    @abstractmethod
    async def send(self, ticket: Ticket, options: str, layout: Layout) -> str:
        """Write a pilot's script, submit it with these options, and return its id."""

    async def submit(self, tickets: list[Ticket], avoid: list[str]) -> str:
        """The layout is read once, and again after trouble: the site may have changed."""
        layout = self._known if self._known and not avoid else await self.read_layout()
        self._known = None
        ticket = dataclasses.replace(
            tickets[0], exclusive=tickets[0].exclusive and self.can_exclude(tickets[0], layout)
        )
        job = await self.send(ticket, command_line(self.request(ticket, layout, avoid)), layout)
        self._known = layout
        return job

    def logging_script(self, ticket: Ticket) -> str:
        """A script that writes its own log. These systems would bring it back only at the end, if they can."""
        body = f"exec >>{self.on_node(self.paper(ticket.pilot, 'log'))} 2>&1\n{self.pilot_script([ticket])}"
        return self.write_script(ticket.pilot, (), body)

    def printed_id(self, pattern: str, output: str) -> str:
        """A site's filters print what they like around the id. If it is not found, a poll finds it by the tag."""
        if not (ids := re.findall(pattern, output, re.MULTILINE)):
            raise SiteError(f"{self.program} gave no id: {output.strip()}")
        return str(ids[-1])

    def sighting(self, presence: Presence, job: str, state: str, reason: str = "") -> Sighting:
        return Sighting(presence, f"{self.system} says {state}" + (f": {reason}" if reason else ""), job)

    def no_such_queue(self, name: str, existing: Iterable[str]) -> SiteError:
        which = f'queue "{name}"' if name else "default queue"
        return SiteError(f"{self.system} has no {which}; set the site's `queue` to one of {', '.join(existing)}")


def tags(pilots: list[PilotRecord]) -> list[str]:
    return list(dict.fromkeys(pilot.allocation for pilot in pilots))
