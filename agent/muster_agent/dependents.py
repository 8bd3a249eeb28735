"""Which jobs wait for which earlier submissions, and which of them should be looked at."""

from muster_agent.model import Job


class Dependents:
    def __init__(self) -> None:
        self.dirty: dict[int, set[str]] = {}
        """By a waiting job's id, the jobs before it whose state has changed. If there are none, any may have."""
        self._waiting: dict[str, set[int]] = {}
        """By the ids that they wait for, and by the ids of the groups around those."""

    def add(self, job: Job) -> None:
        self.dirty[job.id] = set()
        for name in _awaited_ids(job):
            self._waiting.setdefault(name, set()).add(job.id)

    def remove(self, job: Job) -> None:
        for name in _awaited_ids(job):
            self._waiting[name].discard(job.id)
            if not self._waiting[name]:
                del self._waiting[name]

    def of(self, job: Job) -> set[int]:
        """The ids of the jobs that still wait for it, or for one of its members."""
        return self._waiting.get(job.known_as, set()) if self._waiting else set()

    def note_change(self, job: Job) -> None:
        for number in sorted(self.of(job)):
            if self.dirty.get(number, True):
                self.dirty.setdefault(number, set()).add(job.top_id)


def _awaited_ids(job: Job) -> set[str]:
    return {name for each in job.after if each.job for name in (each.job, each.job.partition(".")[0])}
