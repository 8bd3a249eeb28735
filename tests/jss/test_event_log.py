import random

from jss.store import Store
from muster.events import Event, MemberEvents


def test_events_that_members_share_a_row_for_read_as_if_each_had_its_own():
    chance, logs = random.Random(3), [Store(":memory:").log for _ in range(2)]
    for time in range(60):
        sweep, kind = chance.choice(["j/01", "j/02.3"]), chance.choice(["Match", "Done"])
        places = chance.sample(range(500, 530), chance.randint(1, 9)) if time % 9 else list(range(1100))
        shared = MemberEvents(sweep, time, "agent", kind, places, [{"n": place} for place in places])
        others = [Event(chance.choice(["", sweep, f"{sweep}.511"]), time, "jss", "Abort", {})]
        logs[0].add([shared, *others])
        logs[1].add([*(Event(f"{sweep}.{n}", time, "agent", kind, {"n": n}) for n in places), *others])

    def both(read):
        first, second = map(read, logs)
        assert first == second
        return first

    last = both(lambda log: log.last_number())
    assert len(both(lambda log: log.page(0, last + 1))) == last
    for uri in ("", "j/01", "j/01.0", "j/01.511", "j/01.512", "j/02.3.520"):
        assert both(lambda log, uri=uri: log.history(uri)) and both(lambda log, uri=uri: log.first_number([uri]))
    for _ in range(40):
        after, end = sorted(chance.sample(range(last), 2))
        both(lambda log, after=after: log.page(after, 50))
        both(lambda log, span=(after, end): log.of_agent(*span, ["Done"], ["j/02"], 700))
