"""Jobs and hooks that are declared inside functions, around `init_app`."""

import functools
import gc
import weakref
from contextlib import closing

import pytest
from flask import Flask, g

from flask_jobs import InvalidValue, NotFound, current_run
from flask_jobs.testing import JobTester


class Shop:
    def __init__(self, who):
        self.who = who

    def sync(self, message=None):
        return self.who


def closure(jobs, who):
    @jobs.job(name="sync")
    @jobs.on("sold")
    def work(message=None):
        return who

    return work


def class_(jobs, who):
    class Sync:
        def do_work(self, message=None):
            return who

    return jobs.job(Sync, name="sync")


def method(jobs, who):
    return jobs.job(Shop(who).sync)


def partial(jobs, who):
    return jobs.job(functools.partial(Shop.sync, Shop(who)), name="sync")


def consumer(jobs, who):
    return jobs.consumer("orders", name=f"sync-{who}")(lambda message=None: who)


each_kind = pytest.mark.parametrize("declare", [closure, class_, method, partial, consumer])
each_side = pytest.mark.parametrize("side", ["before", "after"])


def new_app(jobs):
    app = Flask("shop")
    app.testing = True
    jobs.init_app(app)
    app.register_blueprint(jobs.blueprint)
    return app


def create_app(jobs, declare, who, side):
    """As in many apps, it leaves `init_app` to a helper."""
    if side == "before":
        declared = declare(jobs, who)
    app = new_app(jobs)
    if side == "after":
        declared = declare(jobs, who)
    return app, declared


def result_in(app, job):
    with app.app_context(), closing(JobTester(app)) as tester:
        run = job.enqueue()
        tester.drain()
        return run.refresh().result or run.error


@each_kind
def test_a_second_job_of_one_name_is_refused_although_init_app_came_between(jobs, declare):
    first = declare(jobs, "north")
    app = new_app(jobs)
    with pytest.raises(InvalidValue, match=r"two jobs are called|two consumers"):
        declare(jobs, "south")
    assert result_in(app, first) == "north"


def test_it_is_refused_too_if_the_scheduler_already_has_another_app(jobs):
    def create_app():
        closure(jobs, "north")
        jobs.init_app(Flask("shop"))
        closure(jobs, "south")

    new_app(jobs)
    with pytest.raises(InvalidValue, match="two jobs are called"):
        create_app()


def test_it_is_refused_in_a_loop_that_sets_up_only_one_app(jobs):
    def set_up():
        for who in ("north", "south"):
            closure(jobs, who)
            if who == "north":
                jobs.init_app(apps[0])

    apps = [Flask("shop")]
    with pytest.raises(InvalidValue, match="two jobs are called"):
        set_up()


def test_fixtures_may_declare_a_job_before_the_app_in_one_test_and_after_it_in_the_next(jobs):
    for who, order in enumerate([("job", "app")] * 2 + [("app", "job")] * 2, start=1):
        fixtures = {"job": functools.partial(closure, who=who), "app": new_app}
        made = {name: fixtures[name](jobs) for name in order}
        assert result_in(made["app"], made["job"]) == who


def test_a_factory_may_give_an_option_another_value_than_a_module_did(jobs):
    feed = jobs.job(lambda: None, name="feed", attempts=3)
    app = new_app(jobs)
    jobs.hourly(feed, attempts=5)
    assert app.extensions["jobs"].catalog.job("feed").options.attempts == 5


@each_side
@each_kind
def test_each_app_of_a_factory_runs_its_own_code(jobs, declare, side):
    made = {who: create_app(jobs, declare, who, side) for who in ("north", "south")}
    made["west"] = create_app(jobs, declare, "west", side)
    assert [result_in(app, job) for app, job in made.values()] == list(made)


