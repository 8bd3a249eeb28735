"""Dispatches that came before their parents were done: the nodes of a DAG that the agent has sent ahead.

A child is in no lane while its order's `after` names a parent. It joins one in the commit that ends the last of them as
done, and goes back to its client if one ends in any other way.

A child may also *follow* its last parent to a pilot, which starts it in that one's slot. The pilot's word counts only
once the parent is done here: until then the child's reports are held, and they are dropped if it goes back.
"""

from collections import deque
from collections.abc import Callable, Container, Iterable
from typing import TYPE_CHECKING

from jss.model import Dispatch, Intent, Pilot, PilotState
from jss.pilot.messages import Finished, Report, Started
from jss.resources import Resources
from jss.scheduling.changes import Tick
from jss.scheduling.pilots import PilotPool
from muster.errors import InvalidJob
from muster.messages import jss as m
from muster.messages.work import Inheritance, OutputFile, Parent, Producer
from muster.submission.inheritance import OutputIndex, inherit

if TYPE_CHECKING:
    from jss.scheduling.job_queue import JobQueue

StoredOutputs = Callable[[str, int], tuple[int, list[OutputFile]] | None]
"""As `Store.ended`."""

_MOST_DONE = 10_000
"""So many are remembered, for children that are still on their way. A later child goes back."""
_MOST_FILES = 2000
"""With more outputs to go through, a child goes back, and the agent gathers them without holding up placement."""


