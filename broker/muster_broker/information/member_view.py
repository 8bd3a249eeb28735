"""The resources as one member sees them: their own sites, joined with what the VO publishes."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import jdl
from muster.glue_export.names import RULES
from muster.messages.broker import GLUE_NAMES
from muster.messages.federation import Identity
from muster_broker.information.announcements import Announcement, Resource, records, variants_of
from muster_broker.information.glue.access import Claim, judge
from muster_broker.matching.ad_values import strings

T = TypeVar("T")

_MOST_CACHED = 200


@dataclass(frozen=True, slots=True)
class _Published(Resource):
    """A published resource. Results derived from its ad are cached in it, and so last just as long."""

    cache: dict[Hashable, Any] = field(default_factory=dict, init=False, compare=False, repr=False)


def published(name: str, text: str, ad: jdl.ClassAd | None = None) -> Resource:
    """A published resource, from its text alone unless that is parsed already. Raises `JDLError`."""
    ad = jdl.parse(text, f"the ad of {name}") if ad is None else ad
    return _Published(name, text, ad, name, usable=False, variants=variants_of(ad))


def with_values(resource: Resource, values: Mapping[str, object]) -> Resource:
    """A copy with other values in its ad, in its variants and in its text."""
    changed = resource.with_values(values)
    return replace(changed, text=str(changed.ad))


class PublishedView:
    """What is published at one time. Its cache is safe for threads to share."""

    def __init__(self, published: Mapping[str, Resource]) -> None:
        self.size = len(published)
        self._published = published
        self._admitting: dict[tuple[Claim, ...], tuple[list[Resource], dict[str, int]]] = {}

    def sites(self, own: Announcement, member: Identity, vo: str) -> list[Resource]:
        """The member's own sites. `vo` is the job's `VirtualOrganisation`, if it has one."""
        if mismatch := _vo_mismatch(member, vo):
            return [replace(site, barred=mismatch) for site in own.resources]
        claims, published = _claims(member, vo), self._published
        if not any(site.ce in published for site in own.logins):
            return own.resources
        return [_joined(site, published[site.ce], claims) if site.ce in published else site for site in own.resources]

    def others(self, own: Announcement, member: Identity, vo: str) -> list[Resource]:
        """The published resources that admit the member, and for which they have no site."""
        if _vo_mismatch(member, vo) or not self._published:
            return []
        if (found := self._admitting.get(claims := _claims(member, vo))) is None:
            if len(self._admitting) >= _MOST_CACHED:
                self._admitting.clear()
            judged = (_for_member(resource, claims) for resource in self._published.values())
            admitting = [resource for resource, barred in judged if not barred]
            found = self._admitting[claims] = admitting, {each.name: place for place, each in enumerate(admitting)}
        others, places = found[0].copy(), found[1]
        taken = {places[name] for site in own.resources for name in (site.name, site.ce) if name in places}
        for place in sorted(taken, reverse=True):
            del others[place]
        return others


def denial(resource: Resource, member: Identity) -> str:
    """Why a published resource's access rules keep this member out; empty if they do not."""
    return _for_member(resource, _claims(member, ""))[1]


def _vo_mismatch(member: Identity, vo: str) -> str:
    if vo and member.vos and vo.lower() not in map(str.lower, member.vos):
        return f"the job's VirtualOrganisation is {vo}, and you are a member only of {', '.join(member.vos)}"
    return ""


def _claims(member: Identity, vo: str) -> tuple[Claim, ...]:
    return tuple(Claim.of(each, member.groups) for each in ([vo] if vo else member.vos))


def _cached(resource: Resource, key: Hashable, work: Callable[[], T]) -> T:
    cache = resource.cache if isinstance(resource, _Published) else {}
    found: T | None = cache.get(key)
    if found is None:
        if len(cache) >= _MOST_CACHED:
            cache.clear()
        found = cache[key] = work()
    return found


def _for_member(resource: Resource, claims: tuple[Claim, ...]) -> tuple[Resource, str]:
    """The resource with the values of the member's VO view, and why they are barred from it."""
    if not claims:
        return resource, ""
    chosen, barred = _cached(resource, claims, lambda: _decide(resource.ad, claims))
    if chosen < 0:
        return resource, barred
    return _cached(resource, chosen, lambda: with_values(resource, records(resource.ad, "VOViews")[chosen])), ""


def _decide(ad: jdl.ClassAd, claims: tuple[Claim, ...]) -> tuple[int, str]:
    """The number of the VO view that applies, or -1; and why none of the claims is admitted."""
    gates, views = [strings(ad, RULES), strings(ad, "EndpointAccessRules")], records(ad, "VOViews")
    denied = ""
    for claim in claims:
        rulings = [judge(tuple(rules), claim) for rules in gates]
        if all(ruling.admits for ruling in rulings):
            rulings = [judge(tuple(strings(each, RULES)), claim) for each in views]
            if admitting := [number for number, ruling in enumerate(rulings) if ruling.admits]:
                return max(admitting, key=lambda number: rulings[number].closeness), ""
            # A view that would be theirs but for its denial leaves them nothing to fall back on.
            if not any(ruling.closeness for ruling in rulings):
                return -1, ""
        denied = denied or next((each.denial for each in rulings if each.denial), "")
    if denied:
        return -1, f"its access rule {denied} keeps you out"
    return -1, f"its access rules do not admit you as a member of {' or '.join(claim.vo for claim in claims)}"


def _joined(site: Resource, element: Resource, claims: tuple[Claim, ...]) -> Resource:
    seen, barred = _for_member(element, claims)
    return _cached(element, (claims, site.name, site.text), lambda: _join(site, seen, barred))


def _join(site: Resource, element: Resource, barred: str) -> Resource:
    given = {name.lower() for name in strings(site.ad, "GivenAttributes")}
    given |= {glue.lower() for glue, ours in GLUE_NAMES.items() if ours.lower() in given}
    ours: dict[str, object] = {n: e for n, e in site.ad.items() if n.lower() in given or n[:4].lower() != "glue"}
    if "closestorage" not in given:
        close = strings(site.ad, "CloseStorage") + strings(element.ad, "CloseStorage")
        ours["CloseStorage"] = list(dict.fromkeys(close))
    ours["Usable"] = True
    if barred:
        ours["Barred"] = barred
    ad, *variants = (site.ad.with_values(each).with_values(ours) for each in (element.ad, *element.variants))
    if site.variants:
        variants = [each.with_values(own) for each in variants or [ad] for own in records(site.ad, "SubClusters")]
    return replace(site, text=str(ad), ad=ad, barred=barred, variants=tuple(variants))
