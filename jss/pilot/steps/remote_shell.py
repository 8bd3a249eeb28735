"""What a job's `mpirun` calls in the place of ssh, to start its proxy on one of the job's parts."""

from __future__ import annotations

import os
import re

from jss.pilot.job.streams import write_all
from jss.pilot.process import tree
from jss.pilot.steps import environment
from jss.pilot.steps import messages as m
from jss.pilot.steps.connection import Connector, lost
from jss.pilot.steps.job import NESTED, Job, Refusal
from jss.pilot.steps.layout import parts_named

_ONLY_FOR_THE_FIRST = re.compile(
    r"""\s--?\w*mca\s+"?\w+(?:if_include|tmpdir_base|_agent|hostfile)"?\s+(?:"[^"]*"|\S+)"""
)
_CALLED_BACK = re.compile(r"(--control-port\s+)\S+(?=:)|(--upstream-host\s+)\S+")


async def run(job: Job, words: list[str], given: dict[str, str]) -> int:
    while words and words[0].startswith("-"):  # Options for ssh.
        del words[: 2 if words[0] in ("-o", "-l", "-p") else 1]
    if len(words) < 2:
        raise Refusal("a host and a command are needed")
    part = parts_named(words[0], job.shares)[0]
    command = _ONLY_FOR_THE_FIRST.sub("", " ".join(words[1:]))
    # mpirun gives its host's name, which the other parts may not be able to look up.
    command = _CALLED_BACK.sub(lambda found: (found[1] or found[2]) + job.shares[0].address, command)
    connector, folder = Connector(job), job.spelt(os.getcwd())
    try:
        channel, _ = await connector.open(part, tree.strings(os.getppid(), "cmdline"), folder)
        changes = environment.changes(job.environment, environment.exported("ALL", given))
        start = m.Start(["/bin/bash", "--norc", "-c", command], folder, changes, {"0": {NESTED: "1"}})
        start.cpus = job.shares[part].cpus // job.shares[part].ranks
        channel.send(start)
        while True:
            message, payload = await channel.receive()
            if isinstance(message, m.Data):
                write_all(message.stream, payload)
            elif isinstance(message, m.Exited) and message.complaint:
                raise Refusal(f"{job.shares[part].host}: {message.complaint}")
            elif isinstance(message, m.Exited):
                return message.code if message.code >= 0 else 128 - message.code
            elif not message:
                raise lost(job, part)
    finally:
        await connector.close()
