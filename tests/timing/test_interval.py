"""The fixed grid of an interval, and where it starts."""

from datetime import time, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flask_jobs.timing import Interval, first_slot, parse_duration
from tests.timing.clock_changes import quick, utc

TOKYO = ZoneInfo("Asia/Tokyo")
NOON_IN_TOKYO = utc("2024-01-01 03:00")
DECADE = timedelta(days=3650)


@quick
@given(
    st.timedeltas(timedelta.resolution, DECADE) | st.integers(1, 30).map(timedelta),
    st.timedeltas(-DECADE, DECADE),
)
def test_the_next_slot_is_the_nearest_on_the_grid_on_either_side_of_the_anchor(every, shift):
    now = NOON_IN_TOKYO + shift
    slot = Interval(every, NOON_IN_TOKYO, TOKYO).next_after(now)
    assert now < slot <= now + every
    assert (slot - NOON_IN_TOKYO) % every == timedelta(0)


@pytest.mark.parametrize(
    ("delay", "starting_at", "expected"),
    [
        (None, None, "2024-01-01 03:00"),
        (timedelta(minutes=5), None, "2024-01-01 03:05"),
        (None, time(12), "2024-01-01 03:00"),
        (None, time(13), "2024-01-01 04:00"),
        (None, time(11), "2024-01-02 02:00"),
        (timedelta(hours=2), time(13), "2024-01-02 04:00"),
    ],
)
def test_the_first_slot_follows_the_delay_and_then_the_time_of_day(delay, starting_at, expected):
    slot = first_slot(NOON_IN_TOKYO, delay=delay, starting_at=starting_at, timezone=TOKYO)
    assert slot == utc(expected)


@pytest.mark.parametrize(
    ("every", "time_of_day", "words"),
    [
        ("250ms", None, "Every 250 milliseconds"),
        ("90s", None, "Every 90 seconds"),
        ("1h", time(2, 30), "Every hour"),
        ("5h 1m 30s", None, "Every 5h 1m 30s"),
        ("24h", None, "Every day at 12:00"),
        ("2d", time(2, 30), "Every 2 days at 02:30"),
        ("14d", None, "Every 2 weeks on Monday at 12:00"),
    ],
)
def test_an_interval_is_described_in_plain_words(every, time_of_day, words):
    assert Interval(parse_duration(every), NOON_IN_TOKYO, TOKYO, time_of_day).describe() == words
