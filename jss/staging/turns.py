"""Members that have a name in common deliver in turns, so that the later finds the earlier in the record of copies.

One that a crash cut short goes first: its files and drafts are in no record, and only it can finish with them.
"""

from jss.staging.copies import Copies
from muster.runtime.group_commit import Wakeup

_LONGEST_WAIT = 1.0


class Turns:
    """Members are known by their dispatches' ids."""

    def __init__(self, copies: Copies, cut_short: set[int]) -> None:
        self.cut_short = cut_short
        """The members whose turn a crash has ended, until they have it back."""
        self._copies = copies
        self._paths: dict[int, set[str]] = {}
        """What each member that has had its turn is writing."""
        self._taken: set[str] = set()
        self._unsaved: set[int] = set()
        self._freed = Wakeup()

    async def wait(self, member: int, paths: set[str]) -> None:
        """Return when it may `take` any of these paths. A member that begins again gives up those that it had."""
        if member in self._paths:
            self._taken -= self._paths[member]
            self._paths[member] = set()
        while (self.cut_short and member not in self.cut_short) or not self._taken.isdisjoint(paths):
            await self._freed.wait(_LONGEST_WAIT)

    def take(self, member: int, paths: set[str]) -> None:
        if paths:
            self._paths[member] = paths
            self._taken |= paths
            self._unsaved.add(member)
        self.cut_short.discard(member)

    def save(self, member: int | None = None) -> None:
        """Call this before that member, or any, writes. One commit then tells the next JSS of all who have a turn."""
        if self._unsaved and (member is None or member in self._unsaved):
            self._copies.note_turns(self.cut_short.union(self._paths))
            self._unsaved.clear()

    def end(self, member: int) -> None:
        """Its copies are in the record now."""
        if member in self._paths or member in self.cut_short:
            self._taken -= self._paths.pop(member, set())
            self.cut_short.discard(member)
            self._freed.notify()
