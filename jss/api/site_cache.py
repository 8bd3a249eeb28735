"""Answering `muster site cache`, by running the pilot's own code on the site's login host."""

import asyncio
import json

import msgspec

from jss.provisioning.site_registry import SiteRegistry
from jss.sites.adaptor import SiteError
from jss.sites.shell import ShellSite
from muster.errors import Refused
from muster.messages.site_cache import CacheReport, InspectCache
from muster.rpc.server import Handlers

_ANSWER_WITHIN = 10
_LONGEST_VISIT = 3600
"""Removing environments from a busy network filesystem takes minutes."""


class SiteCacheHandlers:
    def __init__(self, sites: SiteRegistry) -> None:
        self._sites = sites
        self._visits: dict[str, asyncio.Future[CacheReport]] = {}

    def handlers(self) -> Handlers:
        return {InspectCache: self._inspect}

    async def _inspect(self, request: InspectCache) -> CacheReport | None:
        if request.visit not in self._visits:
            self._visits[request.visit] = asyncio.ensure_future(_visit(self._site(request.site), request.clear))
        visit = self._visits[request.visit]
        if (await asyncio.wait([visit], timeout=_ANSWER_WITHIN))[1]:
            return None
        self._visits.pop(request.visit, None)
        return visit.result()

    def _site(self, name: str) -> ShellSite:
        self._sites.refresh()
        if not (entry := self._sites.entries.get(name)):
            raise Refused(f"there is no site {name}; the sites are {', '.join(self._sites.entries)}")
        site = entry.adaptor
        if not isinstance(site, ShellSite) or site.traits.delegates:
            raise Refused(f"{name} has no cache, as no pilot runs there")
        if not site.shares_workdir:
            advice = "set a `workdir` that the nodes share, if they have one"
            raise Refused(f"{name} has no `workdir`, so each node keeps its own cache, out of sight; {advice}")
        site.try_again_now()
        return site


async def _visit(site: ShellSite, clear: bool) -> CacheReport:
    try:
        async with asyncio.timeout(_LONGEST_VISIT):
            found = json.loads((await site.visit_cache(clear)).rstrip().rpartition("\n")[2])
        return msgspec.convert(found | {"limit": site.config.cache_limit << 20}, CacheReport)
    except SiteError as error:
        raise Refused(f"cannot look at the cache of {site.name}: {error}") from None
    except TimeoutError:
        raise Refused(f"{site.name} has not answered in an hour") from None
    except (ValueError, TypeError, msgspec.ValidationError):
        raise Refused(f"cannot look at the cache of {site.name}: something else writes to its shell's output") from None
