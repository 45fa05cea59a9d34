"""Triggers across clock changes, against a model that just watches the clock."""

from datetime import UTC, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flask_jobs.timing import Cron, Interval, daily, first_slot, upcoming
from tests.timing.clock_changes import CLOCK_CHANGES, quick, utc

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
NUDGES = (timedelta(0), -timedelta.resolution)
LOS_ANGELES = ZoneInfo("America/Los_Angeles")

each_change = pytest.mark.parametrize(("zone", "change"), CLOCK_CHANGES, ids=str)


def wall(instant, zone):
    return instant.astimezone(zone).replace(tzinfo=None)


def watch(zone, start, end):
    """Each quarter of an hour after `start`, with what the clock shows then."""
    steps = range(1, (end - start) // (15 * MINUTE) + 1)
    return [(start + n * 15 * MINUTE, wall(start + n * 15 * MINUTE, zone)) for n in steps]


def first_sightings(readings, at):
    """For each date, the first instant at which the clock shows `at` or later."""
    sightings = []
    target = readings[0][1].replace(hour=at.hour, minute=at.minute)
    if target < readings[0][1]:
        target += DAY
    for instant, shown in readings:
        if shown >= target:
            sightings.append(instant)
            target += DAY
    return sightings


def assert_same_slots(trigger, slots, asked_at):
    for instant in asked_at:
        assert trigger.next_after(instant) == next(slot for slot in slots if slot > instant)


def around(change):
    return [change + n * 10 * MINUTE + nudge for n in range(-14, 15) for nudge in NUDGES]


@each_change
def test_the_clock_really_changes_there(zone, change):
    assert wall(change, zone) - wall(change - MINUTE, zone) != MINUTE


@each_change
def test_a_fixed_time_fires_once_a_day_when_the_clock_first_reaches_it(zone, change):
    start = change - 2 * DAY
    readings = watch(zone, start, change + 2 * DAY)
    for quarters in range(-5, 6):
        at = (wall(change - MINUTE, zone) + MINUTE + quarters * 15 * MINUTE).time()
        slots = first_sightings(readings, at)
        for trigger in (
            Cron(daily(at), zone),
            Cron(f"0 {daily(at)}", zone),
            Interval(DAY, slots[0], zone),
        ):
            assert upcoming(trigger, start, len(slots)) == slots
            assert_same_slots(trigger, slots, around(change))


@each_change
def test_a_wildcard_expression_fires_whenever_the_clock_shows_a_match(zone, change):
    readings = watch(zone, change - 3 * HOUR, change + 2 * DAY)
    hour = wall(change, zone).hour
    for expression, minutes, hours in [
        ("*/15 * * * *", (0, 15, 30, 45), range(24)),
        ("0 30 * * * *", (30,), range(24)),
        ("0 */2 * * *", (0,), range(0, 24, 2)),
        (f"*/30 {hour} * * *", (0, 30), (hour,)),
        (f"*/30 {(hour - 1) % 24} * * *", (0, 30), ((hour - 1) % 24,)),
    ]:
        slots = [at for at, shown in readings if shown.minute in minutes and shown.hour in hours]
        assert_same_slots(Cron(expression, zone), slots, around(change))


@pytest.mark.parametrize(
    ("expression", "shown"),
    [
        ("0 0 * * *", ["12 00:00:00", "13 00:00:00", "14 00:00:00", "15 00:00:00"]),
        ("30 2 * * *", ["12 02:30:00", "13 03:00:00", "14 02:30:00", "15 02:30:00"]),
        ("15 30 2 * * *", ["12 02:30:15", "13 03:00:00", "14 02:30:15", "15 02:30:15"]),
    ],
)
def test_a_time_that_spring_removes_fires_at_the_end_of_the_gap(expression, shown):
    slots = upcoming(Cron(expression, LOS_ANGELES), utc("2022-03-12 07:00"), 4)
    assert [f"{slot.astimezone(LOS_ANGELES):%d %H:%M:%S}" for slot in slots] == shown


@pytest.mark.parametrize(
    ("zone", "now", "at", "slots"),
    [
        (LOS_ANGELES, "2022-03-13 08:00", time(2, 30), ["13 03:00", "15 02:30", "17 02:30"]),
        (ZoneInfo("America/Nuuk"), "2024-03-30 12:00", time(23, 30), ["31 00:00", "01 23:30"]),
    ],
)
def test_an_interval_that_starts_in_a_gap_goes_back_to_its_time_of_day(zone, now, at, slots):
    anchor = first_slot(utc(now), delay=None, starting_at=at, timezone=zone)
    found = upcoming(Interval(2 * DAY, anchor, zone, at), utc(now), len(slots))
    assert found[0] == anchor
    assert [f"{slot.astimezone(zone):%d %H:%M}" for slot in found] == slots


def test_an_interval_that_starts_in_a_repeated_hour_has_its_anchor_as_a_slot():
    anchor = utc("2022-11-06 09:30")
    slots = upcoming(Interval(DAY, anchor, LOS_ANGELES), anchor - 2 * HOUR, 2)
    assert slots == [anchor, anchor + DAY]


def test_an_interval_of_hours_is_elapsed_time():
    anchor = utc("2022-03-13 08:00")
    assert Interval(6 * HOUR, anchor, LOS_ANGELES).next_after(anchor) == anchor + 6 * HOUR


def test_a_date_that_a_zone_left_out_does_not_stop_a_daily_trigger():
    samoa, start = ZoneInfo("Pacific/Apia"), utc("2011-12-29 19:00")
    expected = [utc("2011-12-30 10:00"), utc("2011-12-30 19:00"), utc("2011-12-31 19:00")]
    assert upcoming(Cron("0 9 * * *", samoa), start, 3) == expected
    assert upcoming(Interval(DAY, start, samoa), start, 3) == expected


@quick
@given(
    st.sampled_from(CLOCK_CHANGES),
    st.timedeltas(-3 * HOUR, 3 * HOUR),
    st.sampled_from(["* * * * * *", "*/20 0-59 0-23 * * *", "15 30 0-3 * * *", "*/7 2 * * 0"])
    | st.sampled_from([90 * MINUTE, DAY, 7 * DAY]),
)
def test_the_next_slot_is_strictly_later_in_utc_and_stays_next_until_it_comes(place, shift, rule):
    zone, change = place
    trigger = Cron(rule, zone) if isinstance(rule, str) else Interval(rule, change, zone)
    now = change + shift
    slot = trigger.next_after(now.astimezone(zone))
    assert slot.tzinfo is UTC
    assert slot > now
    assert trigger.next_after(slot - timedelta.resolution) == slot
