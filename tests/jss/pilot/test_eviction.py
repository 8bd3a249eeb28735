"""How long a result waits for a sign that the site is ending its pilot."""

import pytest

from jss.pilot import eviction
from jss.pilot.messages import Cause, Finished


@pytest.mark.parametrize(
    ("cause", "code", "length", "delay"),
    [
        (Cause.SIGNAL, 143, 0.002, 0.3),
        (Cause.EXIT, 137, 0.002, 0.3),
        (Cause.EXIT, 1, 0.4, 0.3),
        (Cause.RANK, 1, 0.4, 0.3),
        (Cause.EXIT, 0, 3600, 0.3),
        (Cause.EXIT, 0, 5, 0.05),
        (Cause.EXIT, 0, 0.5, 0),
        (Cause.EXIT, 1, 0.002, 0),
        (Cause.DATA, None, None, 0),
        (Cause.STOPPED, None, 3600, 0),
    ],
)
def test_only_results_that_an_eviction_could_well_explain_wait(cause, code, length, delay):
    assert eviction.result_delay(Finished(1, cause, code, wall_time=length)) == pytest.approx(delay)


@pytest.mark.parametrize(
    ("cause", "code", "delay"), [(Cause.EXIT, 0, 4), (Cause.SIGNAL, 143, 4), (Cause.FAULT, None, 0)]
)
def test_an_eviction_warning_holds_back_every_result_of_the_job_itself(cause, code, delay):
    assert eviction.result_delay(Finished(1, cause, code, wall_time=0.002), warning_left=4) == delay
