"""A job drawn by site and host."""

from muster.cli.printing.site_tree import place_lines
from muster.messages.agent import JobStatus
from muster.messages.jss import Place, Usage
from muster.states import State


def test_the_pilots_of_one_host_are_drawn_as_one():
    places = (Place("a", "a1", 4, 2), Place("a", "a1", 2, 1), Place("b", "b1", 2, 1), Place("a", "a1", 4, 2))
    usage = (Usage(1, 3.0), Usage(2, 125, 940, 512.2))
    job = JobStatus("7", "", "fit", State.DONE, "", "", 0, 2, [], None, "", None, None, places=places, usage=usage)
    assert list(place_lines(None, [job], 10)) == [
        "job 7 (fit): done",
        "├─ site a: 10 CPUs",
        "│  └─ a1: 10 CPUs, ranks 0-2, 4-5",
        "├─ site b: 2 CPUs",
        "│  └─ b1: 2 CPUs, rank 3",
        "├─ attempt 1: wall time 3.0s",
        "└─ attempt 2: wall time 2m05s, CPU time 15m40s, peak memory 512 MB",
    ]
