"""Which of a site's MPIs an attempt may use there."""

from collections.abc import Mapping
from itertools import islice

from jss.model import Attempt, Site


def usable_builds(attempt: Attempt, site: Site, sites: Mapping[str, Site]) -> dict[str, str]:
    """With their folders: the one that was matched, and then the others that all its sites have.

    A job that starts no MPI world has only the site's default, whose compilers it is to find.
    """
    builds = site.plan.builds
    if not attempt.build:
        return dict(islice(builds.items(), 1))
    flavour = attempt.order.work.description.flavour
    shared = (each for each in builds if all(each in sites[name].plan.builds for name in attempt.sites))
    return {each: builds.get(each, "") for each in (attempt.build, *shared) if each.startswith(flavour)}
