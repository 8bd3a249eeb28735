"""Purging jobs. A job's record goes at once; what else it left, here and in the JSS, is cleared in small steps."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping

from jss.client import JSS
from muster.messages.jss import DIGEST_PREFIXES, DropInputs, ListInputs, PurgeJobs
from muster.runtime.group_commit import Wakeup
from muster.storage import retention
from muster.storage.database import Database
from muster_agent.links.retry import keep_trying

_STEP = 500
_NEXT_ROUND = 3600.0
"""An input that was asked for lately is spared, and is looked at again after this."""


_NOBODY = -1
"""The holder of an input whose job was purged."""


class PurgeTables:
    """The tables that say which jobs are being purged, and which inputs each job uses."""

    def __init__(self, sql: Database) -> None:
        self.sql = sql

    # Within a commit.

    def note_inputs(self, uses: Iterable[tuple[str, int]]) -> None:
        self.sql.executemany("insert or ignore into inputs values (?, ?)", uses)

    def mark_for_purge(self, uris: Mapping[int, str]) -> None:
        """Delete these jobs' records. Their members are erased later, and cannot be found meanwhile."""
        self.sql.executemany("insert into purges values (?, ?, ?)", [(n, n, uri) for n, uri in uris.items()])
        self._delete(list(uris))

    def _delete(self, numbers: list[int]) -> None:
        for table in ("jobs", "work", "group_specs"):
            self.sql.executemany(f"delete from {table} where id = ?", [(number,) for number in numbers])
        for table in ("fetched", "templates", "calls"):
            self.sql.executemany(f"delete from {table} where job = ?", [(number,) for number in numbers])

    # Afterwards.

    def uris(self, most: int) -> dict[int, str]:
        return dict(self.sql.execute("select id, uri from purges where uri is not null order by id limit ?", (most,)))

    def erase(self, roots: list[int], most: int) -> bool:
        """Remove about `most` rows of these jobs. Returns whether none is left."""
        with self.sql.atomic():
            for root in roots:
                while row := self.sql.execute("select max(id) from purges where root = ?", (root,)).fetchone()[0]:
                    if most <= 0:
                        return False
                    if not (erased := self._erase_members(row, root, most) or self._loosen_inputs(row, most)):
                        self.sql.execute("delete from purges where id = ?", (row,))
                    most -= erased or 1
        return True

    def _erase_members(self, group: int, root: int, most: int) -> int:
        members = [n for (n,) in self.sql.execute("select id from jobs where parent = ? limit ?", (group, most))]
        inner_groups = "insert into purges select id, ?, null from group_specs where id = ?"
        self.sql.executemany(inner_groups, [(root, number) for number in members])
        self._delete(members)
        return len(members)

    def _loosen_inputs(self, job: int, most: int) -> int:
        some = "select digest from inputs where job = :job limit :most"
        query = f"update or replace inputs set job = {_NOBODY} where job = :job and digest in ({some})"
        return self.sql.execute(query, {"job": job, "most": most}).rowcount

    def loose_inputs(self, after: str, most: int) -> list[str]:
        query = "select digest from inputs where job = ? and digest > ? order by digest limit ?"
        return [digest for (digest,) in self.sql.execute(query, (_NOBODY, after, most))]

    def unneeded(self, digests: list[str]) -> list[str]:
        query = "select 1 from inputs where digest = ? and job > ? limit 1"
        return [digest for digest in digests if not self.sql.execute(query, (digest, _NOBODY)).fetchone()]

    def forget_inputs(self, digests: Iterable[str]) -> None:
        with self.sql.atomic():
            self.sql.executemany("delete from inputs where digest = ? and job = ?", [(d, _NOBODY) for d in digests])

    def note_unused_inputs(self, digests: Iterable[str]) -> None:
        """Note which of the JSS's inputs no job uses. One may have been uploaded for a job that was never sent."""
        with self.sql.atomic():
            self.note_inputs((digest, _NOBODY) for digest in self.unneeded(list(digests)))

    def forget_receipts(self, after: int, cutoff: float, most: int) -> int | None:
        """Delete the next few old receipts whose jobs are all gone. Returns where to go on, or None at the end."""
        query = "select rowid, time from receipts where rowid > ? order by rowid limit ?"
        old = [(row,) for row, time in self.sql.execute(query, (after, most)) if time < cutoff]
        kept = "select 1 from jobs where id >= first and id < first + count"
        with self.sql.atomic():
            self.sql.executemany(f"delete from receipts where rowid = ? and not exists ({kept})", old)
        return old[-1][0] if old else None


class Purger:
    """What is left to do is in the database, so it goes on after a restart."""

    def __init__(self, jss: JSS, tables: PurgeTables, flush: Callable[[], Awaitable[None]]) -> None:
        self._jss = jss
        self._tables = tables
        self._flush = flush
        self._wanted, self._progress = Wakeup(), Wakeup()

    async def catch_up(self, patience: float) -> None:
        self._wanted.notify()
        await self._progress.until(lambda: not self._tables.uris(1), patience)

    async def find_unused_inputs(self) -> None:
        for shelf in DIGEST_PREFIXES:
            digests = await self._jss.request(ListInputs(shelf))
            for start in range(0, len(digests), _STEP):
                self._tables.note_unused_inputs(digests[start : start + _STEP])
                await asyncio.sleep(0)

    async def run(self) -> None:
        while True:
            await keep_trying(self.clear)
            if not self._tables.uris(1):
                await self._wanted.wait(_NEXT_ROUND)

    async def clear(self) -> None:
        while uris := self._tables.uris(_STEP):
            await self._flush()  # Or their last events would come after the purge.
            while not await self._jss.request(PurgeJobs(list(uris.values()))):
                pass
            while not self._tables.erase(list(uris), _STEP):
                await asyncio.sleep(0)
            self._progress.notify()

        after = ""
        while digests := self._tables.loose_inputs(after, _STEP):
            spared = await self._jss.request(DropInputs(self._tables.unneeded(digests)))
            self._tables.forget_inputs(set(digests) - set(spared))
            after = digests[-1]
        await retention.shrink(self._tables.sql)
