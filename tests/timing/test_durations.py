"""Durations and rates, as people type them."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flask_jobs.timing import Rate, format_duration, parse_duration, parse_rate
from tests.timing.clock_changes import quick

CENTURY = timedelta(days=36_525)


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (0, [0, "0", "0s", "00:00:00", timedelta(0)]),
        (0.25, [0.25, "250ms", ".25s", "0:00:00.25", "250 Milliseconds"]),
        (90, [90, "90", "90s", " 90 S\r\n", "1m30s", "1.5 min", "90\N{NO-BREAK SPACE}secs"]),
        (600, ["00:10:00", "0 : 10 : 00", "10M"]),
        (5400, ["1h 30m", "1.5h", "1 hour, 30 minutes", "1 hr and 30 mins", "30m  1H"]),
        (93_600, ["1.02:00:00", "26:00:00", "1d 2h", timedelta(hours=26)]),
        (1_209_600, ["2w", "2 weeks", "14 days"]),
    ],
)
def test_every_spelling_of_a_duration_means_the_same(seconds, spellings):
    assert {parse_duration(each) for each in spellings} == {timedelta(seconds=seconds)}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("10:00", "hours and minutes, or minutes and seconds"),
        ("1 month", "vary in length"),
        ("2y", "vary in length"),
        ("5 fortnights", "'fortnights' is not a unit"),
        ("1h 1 hour", "twice"),
        *[(value, "negative") for value in (-1, -1e-9, "-5s", timedelta(seconds=-1))],
        *[(value, "100 years") for value in (1e300, 10**30, "9999999999999d", timedelta.max)],
        *[(value, "") for value in (True, None, b"5s", [5], float("nan"), float("inf"))],
        *[(value, "") for value in ("", "s", "nan", "1e3", "1,5h", "1h 30", "1 000s", "0:61:00")],
    ],
)
def test_a_bad_duration_is_named_beside_its_cause_and_a_good_one(value, cause):
    with pytest.raises(ValueError, match=rf'is not a duration.*{cause}.*"90s"') as refusal:
        parse_duration(value)
    assert str(refusal.value).startswith(repr(value))


@pytest.mark.parametrize("value", ["9" * 10**6, 10**5000], ids=["text", "number"])
def test_an_enormous_value_gets_a_short_refusal(value):
    with pytest.raises(ValueError, match="is not a duration: it is longer than") as refusal:
        parse_duration(value)
    assert len(str(refusal.value)) < 250


@pytest.mark.parametrize("text", ["0s", "250ms", "1m 30s", "1h 30m", "14d", "1d 1us"])
def test_a_duration_is_written_in_its_largest_units(text):
    assert format_duration(parse_duration(text)) == text


@quick
@given(st.timedeltas(timedelta(0), CENTURY))
def test_a_written_duration_reads_back_exactly(duration):
    assert parse_duration(format_duration(duration)) == duration


@pytest.mark.parametrize(
    ("text", "count", "seconds", "written"),
    [
        ("10/m", 10, 60, "10/m"),
        (" 10  PER Minute ", 10, 60, "10/m"),
        ("100 / hour", 100, 3600, "100/h"),
        ("5/10s", 5, 10, "5/10s"),
        ("3 per 1.5 hours", 3, 5400, "3/1h 30m"),
    ],
)
def test_a_rate_is_a_count_in_a_period(text, count, seconds, written):
    rate = parse_rate(text)
    assert rate == Rate(count, timedelta(seconds=seconds))
    assert str(rate) == written


@pytest.mark.parametrize(
    "value", [10, True, None, "10", "/m", "0/m", "-1/m", "1.5/m", "5/0s", "1/month", f"{10**12}/s"]
)
def test_a_bad_rate_is_named_beside_a_good_one(value):
    with pytest.raises(ValueError, match=r'is not a rate.*"10/m"') as refusal:
        parse_rate(value)
    assert str(refusal.value).startswith(repr(value))


@quick
@given(st.builds(Rate, st.integers(1, 10**9), st.timedeltas(timedelta.resolution, CENTURY)))
def test_a_written_rate_reads_back_exactly(rate):
    assert parse_rate(str(rate)) == rate
