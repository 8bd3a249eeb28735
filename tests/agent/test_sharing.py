"""Members who share computing elements and unique resources: leases, fair share and reservations."""

import random
import re

import pytest

from muster.clock import local_iso
from muster.errors import Refused
from muster.messages.calendar import ChangeReservation
from tests.support.vo import VO

SCANNER = 'UniqueResources = "scanner";'


def running(vo):
    return [(member, job) for member in vo.members for job in member.running()]


def serve_all(vo, chance=None, seconds=1):
    """Let jobs end one by one. Returns who ran, and the most that ran at once."""
    order, most = [], 0
    vo.settle()
    while any(member.agent.queue.active for member in vo.members):
        now = running(vo)
        assert now, "work waits, and nothing runs"
        member, job = chance.choice(now) if chance else now[0]
        order, most = [*order, vo.members.index(member)], max(most, len(now))
        vo.advance(seconds)
        member.finish(job)
        vo.settle()
    assert not any(calendar.book.leases for calendar in vo.calendars.values())
    return order, most


def test_ten_users_take_turns_with_one_scanner():
    vo = VO({"scanner": 1})
    for _ in range(10):
        vo.join(pc=2).submit(SCANNER, count=2)
    order, most = serve_all(vo)
    assert most == 1 and sorted(order[:10]) == sorted(order[10:]) == list(range(10))


def test_licences_are_counted():
    vo = VO({"matlab": 3})
    vo.join(pc=8).submit('UniqueResources = "matlab:2";', count=2)
    vo.join(pc=8).submit('UniqueResources = "matlab";', count=2)
    assert serve_all(vo)[1] == 2


@pytest.mark.parametrize("owning_brokers", [[{"ce1": 2, "ce2": 2, "ce3": 2}], [{"ce1": 2}, {"ce2": 2}, {"ce3": 2}]])
def test_twenty_users_who_want_overlapping_sets_all_finish(owning_brokers):
    vo, chance = VO(*owning_brokers), random.Random(1)
    for number in range(20):
        vo.join(**{f"ce{(number + step) % 3 + 1}": 2 for step in (0, 1)}).submit(ranks=chance.choice((3, 4)))
    assert sorted(serve_all(vo, chance)[0]) == list(range(20))


def test_two_who_ask_at_once_get_different_slots():
    vo = VO({"ce1": 2, "ce2": 2})
    for _ in range(2):
        vo.join(ce1=2, ce2=2).submit(ranks=2)
    vo.settle()
    assert sorted(member.job(1).status.sites for member in vo.members) == [("ce1",), ("ce2",)]


def test_a_wide_job_is_not_starved_by_anothers_narrow_ones():
    vo = VO({"ce": 4})
    narrow, wide = vo.join(ce=4), vo.join(ce=4)
    narrow.submit(count=20)
    vo.settle()
    wide.submit(ranks=4)
    assert serve_all(vo)[0][:5] == [0, 0, 0, 0, 1]


@pytest.mark.parametrize(("half_life", "first"), [(1e6, 2), (10, 1)])
def test_who_has_had_least_lately_goes_first(half_life, first):
    vo = VO({"ce": 1}, half_life=half_life)
    holder, heavy, light = (vo.join(ce=1) for _ in range(3))
    for member, seconds in ((heavy, 50), (holder, 80), (light, 5)):
        member.submit()
        serve_all(vo, seconds=seconds)
    holder.submit()
    vo.settle()
    vo.calendar.restart()
    heavy.submit()
    light.submit()
    assert serve_all(vo)[0][1] == first


def test_a_job_takes_whichever_comes_first_its_own_slot_or_a_shared_one():
    vo = VO({"ce": 1})
    other, user = vo.join(ce=1), vo.join(ce=1, pc=1)
    other.submit()
    vo.settle()
    user.submit(count=3)
    vo.settle()
    assert user.running() == [1]
    other.finish(1)
    vo.settle()
    assert (user.running(), user.job(2).status.sites) == ([1, 2], ("ce",))
    serve_all(vo)


def test_an_mpi_job_uses_its_own_idle_site_while_the_shared_one_is_busy_or_its_broker_away():
    vo = VO({"ce": 2})
    other, user = vo.join(ce=2), vo.join(ce=2, pc=2)
    other.submit(ranks=2)
    vo.settle()
    for job in (1, 2):
        user.submit('Rank = other.Name == "ce";', ranks=2)
        vo.settle()
        assert user.job(job).status.sites == ("pc",)
        user.finish(job)
        vo.calendar.away = True


