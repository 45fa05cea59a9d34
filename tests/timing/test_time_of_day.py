"""Times of day, as people type them."""

from datetime import UTC, time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flask_jobs.timing import parse_time_of_day
from tests.timing.clock_changes import quick


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        (time(2, 30), ["02:30", "2:30", " 2:30 am\n", time(2, 30)]),
        (time(14, 30), ["14:30", "2:30 PM", "2:30pm", "2:30 p.m.", "2:30\u202fPM"]),
        (time(0), ["00:00", "12 AM", "12:00 am"]),
        (time(12), ["12:00", "12pm"]),
        (time(2, 30, 15), ["02:30:15"]),
    ],
)
def test_every_spelling_of_a_time_of_day_means_the_same(expected, spellings):
    assert {parse_time_of_day(each) for each in spellings} == {expected}


@pytest.mark.parametrize(
    "value",
    ["", "5", "230", "2:3", "24:00", "2:60", "13:00 PM", "0:30 AM", 5, None, time(2, tzinfo=UTC)],
)
def test_a_bad_time_of_day_is_named_beside_a_good_one(value):
    with pytest.raises(ValueError, match=r'is not a time of day.*"02:30"') as refusal:
        parse_time_of_day(value)
    assert str(refusal.value).startswith(repr(value))


@quick
@given(st.times().map(lambda at: at.replace(microsecond=0)))
def test_any_time_reads_back_from_either_clock(at):
    assert parse_time_of_day(at.isoformat()) == at
    assert parse_time_of_day(f"{at:%I:%M:%S} {'AM' if at.hour < 12 else 'PM'}") == at
