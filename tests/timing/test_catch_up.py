"""Which due slots get a run, and what it costs to find out."""

from bisect import bisect_right
from datetime import UTC, timedelta
from itertools import accumulate
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flask_jobs.timing import CatchUp, Cron, Interval, Plan, plan_slots, upcoming
from flask_jobs.timing.catch_up import DROPPED_CAP, Slot
from tests.timing.clock_changes import quick, utc

SECOND, MINUTE, HOUR = timedelta(seconds=1), timedelta(minutes=1), timedelta(hours=1)
DECADE = timedelta(days=3650)
BERLIN = ZoneInfo("Europe/Berlin")
DUE = utc("2024-10-26 23:00")
PREVIOUS = DUE - HOUR


class Custom:
    """A user's trigger, which counts how often it is asked."""

    def __init__(self, answer):
        self.answer = answer
        self.calls = 0

    def next_after(self, after):
        self.calls += 1
        return self.answer(after)


def listed(times):
    answers = [*times, None]
    return Custom(lambda after: answers[bisect_right(times, after)])


def plan(trigger, now, catch_up, limit=100):
    return plan_slots(
        trigger, due=DUE, now=now, previous=PREVIOUS, catch_up=catch_up, limit=limit, grace=MINUTE
    )


def naive_plan(trigger, now, catch_up, limit):
    times = [PREVIOUS, DUE]
    while times[-1] is not None and times[-1] <= now:
        times.append(trigger.next_after(times[-1]))
    due = [Slot(times[n], times[n - 1], times[n + 1]) for n in range(1, len(times) - 1)]
    on_time = [slot for slot in due if now - slot.at <= MINUTE]
    run = {"once": due[-1:], "all": due[-limit:], "skip": on_time[-1:]}[catch_up]
    dropped = due[: len(due) - len(run)]
    count = len(dropped) if isinstance(trigger, Interval) else min(len(dropped), DROPPED_CAP)
    return Plan(tuple(run), count, dropped[-1].at if dropped else None, times[-1])


@pytest.mark.parametrize("trigger", [Cron("@hourly"), Interval(HOUR, DUE, BERLIN)])
@pytest.mark.parametrize(
    ("catch_up", "limit", "late", "hours_run", "last_dropped"),
    [
        (CatchUp.ONCE, 100, 30 * MINUTE, [3], DUE + 2 * HOUR),
        (CatchUp.ALL, 100, 30 * MINUTE, [0, 1, 2, 3], None),
        (CatchUp.ALL, 2, 30 * MINUTE, [2, 3], DUE + HOUR),
        (CatchUp.SKIP, 100, MINUTE, [3], DUE + 2 * HOUR),
        (CatchUp.SKIP, 100, MINUTE + SECOND, [], DUE + 3 * HOUR),
    ],
)
def test_each_mode_after_four_missed_slots(trigger, catch_up, limit, late, hours_run, last_dropped):
    slots = tuple(Slot(*(DUE + n * HOUR for n in (run, run - 1, run + 1))) for run in hours_run)
    expected = Plan(slots, 4 - len(slots), last_dropped, DUE + 4 * HOUR)
    assert plan(trigger, DUE + 3 * HOUR + late, catch_up, limit) == expected


@quick
@given(
    st.sampled_from(
        [
            Cron("*/20 * * * *", BERLIN),
            Cron("30 2 * * *", BERLIN),
            Interval(7 * MINUTE, DUE, BERLIN),
            Interval(HOUR, DUE + 10 * MINUTE, BERLIN),
            Interval(24 * HOUR, DUE, BERLIN),
        ]
    ),
    st.timedeltas(timedelta(0), 72 * HOUR) | st.integers(0, 72).map(lambda n: n * HOUR),
    st.sampled_from(CatchUp),
    st.integers(1, 30),
)
def test_the_plan_is_what_visiting_every_slot_gives(trigger, late, catch_up, limit):
    now = DUE + late
    assert plan(trigger, now, catch_up, limit) == naive_plan(trigger, now, catch_up, limit)


