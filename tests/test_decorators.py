import functools
from datetime import UTC, datetime, timedelta

import pytest
from flask import Flask

from flask_jobs import Cron, InvalidValue, current_run
from flask_jobs.testing import JobTester


@pytest.fixture
def app(jobs):
    jobs.init_app(app := Flask("shop"))
    return app


@pytest.fixture
def tester(job_tester):
    job_tester.now = datetime(2030, 1, 7, 12, 0, 30, tzinfo=UTC)  # A Monday.
    return job_tester


def nothing(): ...


class EveryNoon:
    def next_after(self, moment):
        noon = moment.replace(hour=12, minute=0, second=0, microsecond=0)
        return noon if noon > moment else noon + timedelta(days=1)


@pytest.mark.parametrize(
    ("declare", "slots"),
    [
        (lambda jobs: jobs.minutely, ["01-07 12:01:00", "01-07 12:02:00"]),
        (lambda jobs: jobs.hourly, ["01-07 13:00:00", "01-07 14:00:00"]),
        (lambda jobs: jobs.hourly(minute=15), ["01-07 12:15:00", "01-07 13:15:00"]),
        (lambda jobs: jobs.daily, ["01-08 00:00:00", "01-09 00:00:00"]),
        (lambda jobs: jobs.daily("2:30 PM"), ["01-07 14:30:00", "01-08 14:30:00"]),
        (lambda jobs: jobs.daily(timezone="asia/tokyo"), ["01-07 15:00:00", "01-08 15:00:00"]),
        (lambda jobs: jobs.weekly, ["01-14 00:00:00", "01-21 00:00:00"]),
        (lambda jobs: jobs.weekly(on="Friday", at="09:00"), ["01-11 09:00:00", "01-18 09:00:00"]),
        (lambda jobs: jobs.monthly, ["02-01 00:00:00", "03-01 00:00:00"]),
        (lambda jobs: jobs.monthly(day="last"), ["01-31 00:00:00", "02-28 00:00:00"]),
        (lambda jobs: jobs.every("90s"), ["01-07 12:00:30", "01-07 12:02:00"]),
        (lambda jobs: jobs.every("1h", delay="10m"), ["01-07 12:10:30", "01-07 13:10:30"]),
        (lambda jobs: jobs.every("6h", starting_at="02:00"), ["01-08 02:00:00", "01-08 08:00:00"]),
        (lambda jobs: jobs.cron("*/20  * * * * *"), ["01-07 12:00:40", "01-07 12:01:00"]),
        (lambda jobs: jobs.cron("@Daily"), ["01-08 00:00:00", "01-09 00:00:00"]),
        (
            lambda jobs: jobs.schedule(Cron("0 8 * * *", timezone="America/New_York")),
            ["01-07 13:00:00", "01-08 13:00:00"],
        ),
        (lambda jobs: jobs.schedule(EveryNoon()), ["01-08 12:00:00", "01-09 12:00:00"]),
    ],
)
def test_each_decorator_runs_its_job_at_its_slots(jobs, tester, declare, slots):
    declare(jobs)(nothing)
    last = datetime.fromisoformat(f"2030-{slots[-1]}Z")
    finished = tester.advance(last - tester.now)
    assert [f"{run.scheduled_for:%m-%d %H:%M:%S}" for run in finished] == slots


