"""The ads that agents have announced. They are soft state: each lasts only as long as it was promised."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import jdl
from muster.config.broker import Link
from muster.errors import AdsUnknown, Refused
from muster.messages.broker import GLUE_NAMES, Announce

FREE_CPUS = ("FreeCPUs", *(glue for glue, ours in GLUE_NAMES.items() if ours == "FreeCPUs"))
"""Every name under which an ad gives its free CPUs."""


@dataclass(frozen=True, slots=True)
class Resource:
    name: str
    text: str
    ad: jdl.ClassAd
    ce: str = ""
    """The computing element that it is, or is a login to."""
    usable: bool = True
    """The member has a site for it."""
    barred: str = ""
    """Why the member may not use it."""
    variants: tuple[jdl.ClassAd, ...] = ()
    """Its ad for each of its subclusters, if it has several. It matches if any of them does."""

    def count(self, attribute: str, default: int = 0) -> int:
        value = self.ad.evaluate(attribute)
        return max(value, 0) if type(value) is int else default

    def idle(self) -> "Resource":
        """The resource as it would be with nothing running."""
        return self.with_values(dict.fromkeys(FREE_CPUS, self.count("TotalCPUs")))

    def with_values(self, values: Mapping[str, object]) -> "Resource":
        variants = tuple(each.with_values(values) for each in self.variants)
        return replace(self, ad=self.ad.with_values(values), variants=variants)


@dataclass(frozen=True, slots=True)
class Announcement:
    revision: str
    expires: float
    resources: list[Resource]
    links: tuple[Link, ...]
    measured: tuple[Link, ...]
    logins: list[Resource] = field(init=False)
    """The resources that name a computing element."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "logins", [each for each in self.resources if each.ce])


def _parse(name: str, text: str) -> Resource:
    try:
        ad = jdl.parse(text, f"the ad of {name}")
    except jdl.JDLError as error:
        raise Refused(str(error)) from None
    return Resource(name, text, ad, ce if isinstance(ce := ad.evaluate("CE"), str) else "", variants=variants_of(ad))


def variants_of(ad: jdl.ClassAd) -> tuple[jdl.ClassAd, ...]:
    if len(subclusters := records(ad, "SubClusters")) < 2:
        return ()
    # The ad itself may hold the first one's values, and none of those may show through another's.
    blank = ad.with_values(dict.fromkeys(subclusters[0], jdl.UNDEFINED))
    return tuple(blank.with_values(each) for each in subclusters)


def records(ad: jdl.ClassAd, name: str) -> list[jdl.ClassAd]:
    value = ad.evaluate(name) if name in ad else None
    return [each for each in value if isinstance(each, jdl.ClassAd)] if isinstance(value, list) else []


class Announcements:
    """What a member announces describes their own logins, so nobody else is shown it."""

    def __init__(self) -> None:
        self._by_owner: dict[str, Announcement] = {}
        self._sizes: dict[str, dict[str, int]] = {}
        """For each computing element, the CPUs that each owner's logins give it."""

    def read(self, owner: str, request: Announce) -> list[Resource]:
        """Parse an announcement, less the ads that are as they were. It changes nothing, so a thread may do it."""
        previous = self._by_owner.get(owner)
        before = {resource.name: resource for resource in previous.resources} if previous else {}
        resources = [
            kept if (kept := before.get(name)) and kept.text == text else _parse(name, text)
            for name, text in request.ads.items()
        ]
        return previous.resources if previous and previous.resources == resources else resources

    def announce(self, owner: str, request: Announce, resources: list[Resource], now: float) -> None:
        self._forget(owner)
        self._by_owner[owner] = Announcement(
            request.revision, now + request.lifetime, resources, request.links, request.measured
        )
        for login in self._by_owner[owner].logins:
            sizes = self._sizes.setdefault(login.ce, {})
            sizes[owner] = max(sizes.get(owner, 0), login.count("TotalCPUs"))

    def _forget(self, owner: str) -> None:
        announcement = self._by_owner.pop(owner, None)
        for ce in {login.ce for login in announcement.logins} if announcement else ():
            del self._sizes[ce][owner]
            if not self._sizes[ce]:
                del self._sizes[ce]

    def of(self, owner: str, revision: str, now: float) -> Announcement:
        announcement = self._by_owner.get(owner)
        if not announcement or announcement.revision != revision or announcement.expires <= now:
            raise AdsUnknown("the broker does not hold your current ads")
        return announcement

    def latest(self, owner: str, now: float) -> list[Resource]:
        announcement = self._by_owner.get(owner)
        return announcement.resources if announcement and announcement.expires > now else []

    def computing_elements(self) -> set[str]:
        return set(self._sizes)

    def size_of(self, ce: str) -> int | None:
        """The most CPUs that any login to this computing element has; None if there is no login."""
        return max(self._sizes.get(ce, {}).values(), default=None)

    def sweep(self, now: float) -> None:
        for owner in [owner for owner, each in self._by_owner.items() if each.expires <= now]:
            self._forget(owner)
