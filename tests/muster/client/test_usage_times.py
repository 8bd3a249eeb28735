"""What `muster usage --since` takes."""

from datetime import UTC, datetime

import pytest

from muster import Refused
from muster.client.usage import past_time

WEDNESDAY = datetime(2027, 1, 20, 12, 0)


@pytest.mark.parametrize(
    "text, expected",
    [
        *((text, datetime(2027, 1, 13, 12)) for text in ("7d", "1w", "7 days ago", "now-7days", "-7d")),
        *((text, datetime(2027, 1, 19)) for text in ("yesterday", " Tuesday", "2027-01-19", "2027/01/19", "20270119")),
        *((text, datetime(2027, 1, 20)) for text in ("today", "midnight", "wednesday", "12h")),
        *((text, datetime(2027, 1, 19, 14, 30)) for text in ("14:30", "yesterday 14:30", "2027-01-19 14:30")),
        ("9:15", datetime(2027, 1, 20, 9, 15)),
        ("2027-01", datetime(2027, 1, 1)),
        ("2027-01-02T03:04:05Z", datetime(2027, 1, 2, 3, 4, 5, tzinfo=UTC)),
        ("1700000000.5", datetime.fromtimestamp(1700000000.5)),
        ("now", WEDNESDAY),
    ],
)
def test_times_as_people_type_them(text, expected):
    assert past_time(text, WEDNESDAY) == expected.timestamp()


@pytest.mark.parametrize("text", ["", "7", "soon", "25:00", "2027-13-01", "01/02/2027", "nan", "2028-01-01", "+2h"])
def test_what_is_unclear_or_yet_to_come_is_refused(text):
    with pytest.raises(Refused, match="write a date"):
        past_time(text, WEDNESDAY)
