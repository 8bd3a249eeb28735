"""The slow work that DAG nodes need of the agent's own machine, done beside its logic."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from jss.client import JSS
from muster.errors import MusterError
from muster.messages.agent import GroupSpec
from muster.messages.jss import Work
from muster.runtime import inheritance
from muster.runtime.daemon import Lifecycle
from muster.runtime.group_commit import Committer
from muster_agent.model import Chore, Prepare, RunScript, StopScript
from muster_agent.workflows.dag_nodes import Nodes
from muster_agent.workflows.node_inputs import Preparer
from muster_agent.workflows.scripts import Scripts

log = logging.getLogger("chores")


class Chores:
    def __init__(
        self,
        lifecycle: Lifecycle,
        nodes: Nodes,
        committer: Committer,
        jss: JSS,
        admit: Callable[[Work | GroupSpec], Awaitable[object]],
    ) -> None:
        self._life = lifecycle
        self._nodes = nodes
        self._committer = committer
        self._admit = admit
        environment = inheritance.environment(lifecycle.home.path)
        self._scripts = Scripts(lifecycle.folder / "scripts", environment)
        self._preparer = Preparer(jss, environment)
        self._running: dict[tuple[int, int], asyncio.Task[None]] = {}

    def recover(self, chores: list[Chore]) -> None:
        self._scripts.discard_all_but([(chore.job, chore.step) for chore in chores])

    def take(self, chore: Chore) -> None:
        if isinstance(chore, Prepare):
            self._life.spawn(self._prepare(chore))
        elif isinstance(chore, RunScript):
            self._running[chore.job, chore.step] = self._life.spawn(self._run(chore))
        else:
            self._stop(chore)

    def _stop(self, chore: StopScript) -> None:
        if task := self._running.pop((chore.job, chore.step), None):
            task.cancel()
        self._scripts.discard(chore.job, chore.step)

    async def _run(self, chore: RunScript) -> None:
        code, said = await self._scripts.run(chore)
        del self._running[chore.job, chore.step]
        if job := self._nodes.awaiting(chore.job, chore.step):
            with self._committer.changing():
                self._nodes.script_ended(job, code, said, time.time())
            await self._committer.commit()
        self._scripts.discard(chore.job, chore.step)

    async def _prepare(self, chore: Prepare) -> None:
        body: Work | GroupSpec | MusterError
        try:
            body = await self._preparer.prepare(chore, lambda: bool(self._nodes.awaiting(chore.job, chore.step)))
            await self._admit(body)
        except MusterError as error:
            body = error
        except Exception as error:  # A user's files were read. Were the agent to fail, it would at every start.
            node = self._nodes.awaiting(chore.job, chore.step)
            log.exception("a node could not be prepared", extra={"job": node and node.known_as})
            body = MusterError(f"internal error: {error!r}; the agent's log has more")
        if job := self._nodes.awaiting(chore.job, chore.step):
            with self._committer.changing():
                if isinstance(body, MusterError):
                    self._nodes.refused(job, str(body).encode(errors="backslashreplace").decode(), time.time())
                else:
                    self._nodes.prepared(job, body, time.time())
