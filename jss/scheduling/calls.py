"""What waiting work asks of the sites, in one round of placement."""

from collections import Counter
from dataclasses import dataclass, field, replace

from jss.model import Pilot
from jss.resources import Capacity, Resources
from jss.sizing import Offer


@dataclass(eq=False, slots=True)
class Call:
    """Processes that wait for any of these sites."""

    sites: tuple[str, ...]
    need: Resources
    units: int
    lacking: int
    """How many of them must have new pilots before any job can start."""
    world: int = 0
    """For a parallel job, all its units at the site."""
    apart: bool = False
    """Each unit has a pilot of its own."""
    together: bool = False
    """All must be in one allocation."""
    may_be_brief: bool = False
    """Its jobs do not say how long they take, and have not waited long."""
    queue: str = ""
    """Only this queue is to be asked."""
    covered: Counter[str] = field(default_factory=Counter)
    """The units that can count on queued pilots, by site."""

    def less(self, missing: int, lacking: int, together: bool) -> "Call":
        """The call for a part of a parallel job."""
        units = self.units if together else missing
        return replace(self, units=units, lacking=max(lacking, 0), together=together)

    def units_in(self, capacity: Capacity) -> int:
        fit = self.need.fit_in(capacity)
        return min(fit, 1) if self.apart or self.need.whole else fit

    def units_on(self, pilot: Pilot) -> int:
        return self.units_in(pilot.capacity)

    def fits(self, offer: Offer) -> bool:
        return offer.most_units(self.need, self.apart) >= self.world

    def fits_one_allocation(self, offer: Offer) -> bool:
        return not offer.is_fixed and offer.most_nodes * self.units_in(offer.most) >= self.world
