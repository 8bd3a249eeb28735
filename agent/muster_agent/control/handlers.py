"""Carrying out a controlling command: once, however often it arrives, and with a result for each job."""

import time
from collections.abc import Callable
from functools import partial

from muster.errors import InvalidJob, Refused
from muster.messages.agent import Action, ActionResult, Admission, Control
from muster.messages.broker import Demand
from muster.runtime.group_commit import Committer
from muster.signals import signal_name, signal_number
from muster.states import Code, State
from muster.submission.settings import AT_ANY_TIME, Settings, read_settings
from muster_agent.api import admission
from muster_agent.links.broker import BrokerLink
from muster_agent.links.jss import JSSLink
from muster_agent.model import Job
from muster_agent.scheduler import Scheduler
from muster_agent.workflows.registry import GroupRegistry

_PATIENCE = 20.0
"""How long a command waits for its jobs' sites to confirm it."""
_PAST = {
    Action.RELEASE: "released",
    Action.RESUBMIT: "resubmitted",
    Action.SUSPEND: "suspended",
    Action.RESUME: "resumed",
    Action.MODIFY: "modified",
}


def is_pending(action: Action, job: Job, groups: GroupRegistry) -> bool:
    """Whether the command has yet to be confirmed."""
    if action is Action.CANCEL:
        return job.control.intent is action
    programs = groups.underway(job)
    if action in (Action.SUSPEND, Action.RESUME):
        wanted = action is Action.SUSPEND
        steered = (job for job in programs if job.state.started and not job.control.intent)
        steered = (job for job in steered if job.control.paused is wanted)
        return any((each.status.reason_code == Code.SUSPENDED_BY_USER) is not wanted for each in steered)
    if action is Action.MODIFY:
        return any(each.control.pending_settings for each in programs)
    return action in (Action.HOLD, Action.RESUBMIT) and any(each.control.intent is action for each in programs)


def result(request: Control, name: str, objection: str, groups: GroupRegistry) -> ActionResult:
    action, job = request.action, groups.find(name)
    if job is None:
        return ActionResult(name, not objection, None, objection or "purged")
    if not objection and is_pending(action, job, groups):
        ending = job.tally and action is Action.CANCEL
        delay = "some of its members have yet to end" if ending else "its site has not confirmed it yet"
        return ActionResult(job.known_as, True, job.state, f"{action} requested; {delay}")
    objection = objection or _overtaken(action, job)
    return ActionResult(job.known_as, not objection, job.state, objection or _success(request, job, groups))


def _overtaken(action: Action, job: Job) -> str:
    """Why a command that was accepted had no effect, if so."""
    match action:
        case Action.CANCEL if job.state is not State.CANCELLED:
            return f"it ended first, as {job.state}"
        case Action.HOLD if job.state is not State.HELD:
            return f"it is {job.state}: it started before it could be held"
        case Action.SUSPEND if job.state.ended or (job.is_program and not job.control.paused):
            return f"it is {job.state}: it ended before it could be suspended"
        case Action.MODIFY if job.control.too_late:
            return "it started before it could be changed, and is as it was"
        case Action.RESUBMIT if job.control.too_late and job.state.ended:
            return f"it ended first, as {job.state}"
    return ""


def _success(request: Control, job: Job, groups: GroupRegistry) -> str:
    action = request.action
    if action is Action.SIGNAL:
        return f"sent {signal_name(request.signal)}"
    if action is Action.SUSPEND and job.is_group and not (job.tally and job.tally.held):
        return f"its running members are suspended; `muster hold {job.known_as}` keeps others from starting"
    if action is Action.RESUME and job.status.reason_code == Code.PREEMPTED:
        return f"resumed, but {job.status.reason}"
    modified_members = groups.underway(job) if action is Action.MODIFY and job.is_group else ()
    if left := sum(each.control.too_late for each in modified_members):
        return f"modified, but for {left:,} of its members, which have started or cannot take the change"
    return _PAST.get(action) or job.status.reason.replace(" by its user", "")


class ControlHandlers:
    def __init__(self, scheduler: Scheduler, committer: Committer, orders: JSSLink, broker: BrokerLink) -> None:
        self._scheduler = scheduler
        self._queue, self._commands, self._find = scheduler.queue, scheduler.commands, scheduler.find
        self._committer = committer
        self._orders = orders
        self._broker = broker

    async def control(self, request: Control) -> list[ActionResult]:
        if (objections := self._queue.answer(request.key)) is None:
            objections = await self._carry_out(request)
        if len(objections) != len(request.ids):
            raise Refused("that key was used for another command; choose a new one")
        await self._committer.commit()
        groups = self._scheduler.workflows.groups
        accepted = [name for name, no in zip(request.ids, objections, strict=True) if not no]
        if request.action is Action.PURGE and accepted:
            await self._orders.purger.catch_up(_PATIENCE)
        else:
            await self.until_none(accepted, lambda job: is_pending(request.action, job, groups), _PATIENCE)
        await self._committer.settled()
        return [result(request, name, no, groups) for name, no in zip(request.ids, objections, strict=True)]

    async def _carry_out(self, request: Control) -> list[str]:
        settings = read_settings(request.settings) if request.action is Action.MODIFY or request.settings else {}
        if any("\0" in text for each in request.fresh for text in (each.script, *each.environment.values())):
            raise InvalidJob("a script or a variable holds a NUL character")
        if request.action is Action.SIGNAL:
            signal_number(request.signal)
        if request.action in (Action.RELEASE, Action.RESUBMIT):
            await self._broker.refresh()
        needs_check = settings.keys() - AT_ANY_TIME or (settings and request.action is Action.RESUBMIT)
        refusals = await self._refusals(request, settings) if needs_check else {}
        apply = partial(
            self._commands.apply,
            force=request.force,
            signal=request.signal,
            settings=settings,
            fresh=request.fresh,
            afresh=request.afresh,
        )
        with self._committer.changing():
            # A repeat may have overtaken this while it waited.
            if (objections := self._queue.answer(request.key)) is None:
                objections = [refusals.get(name) or apply(request.action, name, time.time()) for name in request.ids]
                self._queue.remember(request.key, objections, time.time())
        return objections

    async def _refusals(self, request: Control, settings: Settings) -> dict[str, str]:
        """Put modified jobs through admission, as if they were new. Returns why each refused one was."""
        refusals, selection = {}, self._scheduler.selection
        admitted: set[Demand] = set()
        for name in request.ids:
            job = self._find(name)
            if not job or job.state is State.DONE or (job.state.started and not (job.is_group or request.force)):
                continue
            try:
                for description in self._scheduler.modifier.preview(job, settings):
                    if (demand := admission.validate(description, selection)) in admitted or job.state is State.HELD:
                        continue
                    await admission.admit([description], Admission.PLAUSIBLE, selection, self._broker)
                    admitted.add(demand)
            except (InvalidJob, Refused) as error:
                refusals[name] = str(error)
        return refusals

    async def until_none(self, names: list[str], pending: Callable[[Job], bool], patience: float) -> None:
        """Wait until `pending` holds for none of the jobs. Each commit costs a look at only one of them."""
        left = list(names)

        def none_left() -> bool:
            while left and not ((job := self._find(left[-1])) and pending(job)):
                left.pop()
            return not left

        await self._committer.committed.until(none_left, patience)
