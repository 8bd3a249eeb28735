"""The deliveries still to be made. They are on disk for whichever process first sees that their job has ended."""

import fcntl
import os
import warnings
from collections.abc import Callable, Sequence

import msgspec

from muster.files.delivery import Delivered, Delivery, Outputs
from muster.home import Home


class PendingDeliveries:
    """The record of one job, which is named by `key`."""

    def __init__(self, home: Home, key: str) -> None:
        self._home = home
        self._key = key
        self._path = home.path / "saga" / f"{key}.json"

    def save(self, deliveries: Sequence[Delivery]) -> None:
        if deliveries:
            self._home.folder("saga")
            self._path.write_bytes(msgspec.json.encode(deliveries))

    def make(self, fetch: Callable[[], Outputs]) -> dict[Delivery, Delivered]:
        """Deliveries that fail stay pending. Nothing is appended twice."""
        try:
            record = self._path.open("r+b")
        except FileNotFoundError:
            return {}
        with record:
            fcntl.flock(record, fcntl.LOCK_EX)
            if not os.fstat(record.fileno()).st_nlink:
                return {}
            left, outputs, made = msgspec.json.decode(record.read(), type=list[Delivery]), fetch(), {}
            try:
                for delivery in list(left):
                    made[delivery] = delivery.make(outputs, self._key)
                    if not made[delivery].problem:
                        left.remove(delivery)
            finally:
                if left:
                    self._path.write_bytes(msgspec.json.encode(left))
                else:
                    self._path.unlink()
            return made


def report_problems(made: dict[Delivery, Delivered]) -> str:
    """Warns of files that stand under other names, and returns what went wrong."""
    for note in filter(None, (each.note for each in made.values())):
        warnings.warn(note, stacklevel=1)
    return "; ".join(filter(None, (each.problem if each.path else what.lack() for what, each in made.items())))
