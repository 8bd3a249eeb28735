"""`JobDriver`: the steps of one job at an endpoint, which the proxy, the GAHP server and SAGA share.

The steps are `plan`, `expose` and `send`; then `collect` or `deliver` once the activity has ended; then `withdraw`.
Each caller decides when to poll, and what to do about an error.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from jdl import JobDescription
from muster.bes.activities import Activity, ActivityStatus, FactoryAttributes
from muster.bes.activity_records import ActivityRecord
from muster.bes.client import BESClient
from muster.bes.definition import define
from muster.bes.staging import StagingServer
from muster.bes.transfer import Transfer
from muster.files.delivery import Delivered, Delivery, Outputs
from muster.files.manifest import encode
from muster.submission.inputs import Sandbox
from muster.submission.submitter import Submitter


def gather_inputs(paths: Mapping[str, Path], origin: str) -> Sandbox:
    """`paths` are by their names in the job's folder. An error says that they were listed in `origin`."""
    inputs = Sandbox()
    for name, path in paths.items():
        inputs.add(name, path, lambda: origin)
    inputs.close()
    return inputs


class JobDriver:
    def __init__(self, client: BESClient, record: ActivityRecord, tag: str) -> None:
        self.client, self.record = client, record
        self.transfer = record.data.transfer or Transfer(folder=encode(str(record.folder)), tag=tag)
        self.staging: StagingServer | None = None
        """The server of the job's files, from `expose` until `withdraw`."""

    def plan(
        self, job: JobDescription, inputs: Sandbox, outputs: Sequence[str], factory: FactoryAttributes, *, copy: bool
    ) -> None:
        """Decide how the files travel. `copy` is for inputs that their user may go on to change."""
        self.transfer.plan(job, inputs, outputs, factory)
        if copy and not factory.is_muster:  # A Muster endpoint fetches the inputs before it answers.
            self.transfer.copy_inputs()

    def expose(self, job: JobDescription, serve: Callable[[], StagingServer]) -> JobDescription:
        """The job with the URLs of its files, which are the same each time. `serve` is called only if need be."""
        if not self.transfer.needs_staging:
            return self.transfer.expose(job, None)
        self.staging = serve()
        self.record.data.address = self.staging.address
        return self.transfer.expose(job, self.staging.share(self.record.data.secret))

    def send(
        self, job: JobDescription, factory: FactoryAttributes, via: Sequence[str] = (), *, extended: bool = False
    ) -> Activity:
        """Send what `expose` returned. If `extended`, any endpoint gets Muster's own elements, and may refuse them."""
        umask = Submitter.current().umask if factory.keeps_outputs else None
        definition = define(job, label=self.record.data.id, extended=extended or factory.is_muster, umask=umask)
        return self.record.send(self.client, factory, definition, via)

    def cancel(self) -> bool:
        return self.record.cancel(self.client)

    def collect(self, status: ActivityStatus) -> tuple[ActivityStatus, Outputs]:
        assert self.record.activity
        return self.transfer.collect(self.client, self.record.activity, status)

    def deliver(
        self, status: ActivityStatus, deliveries: Iterable[Delivery]
    ) -> tuple[ActivityStatus, dict[Delivery, Delivered]]:
        """Collect the outputs, and put each in its place on this machine."""
        status, outputs = self.collect(status)
        return status, {each: each.make(outputs, self.transfer.tag) for each in deliveries}

    def withdraw(self, keep_outputs: bool = False) -> None:
        """Stop serving the job's files, and delete the copies."""
        if self.staging:
            self.staging.withdraw(self.record.data.secret)
        self.staging = None
        self.transfer.discard(keep_outputs)
