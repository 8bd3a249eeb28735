"""A DAG's script on a machine that cannot start it just now."""

import asyncio
import os
import resource

from muster_agent.model import RunScript
from muster_agent.workflows.scripts import Scripts


def test_a_script_waits_until_the_machine_can_start_it(tmp_path, caplog):
    async def main():
        script = RunScript(1, 1, ("sh", "-c", "echo ran >> runs; echo said; exit 3"), str(tmp_path), {}, "")
        scripts, limits = (
            Scripts(tmp_path / "scripts", {"PATH": os.defpath}),
            resource.getrlimit(resource.RLIMIT_NOFILE),
        )
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            running = asyncio.create_task(scripts.run(script))
            while not (caplog.records or running.done()):
                await asyncio.sleep(0)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        return await running

    assert asyncio.run(main()) == (3, "said")
    assert (tmp_path / "runs").read_text() == "ran\n" and "Too many open files" in caplog.text
