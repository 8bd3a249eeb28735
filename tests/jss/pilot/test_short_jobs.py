"""What a pilot spares short jobs: work for those that wait, and a batch of reports for each."""

import asyncio
import base64
from types import SimpleNamespace

from jss.pilot import messages as m
from jss.pilot.connection import link
from tests.support.lone_pilot import lone_pilot


def started(attempt):
    return m.Started(attempt, 0)


def ended(attempt):
    return m.Finished(attempt, m.Cause.EXIT, 0)


def batches(monkeypatch, *steps, linger=3600):
    """Each step is the number of jobs in hand and a message, and is followed by a few passes of the event loop."""
    monkeypatch.setattr(link, "_LINGER", linger)
    sent, in_hand = [], []

    async def main():
        control = link.ControlLink(None, dict, None, None, lambda: in_hand[-1])
        control._connection = SimpleNamespace(send=sent.append)
        for count, *message in steps:
            in_hand.append(count)
            control.send(*message)
            for _ in range(3):
                await asyncio.sleep(0)

    asyncio.run(main())
    return sent


def test_ends_wait_until_they_are_as_many_as_the_jobs_in_hand_and_stand_for_their_starts(monkeypatch):
    steps = [(5 - attempt, report(attempt)) for attempt in range(1, 6) for report in (started, ended)]
    sent = batches(monkeypatch, *steps)
    assert sent == [[ended(1), ended(2), started(3)], [ended(3), started(4)], [ended(4)], [ended(5)]]


def test_what_someone_waits_for_goes_at_once_and_takes_the_rest_along(monkeypatch):
    sent = batches(monkeypatch, (9, ended(1)), (9, m.Frozen(2, True)), (9, started(3), True), (0, started(4)))
    assert sent == [[ended(1), m.Frozen(2, True)], [started(3)]]


def test_no_report_waits_for_longer_than_the_linger(monkeypatch):
    assert batches(monkeypatch, (0, started(1)), (9, ended(1)), linger=0) == [[started(1)], [ended(1)]]


def test_jobs_that_were_prepared_together_each_have_their_own_variables_and_empty_folders(tmp_path):
    script = 'echo $MUSTER_JOB_ID $(ls -A) $(ls -A "$TMPDIR") $(command -v srun); touch left "$TMPDIR/left"'

    async def story():
        async with lone_pilot(tmp_path, cpus=2) as pilot:
            pilot.send(*(m.Run(n, 1, ["sh", "-c", script], environment={"MUSTER_JOB_ID": f"1.{n}"}) for n in range(40)))
            printed = {}
            while len(printed) < 40:
                report = await pilot.next(m.Finished)
                printed[report.attempt] = base64.b64decode(report.outputs[0].content).decode()
                pilot.send(m.Forget(report.attempt))
            return printed

    assert asyncio.run(story()) == {n: f"1.{n} {tmp_path}/spool/steps/bin/srun\n" for n in range(40)}


def test_work_that_was_sent_ahead_takes_no_folder_and_comes_back_if_no_slot_is_free(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    async def story():
        async with lone_pilot(tmp_path) as pilot:
            pilot.send(m.Run(0, 1, ["sleep", "60"]), *(m.Run(n, 1, ["true"], ahead=True) for n in range(1, 300)))
            return [(await pilot.next(m.Returned)).attempt for _ in range(299)], list(tmp_path.glob("muster-*"))

    returned, temporary_folders = asyncio.run(story())
    assert returned == list(range(1, 300)) and len(temporary_folders) == 1
