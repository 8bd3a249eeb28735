"""Pulling a registry's image on behalf of a site that cannot. One download serves all such sites."""

import asyncio
from functools import partial

from jdl import images
from jss.model import Dispatch
from jss.pilot.messages import Receipt
from jss.staging import urls
from jss.staging.postponement import Postponements
from jss.staging.sandboxes import Sandboxes
from jss.staging.urls.faults import Outage
from muster.errors import MusterError, describe
from muster.runtime.threads import in_background

_WAIT = 0.2
"""A pilot has one connection for all its jobs' files, so it is soon told to ask again."""


class ImageTransfer:
    def __init__(self, sandboxes: Sandboxes) -> None:
        self._sandboxes = sandboxes
        self._pulls: dict[tuple[str, bool], dict[str, asyncio.Future[Receipt]]] = {}
        """By reference and `public_only`, and then by kind of processor."""
        self._waits = Postponements("its image", "its registry")

    async def procure(self, dispatch: Dispatch, machine: str) -> Receipt:
        """Start pulling the job's image, and say how that stands."""
        work = dispatch.order.work
        reference = images.reference(work.description.container_image)
        if not (reference and reference.digest and work.description.transfers_container):
            return Receipt(error="the JSS pulls no image for this job")
        if not self._waits.is_due(wanted := (_key(dispatch), machine)):
            return self._waits.not_yet(wanted)
        pulls = self._pulls.setdefault(_key(dispatch), {})
        pull = pulls.get(machine)
        if not pull or (pull.done() and pull.result().sha256 and self._sandboxes.missing([pull.result().sha256])):
            pull = pulls[machine] = in_background(self._pull, reference, machine, work.public_only)
        await asyncio.wait([pull], timeout=_WAIT)
        if not pull.done():
            return self._waits.not_yet(wanted)
        if pull.exception() or pull.result().error:
            pulls.pop(machine, None)
        receipt = pull.result()
        if self._waits.note(wanted, receipt.error, outage=receipt.wait):
            return self._waits.not_yet(wanted)
        return Receipt(error=receipt.error) if receipt.error else receipt

    def has_procured(self, dispatch: Dispatch, digest: str) -> bool:
        pulls = self._pulls.get(_key(dispatch), {}).values()
        return bool(digest) and any(each.done() and each.result().sha256 == digest for each in pulls)

    def _pull(self, reference: images.Reference, machine: str, public_only: bool) -> Receipt:
        try:
            file = self._sandboxes.import_input("image", partial(urls.pull, reference, machine, public_only))
        except OSError as error:
            return Receipt(error=f"cannot fetch {reference}: {describe(error)}")
        except Outage as error:
            return Receipt(error=str(error), wait=str(error))
        except MusterError as error:
            return Receipt(error=str(error))
        return Receipt(file.size, sha256=file.sha256)


def _key(dispatch: Dispatch) -> tuple[str, bool]:
    return dispatch.order.work.description.container_image, dispatch.order.work.public_only