class Dependencies:
    def __init__(self, tick: Tick, pool: PilotPool, queue: "JobQueue", stored_outputs: StoredOutputs) -> None:
        self._tick = tick
        self._pool = pool
        self._queue = queue
        self._stored_outputs = stored_outputs
        self._children: dict[Parent, dict[int, Dispatch]] = {}
        self._done: dict[Parent, int] = {}
        """The ids of the latest dispatches that were done."""
        self._done_order: deque[Parent] = deque()
        self._held: dict[int, list[Report]] = {}
        self._due: deque[Dispatch] = deque()
        self._candidates: deque[Dispatch] = deque()
        """The children that may be able to follow their parents now."""
        self._returned: set[int] = set()
        """Those that have come back from a pilot."""

    def add(self, child: Dispatch) -> None:
        """Take a child that has just come, or was stored."""
        if child.ending:
            return
        child.accepted_at = child.accepted_at or self._tick.now.wall
        parents = child.order.after
        if any(each not in self._done and not self._queue.find(*each) for each in parents):
            self.give_back(child, "a job that it waits for has ended")
            return
        for parent in parents:
            self._children.setdefault(parent, {})[child.id] = child
        self._candidates.append(child)
        for parent in parents:
            if parent in self._done:
                self._release_children(parent)

    def remove(self, child: Dispatch) -> None:
        self._held.pop(child.id, None)
        self._returned.discard(child.id)
        for parent in child.order.after:
            if (siblings := self._children.get(parent)) and siblings.pop(child.id, None) and not siblings:
                del self._children[parent]

    def _children_of(self, parent: Dispatch) -> list[Dispatch]:
        return list(self._children.get(_key(parent), {}).values()) if self._children else []

    # A parent's end.

    def parent_failed(self, parent: Dispatch) -> None:
        self._give_back_all(self._children_of(parent), f"{parent.order.label} has not succeeded")

    def parent_done(self, parent: Dispatch) -> None:
        self._done[key := _key(parent)] = parent.id
        self._done_order.append(key)
        if len(self._done_order) > _MOST_DONE:
            self._done.pop(self._done_order.popleft(), None)
        for child in self._children_of(parent):
            ends = (parent.started_at + part.result.runtime for part in parent.parts if part.result)
            child.parents_ended = max(child.parents_ended, parent.ending.time if parent.ending else 0, *ends)
        if key in self._children:
            self._release_children(key)

    def _release_children(self, parent: Parent) -> None:
        """A child's held reports may end it too, and so on down a chain: that is a loop here, and no recursion."""
        is_nested = bool(self._due)
        for child in self._children.pop(parent).values():
            if others := tuple(each for each in child.order.after if each != parent):
                child.order.after = others
                self._tick.changes.dispatches[child.id] = child
                self._candidates.append(child)
            else:
                self._due.append(child)
        while self._due and not is_nested:
            self._release(self._due[0])
            self._due.popleft()

    def _release(self, child: Dispatch) -> None:
        order, reports = child.order, self._held.get(child.id, ())
        if order.inheritance and not self._gather(child, order.inheritance):
            self.give_back(child, "the agent is to gather its inputs")
            return
        self.remove(child)
        # It joins the queue only now.
        order.precedence = order.precedence[0], order.precedence[1] + max(self._tick.now.wall - child.accepted_at, 0)
        self._queue.release(child)
        for report in reports:
            self._queue.on_report(self._pool.pilots[child.parts[0].pilot], report)

    def _gather(self, child: Dispatch, inheritance: Inheritance) -> bool:
        """The files stay where they are, among their producers' outputs, which are kept while their DAG runs."""
        producers = {*inheritance.parents, *(each for _, some in inheritance.imports for each in some)}
        listings = {each: self._outputs_of(each) for each in producers}
        if sum(map(len, listings.values())) > _MOST_FILES:
            return False

        def index(some: Iterable[Producer]) -> OutputIndex:
            return OutputIndex({each: listings[each] for each in some})

        imports = [(pattern, index(some)) for pattern, some in inheritance.imports]
        try:
            child.order.work, outputs = inherit(child.order.work, index(inheritance.parents), imports)
        except InvalidJob:
            return False
        child.inherited, child.order.inheritance = {each.file.sha256: each.file for each in outputs}, None
        return True

    def _outputs_of(self, producer: Producer) -> list[OutputFile]:
        key = producer.uri, producer.dispatch_number
        if uncommitted := self._tick.changes.dispatches.get(self._done.get(key, 0)):
            files = uncommitted.outputs
        else:
            _, files = self._stored_outputs(*key) or (0, [])
        return [each for each in files if each.name]

    # Going back.

    def give_back(self, child: Dispatch, reason: str) -> None:
        self._give_back_all([child], reason)

    def _give_back_all(self, children: list[Dispatch], reason: str) -> None:
        """With their descendants, and the last first: the client hears of each before it hears of its parent."""
        found = {each.id: each for each in children}
        for child in children:
            children += [each for each in self._children_of(child) if each.id not in found]
            found.update((each.id, each) for each in self._children_of(child))
        for _, child in sorted(found.items(), reverse=True):
            started = child.id in self._held
            if child.intent is Intent.CANCEL:
                outcome, why = m.Outcome.CANCELLED, ""
            else:
                outcome, why = m.Outcome.WITHDRAWN, f"it {'had started' if started else 'was sent ahead'}, but {reason}"
            self._queue.abandon(child, outcome, reason=why, started=started, sites=child.sites if started else ())

    # Followers.

    def placed(self, parent: Dispatch) -> None:
        self._candidates += self._children_of(parent)

    def unplaced(self, dispatch: Dispatch) -> None:
        """It has left its pilot unstarted. A follower that is still there may have reports on their way."""
        if follower := self.follower_of(dispatch):
            self.give_back(follower, f"{dispatch.order.label} has left their pilot")
        if dispatch.order.after:
            self._held.pop(dispatch.id, None)
            self._returned.add(dispatch.id)

    def follower_of(self, parent: Dispatch) -> Dispatch | None:
        return next((each for each in self._children_of(parent) if each.parts), None)

    def holds(self, follower: Dispatch, report: Report) -> bool:
        if is_result := isinstance(report, Started | Finished):
            held = self._held.setdefault(follower.id, [])
            held[:] = [*(each for each in held if type(each) is not type(report)), report]
        return is_result

    def send_followers(self, contested: Container[str]) -> None:
        """Where other work waits, a child takes its place in the line."""
        while self._candidates:
            child = self._candidates.popleft()
            if len(child.order.after) != 1 or child.parts or child.ending:
                continue
            parent = self._queue.find(*child.order.after[0])
            if parent and _pilot_can_judge(parent) and self._is_only_child(child, parent):
                pilot = self._pool.pilots[parent.parts[0].pilot]
                if pilot.record.site not in contested and self._may_follow(child, parent, pilot):
                    self._queue.assign(child, [(pilot, parent.cpus)], ahead=True, after=parent.id)

    def _is_only_child(self, child: Dispatch, parent: Dispatch) -> bool:
        """A pilot is slower to report an end when a chain goes on, which would hold up the parent's other children."""
        return all(each is child or len(each.order.after) > 1 for each in self._children_of(parent))

    def _may_follow(self, child: Dispatch, parent: Dispatch, pilot: Pilot) -> bool:
        """If the node dies it cannot be known whether the child had started, so it must be safe to repeat."""
        order, need, record = child.order, Resources.of_job(child.order.work.description), pilot.record
        if not order.repeatable or order.inheritance or (child.id in self._returned and not pilot.pace.streak):
            return False
        if need.whole or need.gpus or need.cpus != parent.cpus or record.site not in order.sites:
            return False
        is_open = record.state is PilotState.RUNNING and pilot.connected and pilot.making_way_since is None
        return (
            is_open
            and not (pilot.held or pilot.used.cpus > pilot.cpus or record.delegates)
            and need.share_of(pilot.capacity).memory <= parent.parts[0].memory
            and self._pool.current(pilot)
            and self._pool.suits(pilot, need)
        )


def _key(dispatch: Dispatch) -> Parent:
    return dispatch.order.uri, dispatch.order.dispatch_number


def _pilot_can_judge(parent: Dispatch) -> bool:
    """Whether it is on a pilot, which will know by itself whether it is done: nothing is delivered afterwards."""
    work, job = parent.order.work, parent.order.work.description
    if parent.parallel or not parent.open_parts or parent.ending or parent.intent or parent.frozen:
        return False
    return not (work.may_have_outputs or parent.output_dir or job.output_data or job.output_destinations)