def test_nothing_is_held_by_a_job_that_cannot_have_all():
    vo = VO({"ce": 1, "scanner": 1})
    first, both, last = vo.join(pc=1), vo.join(ce=1), vo.join(ce=1)
    for member, needs in ((first, SCANNER), (both, SCANNER), (last, "")):
        member.submit(needs)
        vo.settle()
    assert (both.running(), last.running()) == ([], [1])
    assert (both.status(1).reason_code, both.status(1).reason) == (
        "lease",
        "waiting for its turn at ce, scanner, which user0 has now",
    )


def contest(attributes=""):
    vo = VO({"scanner": 1})
    holder, other = vo.join(pc=1), vo.join(pc=1)
    for member in (holder, other):
        member.submit(SCANNER + attributes * (member is holder))
        vo.settle()
    return vo, holder, other


def test_silence_frees_nothing_even_over_restarts_but_the_administrator_does():
    vo, holder, other = contest()
    vo.dead.add(holder)
    vo.calendar.restart()
    vo.advance(100_000, steps=4)
    assert not other.running()
    vo.calendar.leases.free(vo.calendar.book.leases[1], "taken away", vo.now)
    vo.settle()
    assert other.running() == [1]
    vo.dead.clear()
    holder.restart_agent()
    vo.settle()
    assert (holder.job(1).state, holder.job(1).status.reason) == ("aborted", "taken away")


def test_a_silent_holders_lease_runs_out_with_its_wall_time_and_a_living_ones_does_not():
    vo, holder, other = contest("WallTime = 100;")
    vo.advance(120, steps=30)
    assert not other.running()
    vo.dead.add(holder)
    vo.advance(9)
    assert not other.running()
    vo.advance(2)
    assert other.running() == [1]


def test_a_job_that_is_cancelled_while_its_pilot_is_silent_keeps_its_lease():
    vo, holder, other = contest()
    holder.away.add("pilot-0")
    holder.cut("pilot-0")
    holder.control("cancel", 1)
    holder.advance(10)
    holder.restart_agent()
    vo.advance(1000, steps=3)
    assert holder.states(1) == ["cancelled"] and not other.running()


def test_an_agent_that_died_while_it_waited_is_given_nothing():
    vo, holder, other = contest()
    last = vo.join(pc=1)
    last.submit(SCANNER)
    vo.dead.add(other)
    holder.finish(1)
    vo.advance(12, steps=3)
    assert last.running() == [1]


def test_a_scanner_is_soon_given_up_by_a_job_that_gets_no_slot():
    vo = VO({"scanner": 1})
    busy, other = vo.join(pc=1), vo.join(pc=1)
    busy.submit()
    busy.submit(SCANNER)
    vo.settle()
    other.submit(SCANNER)
    vo.advance(4, steps=2)
    assert other.running() == [1] and busy.running() == [1]


def test_a_job_whose_pilot_dies_asks_anew():
    vo, holder, other = contest()
    vo.advance(5)
    holder.end_pilot("pilot-0")
    vo.settle()
    assert (holder.running(), other.running()) == ([], [1])
    serve_all(vo)


def test_others_are_kept_out_of_a_window_and_its_pilots_are_ready():
    vo = VO({"ce": 2})
    owner, other = vo.join(ce=2), vo.join(ce=2)
    other.submit()
    serve_all(vo)  # Its pilot is warm now.
    booked = vo.reserve(owner, {"ce": 2}, 50, 100)
    vo.settle()
    vo.calendar.restart()
    owner.submit(f'Reservation = "{booked.id}";', count=3)
    endless, long, short = (other.submit(each) for each in ("", "WallTime = 60;", "WallTime = 20;"))
    vo.settle()
    assert other.running() == [short] and len(owner.pilots) == 1 and not owner.running()
    assert "is reserved from" in other.status(endless).reason and "begins at" in owner.status(1).reason
    other.finish(short)
    vo.advance(51, steps=3)
    assert (owner.running(), other.running()) == ([1, 2], [])
    owner.finish(1)
    owner.finish(2)
    vo.settle()
    assert (owner.running(), other.running()) == ([3], [])
    vo.advance(100, steps=5)
    assert (owner.job(3).state, other.running()) == ("aborted", [endless, long])


