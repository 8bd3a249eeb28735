"""One set of ads from several sources, checked against the VO's list."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import translate
from typing import NamedTuple

from muster_broker.information import member_view
from muster_broker.information.announcements import Resource
from muster_broker.information.glue.reading import Reading


class Merged(NamedTuple):
    resources: Mapping[str, Resource]
    unlisted: list[str]
    unpublished: list[str]


def merge(answers: Sequence[tuple[Reading, bool]], listed: Sequence[str], before: Mapping[str, Resource]) -> Merged:
    """Each answer comes with whether it is stale. The first that has a computing element wins.

    A resource that is unchanged since `before` stays the same object, and so does the whole mapping.
    """
    best: dict[str, tuple[Resource, bool]] = {}
    for reading, stale in reversed(answers):
        best |= {name: (resource, stale) for name, resource in reading.resources.items()}
    folded = {name.lower(): name for name in best}
    admitted, unpublished = set() if listed else set(best), []
    for glob in listed:
        if glob.lower() in folded:
            admitted.add(folded[glob.lower()])
        elif set(glob) & set("*?[") and (found := [*filter(re.compile(translate(glob), re.IGNORECASE).match, best)]):
            admitted.update(found)
        else:
            unpublished.append(glob)
    resources = {}
    for name in sorted(admitted):
        resource, stale = best[name]
        resource = member_view.with_values(resource, {"Stale": True}) if stale else resource
        resources[name] = before[name] if name in before and before[name].text == resource.text else resource
    same = len(resources) == len(before) and all(before.get(name) is each for name, each in resources.items())
    return Merged(before if same else resources, sorted(best.keys() - admitted), unpublished)
