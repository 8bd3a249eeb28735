"""Sites whose batch commands print what a test gives them, for the systems that cannot be had."""

import asyncio
import os
import shlex
import sys

from jss.model import PilotRecord
from jss.pilot.messages import Ticket
from jss.sites import adaptor_for
from muster.config.settings import SiteConfig
from muster.home import Home

TAG = "m0123abcde"
PILOT = PilotRecord(TAG, "hpc", SiteConfig())


def ticket(cpus=1, tag=TAG, **size):
    return Ticket(tag, "token", [], "", cpus, 1, **size)


def adaptor(folder, settings):
    home = Home(folder / "muster")
    home.create()
    return adaptor_for("hpc", SiteConfig.from_table(settings, "hpc"), home)


def discovered(site):
    """The facts, and the settings as they complete them."""
    facts = asyncio.run(site.discover())
    return facts, site.complete(facts)


def sizes(facts):
    return [(each.queue, each.cpus, each.memory, each.gpus, each.count, each.longest) for each in facts.node_types]


def fixed(settings):
    return settings.cpus, settings.memory, settings.gpus, settings.walltime, settings.queues


class PrintedSite:
    def __init__(self, folder, monkeypatch, kind):
        self.folder, self._kind = folder, kind
        (folder / "bin").mkdir()
        monkeypatch.setenv("HOME", str(folder))
        monkeypatch.setenv("PATH", f"{folder}/bin:{os.defpath}")

    def command(self, name, answers):
        """`answers` has the output for each pattern of arguments. One that begins with `!` is a script."""
        script = f'#!/bin/bash\necho "${{@@Q}}" >> {self.folder}/{name}.calls\ncase "$*" in\n'
        for pattern, text in answers.items():
            answer = text[1:] if text.startswith("!") else f"printf %s {shlex.quote(text)}"
            script += f"{pattern.replace(' ', '[[:space:]]')}) {answer} ;;\n"
        script += "*) exit 2 ;;\nesac\n"
        (self.folder / "bin" / name).write_text(script)
        (self.folder / "bin" / name).chmod(0o755)

    def calls(self, name):
        path = self.folder / f"{name}.calls"
        return [shlex.split(line) for line in path.read_text().splitlines()] if path.exists() else []

    def __call__(self, **settings):
        return adaptor(self.folder, {"kind": self._kind, **settings})

    def submitted(self, site, asked, avoid=()):
        """The id, and the arguments before the script. As in the JSS, a new adaptor submits, which has no facts."""
        site = type(site)("hpc", discovered(site)[1], site.home)
        job = asyncio.run(site.submit([asked], list(avoid)))
        return job, " ".join(self.calls(site.program)[-1][:-1])

    def sighting(self, site):
        return asyncio.run(site.poll([PILOT]))[0]

    def run_job(self, user, variables, printed):
        """What a job of two CPUs prints, when the command that submits starts its pilot with these variables."""
        start = f'!{variables} setsid -f "${{@: -1}}" </dev/null &>/dev/null; echo "{printed}"'
        self.command(self().program, {"*": start})
        user.configure({"hpc": {"kind": self._kind, "addresses": ["127.0.0.1"], "python": sys.executable}})
        return user.cli("run", "-n", "2", "--memory", "3G", "--", "sh", "-c", "echo $MUSTER_SITE $MUSTER_CPUS").stdout
