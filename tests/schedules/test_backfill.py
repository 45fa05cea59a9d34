"""`jobs.schedules.backfill`, and the `key` and `meta` of a schedule."""

from datetime import UTC, datetime, timedelta

import pytest

from flask_jobs import InvalidValue, current_run
from flask_jobs.model.runs import Ending
from flask_jobs.store import schedules
from tests.support import driver

DAY = timedelta(days=1)


def nothing(): ...


def day(number, hour=0):
    return datetime(2030, 1, number, hour, tzinfo=UTC)


@pytest.mark.sqlite_only
def test_each_slot_gets_one_more_run_and_the_schedule_is_left_alone(jobs, shop, drain, clock):
    seen = []

    @jobs.daily(at="06:00", timezone="Europe/Berlin", keep_last=1, key=42, meta={"tenant": 42})
    def report():
        run = current_run
        seen.append((run.previous_slot, run.scheduled_for, run.key, run.meta))

    next_at = jobs.schedules.get(report).next_at
    assert len(jobs.schedules.preview_backfill(report, "2030-01-02", "2030-01-07")) == 5
    runs = jobs.schedules.backfill(report, day(2, 5), day(7, 5))
    drain()
    assert seen == [(day(n - 1, 5), day(n, 5), "42", {"tenant": 42}) for n in range(2, 7)]
    assert [run.refresh().record.kept_until for run in runs] == [
        (clock.now + 7 * DAY).timestamp()
    ] * 5
    assert jobs.schedules.get(report).next_at == next_at
    assert shop.extensions["jobs"].database.read(schedules.last_successes, 9) == {}


def test_they_go_one_at_a_time_and_give_way_to_live_slots(jobs, shop, claim, clock):
    client = shop.extensions["jobs"]

    def fire():
        clock.now += DAY
        return driver.fire_slots(client).new[0].stage

    def next_slot(ended):
        driver.end(client, [ended], Ending.FAILED)
        [claimed] = claim(9)
        return claimed

    jobs.daily(nothing)
    jobs.schedules.backfill("nothing", day(1), day(4))
    order = claim(9)
    assert [fire(), fire(), claim(9)] == ["ready", "ready", []]
    for _ in range(4):
        order.append(next_slot(order[-1]))
    assert [run.slot for run in order] == [day(n).timestamp() for n in (1, 8, 9, 2, 3)]


def test_with_overlap_allowed_they_go_together(jobs, claim, clock):
    jobs.every("1d", overlap="allow")(nothing)
    jobs.schedules.backfill("nothing", day(1), day(4))
    assert [run.slot for run in claim(9)] == [day(n, 12).timestamp() for n in (1, 2, 3)]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("name", "start", "end", "words"),
    [
        ("often", "1970-01-01", "2030-01-01", "over the limit of 10,000 slots"),
        ("often", "2030-01-07 11:59", "2030-01-08", "yet to come"),
        ("often", "2030-01-02", "2030-01-01", "before the start"),
        ("often", "last week", "2030-01-01", "start"),
        ("listener", "2030-01-01", "2030-01-02", "has no slots"),
    ],
)
def test_a_mistake_makes_no_run(jobs, clock, name, start, end, words):
    jobs.cron("* * * * * *", name="often")(nothing)
    jobs.on("paid", name="listener")(nothing)
    with pytest.raises(InvalidValue, match=words):
        jobs.schedules.backfill(name, start, end)
    assert jobs.runs.count() == 0


@pytest.mark.sqlite_only
def test_run_now_brings_forward_the_retry_of_a_slot(jobs, drain, clock):
    slots = []

    @jobs.daily(retry_in="6h")
    def report():
        slots.append(current_run.scheduled_for)
        if len(slots) == 1:
            raise ConnectionError

    drain()
    clock.now = day(8)
    drain()
    run = jobs.schedules.run_now(report)
    drain()
    assert (slots, jobs.runs.list(), run.refresh().state) == ([day(8)] * 2, [run], "succeeded")


def test_the_runs_of_an_event_get_the_meta_of_their_schedule_too(jobs, shop):
    jobs.before_enqueue(lambda job, meta: meta.update(request=1))
    jobs.schedules.save("theirs", job=jobs.job(nothing), on="paid", key="acme", meta={"tenant": 42})
    [run] = jobs.emit("paid")
    assert (run.key, run.meta) == ("acme", {"tenant": 42, "request": 1})


@pytest.mark.sqlite_only
@pytest.mark.parametrize("ordered", [False, True])
def test_one_that_has_begun_ends_before_a_live_slot_begins(jobs, drain, clock, ordered):
    ended = []

    @jobs.daily(ordered=ordered)
    def report():
        current_run.wait("long", "13h")
        ended.append(current_run.scheduled_for.day)

    jobs.schedules.backfill(report, day(1), day(3))
    for hours in (0, 12, 1, 13, 13):
        clock.now += timedelta(hours=hours)
        drain()
    assert ended == [1, 8, 2]


@pytest.mark.sqlite_only
def test_no_slot_is_skipped_while_a_backfill_uses_up_the_rate(jobs, drain, clock):
    jobs.hourly(nothing, rate="1/3h")
    jobs.schedules.backfill("nothing", day(1), day(2))
    for _ in range(4):
        drain()
        clock.now += timedelta(hours=1)
    assert jobs.runs.count(state="skipped") == 0
