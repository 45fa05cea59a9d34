"""A schedule's `start`, `end`, `queue` and `priority`. It is noon on 7 January 2030."""

from datetime import UTC, date, datetime, timedelta

import pytest

from flask_jobs import InvalidValue

pytestmark = pytest.mark.sqlite_only


def slots(jobs):
    return [f"{run.scheduled_for:%d %H:%M}" for run in jobs.runs.list()][::-1]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"cron": "0 0 * * *", "start": "2030-01-09", "end": date(2030, 1, 10)},
            ["09 00:00", "10 00:00"],
        ),
        (
            {"every": "1d", "start": "2030-01-09 9:30", "end": "2030-01-10"},
            ["09 09:30", "10 09:30"],
        ),
        (
            {
                "every": "1d",
                "starting_at": "02:00",
                "start": "2030-01-11",
                "timezone": "Asia/Tokyo",
            },
            ["10 17:00", "11 17:00"],
        ),
        ({"every": "1d", "end": datetime(2030, 1, 8, 12, tzinfo=UTC)}, ["07 12:00", "08 12:00"]),
        ({"every": "1d", "end": "2029-12-31T00:00Z"}, []),
    ],
)
def test_slots_lie_between_start_and_end(jobs, clock, drain, fields, expected):
    schedule = jobs.schedules.save("sale", job=jobs.job(lambda: None, name="sale"), **fields)
    assert [f"{slot:%d %H:%M}" for slot in schedule.upcoming()][:2] == expected
    for _ in range(10):
        drain()
        clock.now += timedelta(hours=12)
    assert slots(jobs) == expected


def test_downtime_across_the_end_makes_up_only_earlier_slots(jobs, clock, drain):
    jobs.daily(lambda: None, name="sale", end="2030-01-09", catch_up="all")
    drain()
    clock.now += timedelta(days=9)
    drain()
    assert slots(jobs) == ["08 00:00", "09 00:00"]
    assert jobs.schedules.get("sale").describe() == "Every day at 00:00 (UTC), until 2030-01-09"
    assert jobs.schedules.save("sale", end=None).next_at == datetime(2030, 1, 17, tzinfo=UTC)
    with pytest.raises(InvalidValue, match="end: it is before the start"):
        jobs.schedules.save("sale", start="2030-02-02", end="2030-02-01")


def test_a_listener_hears_only_between_them(jobs, clock):
    jobs.on("sold", name="bonus", start="2030-01-08")(lambda: None)
    assert jobs.emit("sold") == []
    clock.now += timedelta(days=1)
    assert len(jobs.emit("sold")) == 1


def test_each_schedule_has_its_own_queue_and_priority(jobs, shop):
    @jobs.daily(queue="night", priority=0)
    @jobs.hourly(queue="day")
    @jobs.job(priority=5)
    def sync(): ...

    @jobs.daily(queue="slow")
    def report(): ...

    runs = [*map(jobs.schedules.run_now, ["sync", "sync-2"]), sync.enqueue(), report.enqueue()]
    expected = [("day", 5), ("night", 0), ("default", 5), ("slow", 0)]
    assert [(run.queue, run.priority) for run in runs] == expected


def test_an_interval_is_counted_from_its_start_whenever_that_is_given(jobs, clock, drain):
    def next_after_saving(**fields):
        return f"{jobs.schedules.save('s', **fields).next_at:%d %H:%M}"

    job = jobs.job(lambda: None, name="tick")
    assert next_after_saving(job=job, every="7d", start="2030-01-03 09:00") == "10 09:00"
    assert next_after_saving(every="5h") == "07 13:00"
    clock.now += timedelta(hours=1)
    drain()
    assert next_after_saving(start="2030-01-08 09:30") == "08 09:30"
