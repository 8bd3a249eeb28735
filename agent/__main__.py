"""`python -m agent`: the Scheduling Agent of one home."""

from agent import quarantine
from agent.daemon import Daemon
from muster import daemon, pinned_code
from muster.home import AGENT

pinned_code.pin("agent", "muster", "jdl")
daemon.run(
    AGENT, daemon.options("Muster's Scheduling Agent.").parse_args(), lambda life: Daemon(life).run(), quarantine.blame
)
