"""The app's own decorators, above and beneath ours, and declarations that meet."""

import functools
from enum import Enum

import pytest
from flask import Flask
from flask_login import LoginManager, login_required

from flask_jobs import InvalidArguments, InvalidValue
from flask_jobs.monitoring.health import read_status

pytestmark = pytest.mark.sqlite_only


def with_session(function):
    @functools.wraps(function)
    def wrapper(*args, dry_run=False, **kwargs):
        return dry_run or function(*args, session="db", **kwargs)

    return wrapper


def session_first(function):
    @functools.wraps(function)
    def wrapper(order_id):
        return function("db", order_id)

    return wrapper


def without_wraps(function):
    return lambda *args: function(*args)


def test_a_decorator_beneath_ours_may_supply_and_take_arguments(jobs, drain):
    @jobs.job
    @with_session
    def archive(order_id, session):
        return [order_id, session]

    @jobs.job
    @session_first
    def refund(session, order_id):
        return [order_id, session]

    @jobs.on("sold")
    @jobs.hourly
    @with_session
    def sweep(session):
        return session

    runs = [archive.enqueue(7), refund.enqueue(7), archive.enqueue(7, dry_run=True)]
    runs += [jobs.schedules.run_now("sweep"), *jobs.emit("sold", unwanted=1)]
    drain()

    assert [run.refresh().result for run in runs] == [[7, "db"], [7, "db"], True, "db", "db"]
    for job, call in [(archive, {"order": 7}), (refund, {})]:
        with pytest.raises(InvalidArguments):
            job.enqueue(**call)


@pytest.mark.parametrize("above", [with_session, without_wraps, functools.cache, functools.partial])
def test_a_decorator_above_a_job_is_reported(jobs, shop, caplog, above):
    @above
    @jobs.hourly
    def sweep(): ...

    problems = read_status(shop.extensions["jobs"]).problems
    [problem] = [problem for problem in problems if problem.fault == "skipped_decorator"]
    assert "on sweep (" in problem.text
    assert problem.text in caplog.text


def test_decorators_that_only_use_a_job_are_not_reported(jobs, shop):
    @shop.cli.command()
    @shop.get("/")
    @jobs.daily
    @jobs.hourly
    def sweep():
        return sweep

    def plain():
        return job

    job = jobs.job(with_session(plain))
    assert shop.extensions["jobs"].catalog.skipped_decorators == []


@pytest.mark.parametrize("above", [login_required, without_wraps])
def test_a_guard_with_a_decorator_above_it_lets_nobody_in(jobs, shop, above):
    def set_up(app):
        LoginManager(app).user_loader(lambda user_id: None)
        app.register_blueprint(jobs.blueprint)

        @above
        @jobs.admin_guard
        def _():
            return True

        def _(): ...

    set_up(shop)
    response = shop.test_client().get("/admin/jobs/api/runs")
    assert (response.status_code, "above @jobs.admin_guard" in response.text) == (403, True)


def test_a_second_guard_does_not_take_the_first_ones_place(jobs, shop):
    shop.register_blueprint(jobs.blueprint)
    jobs.admin_guard(lambda: False)
    jobs.admin_guard(lambda: True)
    assert shop.test_client().get("/admin/jobs/").status_code == 403


def test_a_helper_that_is_called_before_and_after_init_app_keeps_both_schedules(jobs):
    def sync(): ...

    def add(at):
        jobs.daily(sync, at=at)

    def create_app(first):
        app = Flask("shop")
        app.testing = True
        add(first)
        jobs.init_app(app)
        add("12:00")

        @jobs.around_run
        def wrapper():
            yield

        return app

    for first, cron in [("01:00", "0 1 * * *"), ("02:00", "0 2 * * *")]:
        with (app := create_app(first)).app_context():
            assert {s.cron for s in jobs.schedules.list()} == {cron, "0 12 * * *"}
        assert len(list(app.extensions["jobs"].registry.wrappers)) == 1
        app.extensions["jobs"].database.close()


def test_one_decorator_cannot_overrule_anothers_job_option(jobs):
    def sync(region): ...

    jobs.daily(sync, args=["asia"], concurrency=1, schedule_name="asia")
    with pytest.raises(InvalidValue, match="concurrency: it holds for all runs of sync"):
        jobs.daily(sync, args=["europe"], concurrency=2)
    with pytest.raises(InvalidValue, match="sync has two called 'asia'"):
        jobs.daily(sync, args=["europe"], schedule_name="asia")


def test_what_a_wrapper_makes_uncertain_is_not_guessed(jobs, drain):
    class Colour(Enum):
        RED = "red"

    def in_front(function):
        return functools.wraps(function)(lambda *args, **kwargs: function("db", *args, **kwargs))

    @jobs.job
    @in_front
    def paint(session, colour: Colour, note):
        yield

    with pytest.raises(InvalidArguments, match="pass that one by name"):
        paint.enqueue("red", "red")
    run = paint.enqueue(colour=Colour.RED, note="")
    drain()
    assert "is a generator" in run.refresh().error
