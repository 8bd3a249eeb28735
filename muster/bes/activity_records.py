"""The record of a job's activity at an endpoint. It is on disk before the job is sent, so no job is sent twice."""

import fcntl
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from muster.bes.activities import Activity, ActivityStatus, FactoryAttributes
from muster.bes.client import BESClient, NotConnected
from muster.bes.soap import Element, Fault, TransientFault, UnknownActivity, descendant, text_of
from muster.bes.staging import new_secret
from muster.bes.transfer import Transfer
from muster.errors import Refused
from muster.files.atomic import replacing


class InDoubt(Refused):
    """There is no telling whether the endpoint has the job."""


class RecordData(Struct):
    id: str = field(default_factory=lambda: uuid.uuid4().urn)
    secret: str = field(default_factory=new_secret)
    address: str = ""
    """The staging server's address."""
    sent: bool = False
    """The endpoint may have the job."""
    activity: str = ""
    ad: str = ""
    """The ClassAd of a job that came by GAHP. Only such a job has the fields below."""
    submitted: float = 0
    transfer: Transfer | None = None
    end: ActivityStatus | None = None
    """Set once the outputs are delivered."""


class ActivityRecord:
    """A folder with the file `record`. A caller that never repeats a submission need not keep it `on_disk`."""

    def __init__(self, folder: Path, *, on_disk: bool = True) -> None:
        self.folder, self._on_disk = folder, on_disk
        try:
            self.data = msgspec.json.decode((folder / "record").read_bytes(), type=RecordData)
        except FileNotFoundError:
            self.data = RecordData()

    @property
    def activity(self) -> Activity | None:
        return Activity(self.data.activity) if self.data.activity else None

    def save(self) -> None:
        if self._on_disk:
            with replacing(self.folder / "record", 0o600) as file:
                file.write(msgspec.json.encode(self.data))

    def forget(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def send(self, client: BESClient, factory: FactoryAttributes, definition: Element, via: Sequence[str]) -> Activity:
        """Safe to repeat, after any error and after a crash."""
        data = self.data
        if activity := self.activity or (self.find(client) if data.sent and not factory.idempotent else None):
            return activity
        in_doubt, data.sent = data.sent and factory.idempotent, True
        self.save()
        try:
            activity = client.create(definition, idempotent_id=data.id if factory.idempotent else None, via=via)
        except (NotConnected, Fault) as error:
            data.sent = in_doubt or isinstance(error, TransientFault)
            self.save()
            raise
        return self._accept(activity)

    def find(self, client: BESClient) -> Activity | None:
        """Look for the activity by its annotation, when the answer to its creation was lost."""
        factory = client.attributes(activities=True, resources=False)
        complete = len(factory.activities) >= factory.total_activities
        for activity, document in zip(factory.activities, client.documents(factory.activities), strict=True):
            if isinstance(document, Fault):
                complete &= not isinstance(document, TransientFault)
            elif self.data.id in text_of(descendant(document, "JobIdentification")):
                return self._accept(activity)
        if not complete:
            raise InDoubt(f"{client.url} may have taken it, but did not say so and does not list all its activities")
        return None

    def _accept(self, activity: Activity) -> Activity:
        self.data.activity = str(activity)
        self.save()
        return activity

    def cancel(self, client: BESClient) -> bool:
        """Ask for the activity's end. Returns whether nothing more can be done: it has ended, or cannot be found."""
        try:
            activity = (self.activity or self.find(client)) if self.data.sent else None
        except InDoubt:
            return True
        if not activity:
            return True
        with suppress(Fault):  # One that has ended already may be refused. Its status settles it.
            client.terminate([activity])
        [status] = client.statuses([activity])
        return status.state.ended if isinstance(status, ActivityStatus) else isinstance(status, UnknownActivity)


@contextmanager
def locked(path: Path) -> Iterator[bool]:
    """Tells whether the lock was free, and holds it if so."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            free = False
        else:
            free = True
        yield free


def records_in(directory: Path) -> list[ActivityRecord]:
    return [ActivityRecord(record.parent) for record in sorted(directory.glob("*/record"))]


def end_orphans(directory: Path, client: BESClient) -> int:
    """Cancel the activities whose proxies have died. Returns how many have yet to end."""
    left = 0
    for folder in (each.folder for each in records_in(directory)):
        with suppress(FileNotFoundError), locked(folder / "lock") as orphaned:
            if not orphaned:
                continue
            record = ActivityRecord(folder)
            if record.cancel(client):
                record.forget()
            else:
                left += 1
    return left
