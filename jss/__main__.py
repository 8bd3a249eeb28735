"""`python -m jss`: the Job Submission Service of one home."""

from jss.daemon import Daemon
from jss.scheduling import quarantine
from muster.home import JSS
from muster.runtime import daemon, pinned_code

pinned_code.pin("jss", "muster", "jdl")
daemon.run(
    JSS,
    daemon.options("Muster's Job Submission Service.").parse_args(),
    lambda lifecycle: Daemon(lifecycle).run(),
    quarantine.blame,
)
