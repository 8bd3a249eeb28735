"""A kind of site whose pilots are emulated by `fleet`. The JSS loads it as it would anyone's plug-in."""

from collections.abc import Callable
from pathlib import Path

from jss.model import PilotRecord, SiteTraits
from jss.pilot.framing import to_json
from jss.pilot.messages import Ticket
from jss.sites.adaptor import Adaptor, Facts, Presence, Sighting
from muster.config.settings import SiteConfig
from muster.home import Home

KIND = "emulated"


class Mailbox:
    """The files through which the site and the fleet speak."""

    def __init__(self, home: Home) -> None:
        self._folder = home.folder(KIND)
        self.tickets = self._folder / "tickets"
        """One on each line."""

    def farewell(self, pilot: str) -> Path:
        return self._folder / f"{pilot}.left"


def plug_in(home: Home) -> Path:
    """Returns a folder for the daemons' `PYTHONPATH`."""
    (info := home.folder("plugins") / "muster_emulated_site-0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: muster-emulated-site\nVersion: 0\n")
    (info / "entry_points.txt").write_text(f"[muster.sites]\n{KIND} = {__name__}:{EmulatedSite.__name__}\n")
    return info.parent


class EmulatedSite(Adaptor):
    traits = SiteTraits(coallocation_timeout=60, submission_timeout=600)

    def __init__(self, name: str, config: SiteConfig, home: Home) -> None:
        super().__init__(name, config, home)
        self._mailbox = Mailbox(home)

    async def discover(self) -> Facts:
        return Facts(system="LINUX")

    def complete(self, facts: Facts) -> SiteConfig:
        return self.config

    async def open_way_home(self, port: int, on_cut: Callable[[], None]) -> list[str]:
        return [f"127.0.0.1:{port}"]

    async def close_way_home(self) -> None:
        pass

    async def submit(self, tickets: list[Ticket], avoid: list[str]) -> str:
        with open(self._mailbox.tickets, "a") as file:
            file.writelines(f"{to_json(ticket)}\n" for ticket in tickets)
        return tickets[0].pilot

    async def poll(self, pilots: list[PilotRecord]) -> list[Sighting]:
        left = (self._mailbox.farewell(pilot.id).exists() for pilot in pilots)
        return [Sighting(Presence.GONE if gone else Presence.PRESENT) for gone in left]

    async def cancel(self, pilots: list[PilotRecord]) -> None:
        for pilot in pilots:
            self._mailbox.farewell(pilot.id).touch()

    async def collect(self, ticket: Ticket) -> None:
        pass

    async def discard(self, pilot: PilotRecord, last: bool) -> str:
        return ""