def test_pilots_are_started_no_sooner_than_needed_and_kept_however_idle():
    vo = VO({"ce": 2})
    owner = vo.join(ce=2)
    vo.reserve(owner, {"ce": 2}, 1000, 1000)
    vo.settle()
    vo.advance(930)
    assert not owner.pilots
    vo.advance(1060)
    assert list(owner.pilots) == ["pilot-0"]
    vo.advance(100)
    assert not owner.pilots


def test_cancelling_a_reservation_ends_its_jobs_before_others_get_their_room():
    vo = VO({"scanner": 1})
    owner, other = vo.join(pc=2), vo.join(pc=1)
    booked = vo.reserve(owner, {"scanner": 1}, 0, 1000)
    owner.submit(f'{SCANNER} Reservation = "{booked.id}";', count=2)
    other.submit(SCANNER)
    vo.settle()
    vo.calendar.reservations.cancel(vo.calendar.book.reservations[booked.id], vo.now)
    other.sync()
    assert (owner.running(), other.running()) == ([1], [])
    vo.settle()
    assert {(owner.job(n).state, owner.job(n).status.reason) for n in (1, 2)} == {
        ("aborted", "its reservation, r1, was cancelled")
    }
    assert other.running() == [1]


def test_an_overlap_is_refused_with_the_next_free_window():
    vo = VO({"ce": 4, "scanner": 1})
    user = vo.join(ce=4)
    vo.reserve(user, {"ce": 3}, 100, 100)
    vo.reserve(user, {"scanner": 1}, 220, 80)
    vo.reserve(user, {"ce": 1}, 150, 500)
    with pytest.raises(Refused, match=re.escape(f"of ce; the next free window is from {local_iso(vo.now + 300)}")):
        vo.reserve(user, {"ce": 1, "scanner": 1}, 180, 30)
    assert vo.reserve(user, {"ce": 3, "scanner": 1}, 300, 30).id == "r4"
    with pytest.raises(Refused, match="has only 4"):
        vo.reserve(user, {"ce": 5}, 5000, 1)
    first = vo.calendar.book.reservations["r1"]
    with pytest.raises(Refused):
        vo.calendar.reservations.change(first, ChangeReservation("r1", duration=250), vo.now)
    assert vo.calendar.reservations.change(first, ChangeReservation("r1", duration=200), vo.now).end == vo.now + 300


def test_running_jobs_bar_a_reservation_only_if_their_end_is_known():
    vo, holder, other = contest("WallTime = 100;")
    with pytest.raises(Refused):
        vo.reserve(other, {"scanner": 1}, 50, 10)
    holder.finish(1)
    vo.settle()
    assert "no WallTime" in vo.reserve(holder, {"scanner": 1}, 0, 100).warning
    job = holder.submit(SCANNER + 'Reservation = "r1";')
    vo.settle()
    assert not holder.running()
    other.finish(1)
    vo.settle()
    assert holder.running() == [job]


def test_a_lease_whose_job_has_not_started_makes_way_for_a_reservation():
    vo = VO({"ce": 1})
    slow, owner = vo.join(ce=1), vo.join(ce=1)
    slow.silent.add("ce")
    slow.submit()
    vo.settle()
    owner.submit(f'Reservation = "{vo.reserve(owner, {"ce": 1}, 0, 100).id}";')
    vo.settle()
    assert owner.running() == [1] and slow.states(1) == ["waiting"]


def test_a_reservation_cannot_shrink_below_what_its_jobs_have():
    vo = VO({"matlab": 3})
    user = vo.join(pc=1)
    vo.reserve(user, {"matlab": 3}, 0, 100)
    user.submit('UniqueResources = "matlab:3"; Reservation = "r1";')
    vo.settle()
    smaller = ChangeReservation("r1", resources={"matlab": 1})
    with pytest.raises(Refused, match="have 3 of matlab now"):
        vo.calendar.reservations.change(vo.calendar.book.reservations["r1"], smaller, vo.now)


def test_a_job_asks_first_for_the_site_that_its_users_other_jobs_do_not_fill():
    vo = VO({"ce1": 8, "ce2": 8})
    user = vo.join(ce1=1, ce2=1)
    for _ in range(2):
        user.submit()
        vo.settle()
    assert user.running() == [1, 2]
