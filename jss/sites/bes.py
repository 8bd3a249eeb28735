"""The `bes` kind: a local pilot, on which a proxy stands in for each job while an OGSA-BES endpoint runs it."""

import asyncio
import shlex
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from jdl.urls import redacted
from jss.model import PilotRecord, SiteTraits
from jss.pilot.messages import Ticket
from jss.sites.adaptor import Facts, NotSent, SiteError
from jss.sites.local import LocalSite
from muster.config.settings import SiteConfig
from muster.errors import ConfigError, MusterError, Unreachable, describe
from muster.messages.delegation import BESSettings, records_folder
from muster.mpi import TITLES

if TYPE_CHECKING:  # `muster.bes` brings lxml, which a JSS with no such site does without.
    from muster.bes import BESClient, FactoryAttributes

_T = TypeVar("_T")
_DEFAULT_CPUS, _MOST_CPUS = 8, 64
"""Each running job costs a process on this machine, so more than this has to be asked for."""
_MEANINGLESS = ("setup", "python", "interface", "walltime")


class BESSite(LocalSite):
    traits = SiteTraits(coallocation_timeout=10, submission_timeout=600, poll_interval=1, delegates=True)
    settings = frozenset({"gpus"})
    kind_settings_type = BESSettings
    kind_settings: BESSettings

    def objection(self) -> str:
        from muster.bes import BESClient
        from muster.bes.staging import staging_address

        site, common = self.kind_settings, self._given
        if not site.url:
            return 'a bes site needs a `url`, such as "https://host:8443/bes"'
        if site.password and site.password_file:
            return "give `password` or `password_file`; not both"
        if bool(site.username) != bool(site.password or site.password_file):
            return "give both `username` and `password_file`, or neither"
        if (site.key and not site.certificate) or (site.staging_key and not site.staging_certificate):
            return "a key needs its certificate; set `certificate` with `key`, and `staging_certificate` with its own"
        if site.staging_certificate and site.staging_address.startswith("http://"):
            return "`staging_certificate` is of no use with a `staging_address` that begins with http://; remove one"
        if (common.nodes or 1) > 1:
            return "a bes site has one pilot; remove `nodes`, and set `cpus` to the most that are to be used at once"
        if setting := next((name for name in _MEANINGLESS if getattr(common, name)), None):
            return f'`{setting}` means nothing to a site of kind "bes"; remove it'
        if set(common.mpi_folders) - set(TITLES):
            return f"at a bes site `mpi` lists what the endpoint has, of: {', '.join(TITLES)}"
        try:
            BESClient(site.url, password=site.password or site.password_file)
            staging_address(site.url, site.staging_address)
        except ConfigError as error:
            return str(error)
        return ""

    def pilot_script(self, tickets: list[Ticket]) -> str:
        return f"export MUSTER_HOME={shlex.quote(str(self.home.path))}\n{super().pilot_script(tickets)}"

    def complete(self, facts: Facts) -> SiteConfig:
        return replace(self._given, nodes=1, cpus=self._given.cpus or min(facts.cpus or _DEFAULT_CPUS, _MOST_CPUS))

    async def discover(self) -> Facts:
        from muster.bes.endpoint import check_staging

        factory = await self._ask(lambda client: client.attributes())
        await self._end_orphans()
        try:
            check_staging(self.kind_settings, factory)
        except ConfigError as error:
            raise SiteError(str(error)) from None
        if not factory.accepting:
            raise SiteError(f"{self.kind_settings.url} is not accepting new activities")
        return self._facts(factory)

    def _facts(self, factory: "FactoryAttributes") -> Facts:
        whole, parts = factory.itself, factory.resources
        return Facts(
            system=(whole.system or _common([each.system for each in parts])).upper(),
            architecture=(whole.architecture or _common([each.architecture for each in parts])).upper(),
            python=sys.executable,
            # No other site has such a build, so a world lies wholly here or not at all.
            builds={f"{flavour} at {self.name}": "" for flavour in self._given.mpi_folders},
            node_memory=max((each.memory for each in parts), default=0) >> 20 or whole.memory >> 20,
            cpus=whole.cpus or sum(each.cpus for each in parts),
            attributes={
                "BESEndpoint": redacted(self.kind_settings.url),
                "CommonName": factory.name,
                "LocalResourceManagerType": factory.manager,
                "BESExtensions": list(factory.extensions),
                "ContainedResources": [each.name for each in parts[:100] if each.name],
            },
        )

    async def collect(self, ticket: Ticket) -> None:
        """Collecting lets a lost pilot's jobs run again, so their activities must have ended first."""
        await self._await_orphans()
        await super().collect(ticket)

    async def discard(self, pilot: PilotRecord, last: bool) -> str:
        await self._await_orphans()
        return await super().discard(pilot, last)

    async def _await_orphans(self) -> None:
        if left := await self._end_orphans():
            raise SiteError(f"{self.kind_settings.url} has yet to end {left} job(s) that it was told to")

    async def _end_orphans(self) -> int:
        from muster.bes.activity_records import end_orphans

        return await self._ask(lambda client: end_orphans(records_folder(self.kind_settings, self.home), client))

    async def _ask(self, question: Callable[["BESClient"], _T]) -> _T:
        from muster.bes.endpoint import client_for

        try:
            return await asyncio.to_thread(lambda: question(client_for(self.kind_settings, self.home, timeout=20)))
        except MusterError as error:
            raise (NotSent if isinstance(error, Unreachable) else SiteError)(str(error)) from None
        except OSError as error:
            raise SiteError(describe(error)) from None


def _common(values: list[str]) -> str:
    return values[0] if len(set(values)) == 1 else ""