@quick
@given(
    st.lists(
        st.tuples(st.sampled_from([timedelta.resolution, SECOND, HOUR]), st.integers(1, 60)),
        max_size=6,
    ),
    st.integers(-1, 200),
    st.sampled_from([timedelta(0), SECOND / 2, DECADE]),
    st.sampled_from(CatchUp),
    st.integers(1, 30),
)
def test_a_backlog_too_long_to_visit_gives_the_same_plan(bursts, position, late, catch_up, limit):
    gaps = [SECOND] * DROPPED_CAP + [gap for gap, count in bursts for _ in range(count)]
    times = list(accumulate(gaps, initial=DUE))
    trigger, now = listed(times), times[min(DROPPED_CAP + position, len(gaps))] + late
    assert plan(trigger, now, catch_up, limit) == naive_plan(trigger, now, catch_up, limit)


@pytest.mark.parametrize("catch_up", CatchUp)
@pytest.mark.parametrize(
    "answer", [Cron("* * * * * *", BERLIN).next_after, lambda after: after + SECOND]
)
def test_ten_years_of_seconds_take_a_bounded_number_of_questions(answer, catch_up):
    trigger, now = Custom(answer), DUE + DECADE
    result = plan(trigger, now, catch_up)
    assert len(result.slots) == (100 if catch_up is CatchUp.ALL else 1)
    assert result.slots[-1] == Slot(now, now - SECOND, now + SECOND)
    assert (result.dropped, result.next_at) == (DROPPED_CAP, now + SECOND)
    assert trigger.calls < 1500


def test_an_interval_counts_ten_years_of_dropped_slots_exactly():
    result = plan(Interval(SECOND, DUE, BERLIN), DUE + DECADE, CatchUp.ONCE)
    assert (result.dropped, result.last_dropped) == (315_360_000, DUE + DECADE - SECOND)


@pytest.mark.parametrize("catch_up", CatchUp)
def test_one_due_slot_costs_one_question(catch_up):
    trigger = Custom(lambda after: after + HOUR)
    expected = Plan((Slot(DUE, PREVIOUS, DUE + HOUR),), 0, None, DUE + HOUR)
    assert plan(trigger, DUE + SECOND, catch_up) == expected
    assert trigger.calls == 1


def test_nothing_runs_before_it_is_due():
    assert plan(Cron("@hourly"), DUE - SECOND, CatchUp.ALL) == Plan((), 0, None, DUE)


def test_a_trigger_whose_answers_depend_on_where_it_is_asked_still_gets_a_plan():
    now = DUE + DECADE

    def answer(after):
        if after.microsecond == 1 or after < now - HOUR:
            return (after + SECOND).replace(microsecond=1)
        return now + HOUR

    result = plan(Custom(answer), now, CatchUp.ONCE)
    assert (len(result.slots), result.next_at) == (1, now + HOUR)


@pytest.mark.parametrize(
    "trigger", [Cron("@yearly"), Interval(DECADE / 10, utc("9998-01-01 00:00"), BERLIN)]
)
def test_slots_end_with_the_calendar(trigger):
    slots = upcoming(trigger, utc("9997-06-01 00:00"), 5)
    assert slots == [utc("9998-01-01 00:00"), utc("9999-01-01 00:00")]


def test_a_users_trigger_may_answer_in_any_zone_and_may_end():
    slots = upcoming(listed([(DUE + HOUR).astimezone(BERLIN)]), DUE, 5)
    assert [(slot, slot.tzinfo) for slot in slots] == [(DUE + HOUR, UTC)]


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (lambda after: (after + HOUR).replace(tzinfo=None), "is naive"),
        (lambda after: after.date(), "is not a datetime"),
        (lambda after: False, "is not a datetime"),
        (lambda after: after, "is not later"),
        (lambda after: after - HOUR, "is not later"),
    ],
)
def test_a_wrong_answer_from_a_users_trigger_is_refused(answer, fault):
    message = rf"Custom\.next_after\(2024-10-26T23:00:00\+00:00\) returned .*{fault}"
    with pytest.raises(ValueError, match=message):
        plan(Custom(answer), DUE, CatchUp.ONCE)
    with pytest.raises(ValueError, match=message):
        upcoming(Custom(answer), DUE, 1)


@pytest.mark.parametrize("number", [-1, True, 1.5, "5", None])
def test_a_bad_count_is_refused(number):
    with pytest.raises(ValueError, match="is not a number of slots"):
        upcoming(Cron("@hourly"), DUE, number)
