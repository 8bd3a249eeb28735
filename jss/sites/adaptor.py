"""What the JSS needs of a kind of site. An adaptor carries out orders and reports; it decides nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct, convert
from msgspec.structs import replace

from jss.model import PilotRecord, SiteTraits
from jss.pilot.messages import Ticket
from jss.resources import NodeType
from muster.config.settings import SiteConfig
from muster.errors import MusterError
from muster.home import Home

__all__ = [
    "Adaptor",
    "Facts",
    "Home",
    "NodeType",
    "NotSent",
    "PilotRecord",
    "Presence",
    "Sighting",
    "SiteConfig",
    "SiteError",
    "SiteTraits",
    "Ticket",
]


class SiteError(MusterError):
    """A site could not do what it was asked. The command may have taken effect all the same."""


class NotSent(SiteError):
    """The site could not be reached, so it is certain that nothing was done."""


class Presence(Enum):
    PRESENT = auto()
    GONE = auto()
    """The site says that the pilot has ended."""
    UNLISTED = auto()
    """The site does not list the pilot, which a batch system in trouble also does of jobs that run."""
    STUCK = auto()
    """The pilot is listed, but will never run."""
    UNKNOWN = auto()


class Sighting(NamedTuple):
    presence: Presence
    note: str = ""
    native_id: str | None = None


class Facts(Struct, frozen=True):
    """What was found out about a site. Zero and None mean not known."""

    system: str = ""
    architecture: str = ""
    python: str = ""
    builds: dict[str, str] = {}
    """The site's MPIs as `flavour major.minor`, the default first, each with the folder that must lead the `PATH`."""
    partial: bool = False
    """The site's `setup` failed or took too long, so `python` and `builds` may be incomplete."""
    workdir: str = ""
    """The `workdir` setting, with its variables expanded."""
    node_cpus: int = 0
    node_memory: int = 0
    nodes: int = 0
    cpus: int = 0
    longest: float = 0
    """The wall-time limit."""
    free_cpus: int | None = None
    waiting_jobs: int = 0
    attributes: dict[str, str | list[str]] = {}
    """More attributes for the site's ad."""
    node_types: list[NodeType] = []
    """In order of preference. With these, each pilot is sized for the waiting work, where the settings leave room."""
    runtime: str = ""
    """The container runtime that works there, with its version."""
    runtime_problem: str = ""
    """Why the one that is there does not."""


class Adaptor(ABC):
    """Methods report trouble as `SiteError`."""

    traits: ClassVar[SiteTraits]
    settings: ClassVar[frozenset[str]] = frozenset()
    """The fields of `SiteConfig` that this kind honours, beyond those that every kind does."""
    kind_settings_type: ClassVar[type[Struct]] = Struct
    """Declares the keys that only this kind has. Their values are in `self.kind_settings`."""
    cancels_by_tag: ClassVar[bool] = False
    """This kind's `cancel` looks for each pilot's tag itself, and never relies on a `native_id`."""

    def __init__(self, name: str, config: SiteConfig, home: Home) -> None:
        self.name = name
        self.config = config
        self.home = home
        self.kind_settings: Any = convert(config.kind_settings, self.kind_settings_type)

    def objection(self) -> str:
        """What is wrong with the settings, as far as can be told without asking the site; empty if nothing."""
        return ""

    def try_again_now(self) -> None:  # noqa: B027 - a kind may have no pause to end
        """End any pause after failures, because the user has asked for a try."""

    @abstractmethod
    async def discover(self) -> Facts: ...

    @abstractmethod
    def complete(self, facts: Facts) -> SiteConfig:
        """The settings, with what suits the site in the place of those left out."""

    @abstractmethod
    async def open_way_home(self, port: int, on_cut: Callable[[], None]) -> list[str]:
        """The addresses at which pilots can reach the JSS's loopback `port`. Safe to repeat."""

    @abstractmethod
    async def close_way_home(self) -> None: ...

    @abstractmethod
    async def submit(self, tickets: list[Ticket], avoid: list[str]) -> str:
        """Start or queue one allocation, tagged with its first pilot's id, and return the site's id for it.

        Each ticket has the size to ask for. `avoid` names nodes that have failed.
        """

    async def submit_into(self, reservation: str, tickets: list[Ticket], avoid: list[str]) -> str:
        """As `submit`, into a reservation of the batch system's own, if one is named and the kind has such."""
        return await self.submit(tickets, avoid)

    @abstractmethod
    async def poll(self, pilots: list[PilotRecord]) -> list[Sighting]:
        """Ask about all these pilots with one query, by their tags: ids may be unknown, or be used twice."""

    @abstractmethod
    async def cancel(self, pilots: list[PilotRecord]) -> None:
        """End pilots that have no job. Safe to repeat.

        Unless the kind `cancels_by_tag`, it is given only those that `poll` has just found, with the ids found.
        """

    async def cancel_proven(self, pilots: list[PilotRecord]) -> None:
        """The JSS cancels through this, as a recorded id may have been misread, or be another job's by now."""
        if not self.cancels_by_tag:
            sighted = zip(pilots, await self.poll(pilots), strict=True)
            pilots = [
                replace(pilot, native_id=sighting.native_id or pilot.native_id)
                for pilot, sighting in sighted
                if sighting.presence in (Presence.PRESENT, Presence.STUCK)
            ]
        if pilots:
            await self.cancel(pilots)

    @abstractmethod
    async def collect(self, ticket: Ticket) -> None:
        """Run the collector on the spool of a pilot that has gone, if there is a spool."""

    @abstractmethod
    async def discard(self, pilot: PilotRecord, last: bool) -> str:
        """Remove what a pilot left, and its allocation too if it was the `last`. Returns the end of its log."""
