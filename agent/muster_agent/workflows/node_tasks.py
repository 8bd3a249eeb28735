"""The slow work that DAG nodes and chained jobs need of the agent's own machine, done beside its logic."""

import asyncio
import logging
import time

from jss.client import JSS
from muster.errors import MusterError, describe
from muster.messages.agent import GroupSpec
from muster.messages.work import Work
from muster.runtime import inheritance
from muster.runtime.daemon import Lifecycle
from muster.runtime.group_commit import Committer
from muster_agent.api import admission
from muster_agent.links.broker import BrokerLink
from muster_agent.model import Inherit, NodeTask, Prepare, RunScript
from muster_agent.scheduler import Scheduler
from muster_agent.workflows.chained_inputs import with_parent_outputs
from muster_agent.workflows.node_inputs import NodeInputs
from muster_agent.workflows.scripts import Scripts

log = logging.getLogger("nodes")


class NodeTaskRunner:
    def __init__(
        self, lifecycle: Lifecycle, scheduler: Scheduler, committer: Committer, jss: JSS, broker: BrokerLink
    ) -> None:
        self._life = lifecycle
        self._nodes, self._selection = scheduler.workflows.nodes, scheduler.selection
        self._chains = scheduler.workflows.chains
        self._committer = committer
        self._broker = broker
        environment = inheritance.environment(lifecycle.home.path)
        self._scripts = Scripts(lifecycle.folder / "scripts", environment)
        self._inputs = NodeInputs(jss, environment)
        self._running: dict[str, asyncio.Task[None]] = {}
        self._scripts.discard_all_but([task.name for task in scheduler.queue.changes.node_tasks])

    def take(self, task: NodeTask) -> None:
        if isinstance(task, Prepare):
            self._life.spawn(self._prepare(task))
        elif isinstance(task, Inherit):
            self._life.spawn(self._inherit(task))
        elif isinstance(task, RunScript):
            self._running[task.name] = self._life.spawn(self._run(task))
        else:
            if running := self._running.pop(task.name, None):
                running.cancel()
            self._scripts.discard(task.name)

    async def _run(self, task: RunScript) -> None:
        code, last_line = await self._scripts.run(task)
        del self._running[task.name]
        if job := self._nodes.awaiting(task.job, task.step):
            with self._committer.changing():
                self._nodes.script_ended(job, code, last_line, time.time())
            await self._committer.commit()
        self._scripts.discard(task.name)

    async def _inherit(self, task: Inherit) -> None:
        body: Work | GroupSpec | str
        try:
            body = await with_parent_outputs(task, self._inputs)
            await admission.admit_node(body, self._selection, self._broker)
        except (MusterError, OSError) as error:
            body = describe(error).encode(errors="backslashreplace").decode()
        with self._committer.changing():
            self._chains.gathered(task, body, time.time())

    async def _prepare(self, task: Prepare) -> None:
        body: Work | GroupSpec | MusterError
        try:
            body = await self._inputs.prepare(task, lambda: bool(self._nodes.awaiting(task.job, task.step)))
            await admission.admit_node(body, self._selection, self._broker)
        except MusterError as error:
            body = error
        except Exception as error:  # A user's files were read. Were the agent to fail, it would at every start.
            node = self._nodes.awaiting(task.job, task.step)
            log.exception("a node could not be prepared", extra={"job": node and node.known_as})
            body = MusterError(f"internal error: {error!r}; the agent's log has more")
        if job := self._nodes.awaiting(task.job, task.step):
            with self._committer.changing():
                if isinstance(body, MusterError):
                    self._nodes.refused(job, str(body).encode(errors="backslashreplace").decode(), time.time())
                else:
                    self._nodes.prepared(job, body, time.time())
