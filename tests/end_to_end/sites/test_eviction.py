"""A site that takes a pilot back, and is slow about it."""

import psutil

from muster_testbed.grid import until

SCRIPT = '[ $MUSTER_ATTEMPT = 2 ] || { sleep 600 & echo $! >> "$SHARED/children"; wait; }'
"""It ends with 0 if its child is killed."""


def test_a_job_that_is_signalled_long_before_its_pilot_is_not_taken_for_done(user):
    job = user.submit_script(SCRIPT)
    child = psutil.Process(int(user.lines("children", 1)[0]))
    shell, keeper, pilot = child.parents()[:3]
    # As Slurm does it: SIGCONT to all, then SIGTERM from the leaves up.
    for process in (child, shell, keeper, pilot):
        process.resume()
    child.terminate()
    until(lambda: not shell.is_running())
    assert user.client.status(job).state != "done"
    pilot.terminate()
    status = user.finish(job)
    assert (status.state, status.attempts) == ("done", 2)


def test_a_pilot_that_is_only_woken_still_gives_its_results(user):
    job = user.submit_script(SCRIPT)
    child = psutil.Process(int(user.lines("children", 1)[0]))
    child.parents()[2].resume()
    child.terminate()
    status = user.finish(job)
    assert (status.state, status.attempts) == ("done", 1)