@each_side
def test_a_job_is_not_enqueued_where_other_code_has_its_name(jobs, side):
    (north, job), (south, _) = (create_app(jobs, closure, who, side) for who in ("north", "south"))

    @jobs.job(attempts=1)
    def parent():
        return current_run.gather("all", [job.prepare()]).results()

    with pytest.raises(NotFound, match="sync was declared for another app"):
        result_in(south, job)
    assert "declared for another app" in result_in(south, parent)
    assert result_in(north, parent) == ["north"]


def add_hooks(jobs, who):
    jobs.before_enqueue(lambda job, meta: meta.setdefault("by", []).append(who))
    jobs.admin_guard(lambda: who != "south")

    @jobs.around_run
    def wrapper():
        g.setdefault("by", []).append(who)
        yield


@each_side
def test_each_app_of_a_factory_has_its_own_hooks_and_guards_and_those_of_imports(jobs, side):
    exec("add_hooks(jobs, 'all')", {"add_hooks": add_hooks, "jobs": jobs})
    apps = {who: create_app(jobs, add_hooks, who, side)[0] for who in ("north", "south", "west")}
    look = jobs.job(lambda: [g.by, current_run.meta["by"]], name="look")

    for who, app in apps.items():
        assert result_in(app, look) == [["all", who]] * 2
        assert is_open(app) == (who != "south")


def is_open(app):
    with closing(JobTester(app)):
        return {200: True, 403: False}[app.test_client().get("/admin/jobs/api/runs").status_code]


@pytest.mark.parametrize("debugs", [(True, False, True), (False, True, False)])
@pytest.mark.parametrize("place", ["before the app", "before init_app", "after init_app"])
def test_a_guard_that_a_factory_adds_for_one_app_opens_no_other(jobs, place, debugs):
    def open_up(is_wanted):
        if is_wanted:
            jobs.admin_guard(lambda: True)

    def add_extensions(app):
        jobs.init_app(app)
        app.register_blueprint(jobs.blueprint)

    def create_app(debug):
        open_up(debug and place == "before the app")
        app = Flask("shop")
        open_up(debug and place == "before init_app")
        add_extensions(app)
        open_up(debug and place == "after init_app")
        return app

    first = create_app(debugs[0])
    second = create_app(debugs[1])
    third = create_app(debugs[2])
    assert tuple(map(is_open, [first, second, third])) == debugs


def test_a_guard_is_for_the_app_that_its_function_was_given_or_else_for_all(jobs):
    def open_up(app=None):
        jobs.admin_guard(lambda: True)

    apps = [new_app(jobs), new_app(jobs)]
    open_up(apps[0])
    apps.append(new_app(jobs))
    open_up(apps[2])
    assert list(map(is_open, apps)) == [True, False, True]
    open_up()
    assert list(map(is_open, [*apps, new_app(jobs)])) == [True] * 4


def test_hooks_from_one_helper_on_both_sides_of_init_app_all_apply(jobs):
    def create_app(first, second):
        add_hooks(jobs, first)
        app = new_app(jobs)
        add_hooks(jobs, second)
        return app

    apps = [create_app("a", "b"), create_app("c", "d")]
    look = jobs.job(lambda: g.by, name="look")
    assert [result_in(app, look) for app in apps] == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize("has_app_between", [True, False])
def test_a_module_that_is_imported_twice_declares_one_job(jobs, has_app_between):
    code = compile("@jobs.daily\ndef sweep():\n    return 'swept'", "tasks.py", "exec")
    exec(code, first := {"jobs": jobs})
    apps = [new_app(jobs)] if has_app_between else []
    exec(code, second := {"jobs": jobs})
    for app in [*apps, new_app(jobs)]:
        assert list(app.extensions["jobs"].catalog.declared) == ["sweep"]
        assert [result_in(app, module["sweep"]) for module in (first, second)] == ["swept"] * 2


def test_a_closure_does_not_keep_an_earlier_app_alive(jobs):
    def create_app():
        app = new_app(jobs)
        jobs.daily(jobs.hourly(lambda: app.name, name="sync"))
        return weakref.ref(app)

    first, _ = create_app(), create_app()
    gc.collect()
    assert first() is None
