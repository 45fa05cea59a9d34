"""The app's own decorators, above and beneath ours, and declarations that meet."""

import functools
from enum import Enum

import pytest
from flask import Flask
from flask_login import login_required

from flask_jobs import InvalidArguments, InvalidValue
from tests.support import driver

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

    problems = driver.status(shop).problems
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


GUARDS = {
    "in a module": "@above\n@jobs.admin_guard\ndef _(): return True",
    "in a factory": "def f():\n @above\n @jobs.admin_guard\n def _(): return True\n _ = 0\nf()",
    "between two": "@above\n@jobs.admin_guard\n@above\nasync def _():\n return True",
    "by a helper": "ours = lambda f: jobs.admin_guard(f)\n@above\n@ours\ndef _(): return True",
    "after a lambda": "@(lambda f:\n above(f))\n\n# Note\n@jobs.admin_guard\ndef _(): return True",
}


@pytest.mark.parametrize("source", GUARDS.values(), ids=GUARDS)
@pytest.mark.parametrize("above", [login_required, without_wraps])
def test_a_guard_with_a_decorator_above_it_lets_nobody_in(jobs, shop, caplog, above, source):
    exec(source, {"jobs": jobs, "above": above})
    assert_closed_because_of_a_wrapper(jobs, shop)
    assert "above @jobs.admin_guard on _ (" in caplog.text


@pytest.mark.parametrize("wrapper", [login_required, without_wraps])
def test_a_wrapper_around_a_call_of_admin_guard_lets_nobody_in(jobs, shop, wrapper):
    wrapper(
        jobs.admin_guard(lambda: True),
    )
    assert_closed_because_of_a_wrapper(jobs, shop)


def test_so_does_a_call_whose_source_cannot_be_read(jobs, shop):
    exec(
        "guard = wrapper(jobs.admin_guard(lambda: True))", {"jobs": jobs, "wrapper": without_wraps}
    )
    assert_closed_because_of_a_wrapper(jobs, shop)


def assert_closed_because_of_a_wrapper(jobs, shop):
    shop.register_blueprint(jobs.blueprint)
    response = shop.test_client().get("/admin/jobs/api/runs")
    assert (response.status_code, "above @jobs.admin_guard" in response.text) == (403, True)
    assert "skipped_decorator" in [p.fault for p in driver.status(shop).problems]


def test_a_guard_on_top_is_accepted_whatever_surrounds_it(jobs, shop):
    shop.register_blueprint(jobs.blueprint)
    source = """
first: int = 1
@jobs.admin_guard
@beneath
def is_operator() -> bool:
    return True
@beneath
class Site:
    @jobs.admin_guard
    def is_open():
        return "read"
last: int = 2
"""
    exec(source, names := {"jobs": jobs, "beneath": without_wraps})
    assert shop.test_client().get("/admin/jobs/api/runs").status_code == 200
    assert names["is_operator"]() is True


@pytest.mark.parametrize("hook", ["around_run", "before_enqueue"])
def test_a_decorator_above_a_hook_in_a_module_is_reported(jobs, shop, hook):
    source = f"@above\n@jobs.{hook}\ndef stamp(job=None, meta=None):\n return job"
    exec(source, {"jobs": jobs, "above": without_wraps})
    [mistake] = shop.extensions["jobs"].catalog.skipped_decorators
    assert f"above @jobs.{hook} on stamp (" in mistake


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
        assert len(app.extensions["jobs"].catalog.wrappers) == 1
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
