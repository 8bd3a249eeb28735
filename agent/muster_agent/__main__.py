"""`python -m muster_agent`: the Scheduling Agent of one home."""

from muster.home import AGENT
from muster.runtime import daemon, pinned_code
from muster_agent.daemon import Daemon
from muster_agent.storage import recovery

pinned_code.pin("muster_agent", "muster", "jdl")
daemon.run(
    AGENT,
    daemon.options("Muster's Scheduling Agent.").parse_args(),
    lambda lifecycle: Daemon(lifecycle).run(),
    recovery.blame,
)
