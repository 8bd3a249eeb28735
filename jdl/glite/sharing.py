"""What a job asks of the things that jobs share: links, and unique resources."""

from jdl.classad.evaluator import ClassAd
from jdl.classad.values import Value
from jdl.description import Bandwidth, Count
from jdl.errors import quoted
from jdl.glite import converters as to

_count = to.number(Count)
_megabits = to.number(Bandwidth, "Mbit/s")


def bandwidth(value: Value) -> float | None:
    return None if value in to.NOTHING else _megabits(value)


def reservation(value: Value) -> str:
    return "" if value in to.NOTHING else to.word(value).strip()


def unique_resources(value: Value) -> dict[str, int]:
    """From a name, a `name:count`, a list of those, or a record of counts. A repeated name adds up."""
    wanted: list[tuple[str, Value]] = []
    for item in () if value in to.NOTHING else to.items(value):
        if isinstance(item, ClassAd):
            wanted += [(name, item.evaluate(name)) for name in item]
            continue
        for entry in to.names(item):
            name, colon, count = entry.rpartition(":")
            wanted.append((name.strip(), count) if colon else (entry.strip(), 1))
    counts: dict[str, int] = {}
    for name, amount in wanted:
        if not name:
            raise to.Unfit('has a count with no name; write "name:2"')
        try:
            counts[name] = int(_count(counts.get(name, 0) + _count(amount)))
        except to.Unfit as unfit:
            raise to.Unfit(f"has a count for {quoted(name)} that {unfit}") from None
    return counts
