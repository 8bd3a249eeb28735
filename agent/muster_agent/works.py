"""Each job's `Work`. That of a sweep's member is stored, and sent, as a template's key and the member's values."""

from collections.abc import Callable

from muster.messages.jss import Submit
from muster.messages.work import NO_WORK, Values, Work
from muster.submission.members import Expander, Filled
from muster_agent.model import Changes, Job


class Works:
    def __init__(self, stored: Callable[[int], Work | Filled], changes: Callable[[], Changes]) -> None:
        self._stored = stored
        self._changes = changes
        self._filled: dict[int, Filled] = {}
        """For the active members of sweeps."""
        self.templates_sent: dict[int, set[str]] = {}
        """By sweep, the keys of those that the JSS has, unless it has lost them."""

    def of(self, job: Job) -> Work:
        changes = self._changes()
        if work := changes.work.get(job.id):
            return work
        if job.id not in self._filled and (recent := changes.values.get(job.id)):
            return recent[0].work(recent[1])
        if not isinstance(stored := self._filled.get(job.id) or self._stored(job.id), Filled):
            return stored
        if not job.state.ended:
            self._filled[job.id] = stored
        return stored.work

    def note_template(self, member: Job, filled: Filled) -> Work:
        """For a member that is about to be given this work, as it is or with another description."""
        self._filled[member.id] = filled
        return filled.work

    def store(self, job: Job, work: Work) -> None:
        changes = self._changes()
        if (old := self._filled.pop(job.id, None)) and (filled := old if old.work is work else old.changed(work)):
            self._filled[job.id] = filled
            self.set_values(job, filled.expander, filled.values)
        else:
            changes.values.pop(job.id, None)
            changes.work[job.id] = work

    def set_values(self, member: Job, expander: Expander, values: Values) -> None:
        changes = self._changes()
        changes.work.pop(member.id, None)
        changes.values[member.id] = expander, values

    def forget(self, member: Job) -> None:
        self._filled.pop(member.id, None)

    def abridge(self, job: Job, order: Submit) -> None:
        """Leave out of a member's order what its template says."""
        if (filled := self._filled.get(job.id)) and filled.work is order.work:
            self.name_template(order, filled.expander, job.membership.parent)
            order.values = filled.values

    def name_template(self, order: Submit, expander: Expander, sweep: int) -> None:
        """The template is ordered first, if the JSS lacks it."""
        order.template, order.work = expander.template.key, NO_WORK
        if order.template not in (sent := self.templates_sent.setdefault(sweep, set())):
            sent.add(order.template)
            self._changes().orders.append(expander.template)
