"""Durations and sizes as people type them."""

import click
import pytest

from muster import units
from muster.cli.option_types import Duration, Size, TimeLimit
from muster.submission.settings import as_text


@pytest.mark.parametrize(
    ("seconds", "texts"),
    [
        (5400, ["5400", "90m", "1h30m", "1h 30m", "1H30M", "1.5h", " 90 min ", "1 hour 30 minutes", "1:30:00"]),
        (216_000, ["2d12h", "2.5 days", "2-12:00:00", "2-12:00", "60:00:00"]),
        (0.5, [".5", "0.5s"]),
        (None, ["", "1:30", "1h30", "1,5h", "-5", "5 ms", "1 month", "h", "nan", "1:99:00", "\u0665m"]),
    ],
)
def test_durations(seconds, texts):
    assert [units.seconds(text) for text in texts] == [seconds] * len(texts)


@pytest.mark.parametrize(
    ("megabytes", "texts"),
    [
        (1536, ["1536", "1536M", "1536 MB", "1.5G", "1.5gb", " 1.5 GiB", "1572864k"]),
        (1, ["1k", "100B"]),
        (None, ["", "G", "1.5", "1,5G", "-1G", "4X", "4G4"]),
    ],
)
def test_sizes(megabytes, texts):
    assert [units.megabytes(text) for text in texts] == [megabytes] * len(texts)


def test_options_and_modify_read_the_same_forms():
    assert [TimeLimit().convert(text, None, None) for text in ("0", "2m", "inf")] == [0, 120, float("inf")]
    assert (Size().convert("2k", None, None), Size(megabytes=True).convert("2g", None, None)) == (2048, 2048)
    assert [as_text("memory", "4G"), as_text("WallTime", "2 hours")] == ["4096", "7200"]
    for kind, text in ((Duration(), "0"), (TimeLimit(), "-1"), (TimeLimit(), "nan"), (Size(), "0")):
        with pytest.raises(click.BadParameter, match="write"):
            kind.convert(text, None, None)