def test_the_apps_time_zone_is_the_default_and_dst_costs_no_run(jobs, app):
    app.config["JOBS_TIMEZONE"] = "America/Los_Angeles"
    jobs.daily(nothing, at="02:30")
    tester = JobTester(app, now=datetime(2022, 3, 12, tzinfo=UTC))
    slots = [f"{run.scheduled_for:%d %H:%M}" for run in tester.advance("3d")]
    assert slots == ["12 10:30", "13 10:00", "14 09:30"]


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda jobs: jobs.cron("61 * * * *"), "61"),
        (lambda jobs: jobs.cron("0 0 12 * * ? 2030"), "2030"),
        (lambda jobs: jobs.every("often"), "'often'"),
        (lambda jobs: jobs.every(0), "'90s'"),
        (lambda jobs: jobs.every(None), "every"),
        (lambda jobs: jobs.daily(at="25:00"), "25:00"),
        (lambda jobs: jobs.daily(timezone="Mars/Olympus"), "Mars/Olympus"),
        (lambda jobs: jobs.hourly(catch_up="some"), "'once', 'all', 'skip'"),
        (lambda jobs: jobs.hourly(args="42"), "not a list"),
        (lambda jobs: jobs.hourly(args=[1]), r"nothing\(\) cannot be called so"),
        (lambda jobs: jobs.job(retries=3), "no such option"),
        (lambda jobs: jobs.job(overlap="skip"), "no such option"),
        (lambda jobs: jobs.job(rate="fast"), "10/m"),
        (lambda jobs: jobs.job(name="x" * 201), "limit of 200"),
        (lambda jobs: jobs.job(name="@mail"), "@"),
        (lambda jobs: jobs.schedule("0 8 * * *"), "next_after"),
        (lambda jobs: jobs.consumer("mail"), "cannot be called so"),
    ],
)
def test_a_bad_value_fails_at_the_decorator(jobs, declare, words):
    with pytest.raises(ValueError, match=words):
        declare(jobs)(nothing)


@pytest.mark.parametrize("decorator", ["every", "cron", "on", "consumer", "schedule"])
def test_a_decorator_that_needs_an_argument_fails_when_used_bare(jobs, decorator):
    with pytest.raises(InvalidValue, match="nothing"):
        getattr(jobs, decorator)(nothing)


def test_functions_coroutines_methods_and_classes_are_all_jobs(jobs, tester):
    instances = []

    class Mailer:
        def send(self, to):
            return f"method {to}"

    @jobs.job
    def plain(to):
        """Its docstring."""
        return f"def {to}"

    @jobs.job
    async def coroutine(to):
        return f"async {to} {current_run.attempt}"

    @jobs.job(attempts=2, retry_in=0)
    class Task:
        def do_work(self, to):
            instances.append(self)
            if current_run and current_run.attempt == 1:
                raise OSError
            return f"class {to}"

    for job in (plain, coroutine, jobs.job(Mailer().send), Task):
        job.enqueue("ann")

    results = [run.result for run in tester.drain()]
    assert results == ["def ann", "async ann 1", "method ann", "class ann"]
    assert instances[0] is not instances[1]
    assert (plain("bob"), Task(to="bob")) == ("def bob", "class bob")
    assert (plain.__name__, plain.__doc__) == ("plain", "Its docstring.")


def test_what_could_never_run_is_refused(jobs):
    def generator():
        yield

    class Mailer:
        def send(self): ...

    for target, words in [(generator, "generator"), (Mailer.send, "bound"), (Mailer, "do_work")]:
        with pytest.raises(TypeError, match=words):
            jobs.job(target)
    with pytest.raises(InvalidValue, match="no name of its own"):
        jobs.job(functools.partial(print, 1))


def test_decorators_stack(jobs, tester):
    @jobs.job(name="report", queue="slow")
    @jobs.daily(at="18:00", args=["evening"])
    @jobs.daily(at="13:00", kwargs={"which": "noon"})
    def build(which):
        return which

    found = [(run.job, run.queue, run.schedule, run.result) for run in tester.advance("1d")]
    assert found == [
        ("report", "slow", "report", "noon"),
        ("report", "slow", "report-2", "evening"),
    ]


def test_a_clash_of_names_shows_both_places(jobs):
    def first(): ...
    def second(): ...

    jobs.job(first, name="sync")
    with pytest.raises(InvalidValue) as error:
        jobs.job(second, aliases=["sync"])
    for function in (first, second):
        assert f"{__file__}:{function.__code__.co_firstlineno}" in str(error.value)


def test_closures_made_in_a_loop_clash_and_do_not_replace_one_another(jobs):
    def make(number):
        def sync():
            return number

        return sync

    jobs.job(make(1))
    with pytest.raises(InvalidValue, match="two jobs are called 'sync'"):
        jobs.job(make(2))


def test_a_job_cannot_take_the_name_of_anothers_second_schedule(jobs):
    jobs.daily(jobs.hourly(nothing))
    with pytest.raises(InvalidValue, match="nothing-2"):
        jobs.hourly(lambda: None, name="nothing-2")
