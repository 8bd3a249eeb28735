"""The part of the agent's database that purging needs: which jobs are to go, and which inputs each job uses."""

from collections.abc import Iterable, Mapping

from muster.storage.database import Database

_NOBODY = -1
"""The holder of an input whose job was purged."""


class Remains:
    def __init__(self, sql: Database) -> None:
        self._sql = sql

    # Within a commit.

    def note_inputs(self, uses: Iterable[tuple[str, int]]) -> None:
        self._sql.executemany("insert or ignore into inputs values (?, ?)", uses)

    def condemn(self, uris: Mapping[int, str]) -> None:
        """With their records gone, nothing leads to these jobs' members."""
        self._sql.executemany("insert into purges values (?, ?, ?)", [(n, n, uri) for n, uri in uris.items()])
        self._delete(list(uris))

    def _delete(self, numbers: list[int]) -> None:
        for table in ("jobs", "work", "group_specs"):
            self._sql.executemany(f"delete from {table} where id = ?", [(number,) for number in numbers])
        self._sql.executemany("delete from fetched where job = ?", [(number,) for number in numbers])

    # Afterwards.

    def uris(self, most: int) -> dict[int, str]:
        return dict(self._sql.execute("select id, uri from purges where uri is not null order by id limit ?", (most,)))

    def erase(self, roots: list[int], most: int) -> bool:
        """Remove about `most` rows of these jobs. Returns whether none is left."""
        with self._sql.atomic():
            for root in roots:
                while row := self._sql.execute("select max(id) from purges where root = ?", (root,)).fetchone()[0]:
                    if most <= 0:
                        return False
                    if not (erased := self._erase_members(row, root, most) or self._loosen_inputs(row, most)):
                        self._sql.execute("delete from purges where id = ?", (row,))
                    most -= erased or 1
        return True

    def _erase_members(self, group: int, root: int, most: int) -> int:
        members = [n for (n,) in self._sql.execute("select id from jobs where parent = ? limit ?", (group, most))]
        self._sql.executemany(
            "insert into purges select id, ?, null from group_specs where id = ?",
            [(root, number) for number in members],
        )
        self._delete(members)
        return len(members)

    def _loosen_inputs(self, job: int, most: int) -> int:
        some = "select digest from inputs where job = :job limit :most"
        query = f"update or replace inputs set job = {_NOBODY} where job = :job and digest in ({some})"
        return self._sql.execute(query, {"job": job, "most": most}).rowcount

    def loose_inputs(self, after: str, most: int) -> list[str]:
        query = "select digest from inputs where job = ? and digest > ? order by digest limit ?"
        return [digest for (digest,) in self._sql.execute(query, (_NOBODY, after, most))]

    def unneeded(self, digests: list[str]) -> list[str]:
        query = "select 1 from inputs where digest = ? and job > ? limit 1"
        return [digest for digest in digests if not self._sql.execute(query, (digest, _NOBODY)).fetchone()]

    def forget_inputs(self, digests: Iterable[str]) -> None:
        with self._sql.atomic():
            self._sql.executemany("delete from inputs where digest = ? and job = ?", [(d, _NOBODY) for d in digests])

    def note_strays(self, digests: Iterable[str]) -> None:
        """Inputs that the JSS has. One that was uploaded for a job that never came is known only so."""
        with self._sql.atomic():
            self.note_inputs((digest, _NOBODY) for digest in self.unneeded(list(digests)))

    def forget_receipts(self, after: int, cutoff: float, most: int) -> int | None:
        """Of the next few, the old ones whose jobs are all gone. Returns where to go on, unless the rest are young."""
        query = "select rowid, time from receipts where rowid > ? order by rowid limit ?"
        old = [(row,) for row, time in self._sql.execute(query, (after, most)) if time < cutoff]
        kept = "select 1 from jobs where id >= first and id < first + count"
        with self._sql.atomic():
            self._sql.executemany(f"delete from receipts where rowid = ? and not exists ({kept})", old)
        return old[-1][0] if old else None
