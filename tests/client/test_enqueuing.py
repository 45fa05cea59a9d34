from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from flask import url_for

from flask_jobs import InvalidArguments, InvalidValue, JobScheduler, NameInUse, current_run


@pytest.fixture
def echo(jobs):
    @jobs.job
    def echo(value, loudly=False):
        return value

    return echo


@pytest.mark.sqlite_only
def test_typed_arguments_and_results_survive_the_database(echo, drain):
    value = {"at": datetime(2030, 1, 1, tzinfo=UTC), "sum": Decimal("1.10"), 1: (b"\0", "\0é%s:x")}
    run = echo.enqueue(value, loudly=True)
    assert (run.state, run.attempts, run.finished) == ("queued", 0, False)
    drain()
    run.refresh()
    assert (run.state, run.attempts, run.result) == ("succeeded", 1, value)
    assert (run.args, run.kwargs) == ((value,), {"loudly": True})


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [
        ((), {}, "missing a required argument: 'value'"),
        ((1, 2, 3), {}, "too many positional"),
        ((1,), {"quietly": True}, "quietly"),
        ((object(),), {}, "argument 'value' of echo"),
    ],
)
def test_a_call_that_could_not_run_is_refused(jobs, shop, echo, args, kwargs, words):
    with pytest.raises(InvalidArguments, match=words):
        echo.enqueue(*args, **kwargs)
    assert jobs.runs.list() == []


@pytest.mark.sqlite_only
def test_enqueue_many_stores_all_or_none(jobs, shop, echo):
    with pytest.raises(InvalidArguments):
        echo.enqueue_many([(1,), (object(),)])
    with pytest.raises(InvalidArguments, match="tuple of arguments"):
        echo.enqueue_many(["ab"])
    assert echo.enqueue_many([]) == jobs.runs.list() == []
    runs = echo.enqueue_many((n,) for n in range(3))
    assert jobs.runs.list() == runs[::-1]


@pytest.mark.sqlite_only
def test_runs_start_by_priority_and_then_queues_and_jobs_take_turns(jobs, drain):
    order = []
    first, second = (jobs.job(order.append, name=name) for name in "ab")
    first.enqueue(1), second.enqueue(2), first.using(priority=-1).enqueue(5), first.enqueue(3)
    second.using(queue="other").enqueue(4), second.using(priority=5).enqueue(0)
    drain()
    assert order == [0, 4, 1, 2, 3, 5]


@pytest.mark.sqlite_only
def test_a_delayed_run_waits_for_its_time(echo, clock, drain):
    runs = [
        echo.using(delay="1h").enqueue(1),
        echo.using(at=clock.now + timedelta(hours=1)).enqueue(2),
    ]
    for step, state in [(timedelta(minutes=59), "queued"), (timedelta(minutes=1), "succeeded")]:
        clock.now += step
        drain()
        assert [run.refresh().state for run in runs] == [state, state]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"at": datetime(2030, 1, 1)}, "time zone"),  # noqa: DTZ001
        ({"at": datetime(2030, 1, 1, tzinfo=UTC), "delay": 1}, "not both"),
        ({"dealy": 1}, "Did you mean 'delay'"),
        ({"name": "a\0b"}, "cannot be shown"),
        ({"key": "k" * 201}, "limit of 200"),
        ({"priority": 2**31}, "whole number"),
        ({"after": [7]}, "give runs or their ids"),
        ({"site": "example.com"}, "base URL"),
    ],
)
def test_a_bad_option_is_refused_by_using(echo, options, words):
    with pytest.raises(InvalidValue, match=words):
        echo.using(**options)


def test_options_come_from_using_then_the_job_then_the_app(jobs, shop):
    shop.config["JOBS_DEFAULTS"] = {"queue": "app", "category": "app", "priority": 1}
    job = jobs.job(repr, category="job", priority=2)
    run = job.using(priority=0).using(meta={"tenant": 7}).enqueue(1)
    assert (run.queue, run.category, run.priority, run.meta) == ("app", "job", 0, {"tenant": 7})
    assert job.enqueue(1).priority == 2


@pytest.mark.sqlite_only
def test_a_name_is_held_until_its_run_finishes(jobs, echo, drain):
    named = echo.using(name=" Импорт 商品.zip ")
    first = named.enqueue(1)
    with pytest.raises(NameInUse) as error:
        named.enqueue(2)
    assert error.value.run == first
    drain()
    second = named.enqueue(3)
    assert jobs.runs.find("Импорт 商品.zip") == second
    assert jobs.runs.find("another") is None


@pytest.mark.sqlite_only
def test_unique_finds_the_same_call_only_while_it_has_never_started(jobs, drain):
    @jobs.job(retry_in="1h")
    def sync(account, options=None):
        raise OSError

    unique = sync.using(unique=True)
    first = unique.enqueue(1, {"a": 1, "b": 2})
    again = unique.enqueue(options={"b": 2, "a": 1}, account=1)
    assert (again, again.duplicate, first.duplicate) == (first, True, False)
    assert [run.duplicate for run in unique.enqueue_many([(2,), (2,)])] == [False, True]
    drain()
    assert first.refresh().state == "queued"
    assert not unique.enqueue(1, {"a": 1, "b": 2}).duplicate


@pytest.mark.sqlite_only
def test_unique_also_finds_a_call_that_was_enqueued_plainly(echo, shop):
    first = echo.enqueue(1)
    assert echo.using(unique=True).enqueue(1) == first
    assert not echo.using(unique=True).enqueue(2).duplicate


def test_a_renamed_job_takes_the_runs_of_its_former_name(jobs, make_app, database_url, drain):
    old = JobScheduler()
    with make_app(database_url, old).app_context():
        run_id = old.job(repr, name="old").enqueue(1).id
    new = jobs.job(repr, name="new", aliases=["old"])
    drain()
    [run] = jobs.runs.list(job=new)
    assert (run.id, run.job, run.result) == (run_id, "new", "1")


@pytest.mark.parametrize(
    ("config", "site", "link"),
    [
        ({"JOBS_BASE_URL": "https://a.example:8443/shop"}, None, "https://a.example:8443/shop/o/1"),
        ({"JOBS_BASE_URL": "https://a.example"}, "http://b.example/x/", "http://b.example/x/o/1"),
        (
            {"SERVER_NAME": "c.example", "PREFERRED_URL_SCHEME": "https"},
            None,
            "https://c.example/o/1",
        ),
        ({"TRUSTED_HOSTS": ["visited.example"]}, None, "https://visited.example/root/o/1"),
        ({}, None, None),
    ],
)
def test_url_for_knows_the_site_but_never_trusts_an_unchecked_host(
    jobs, shop, drain, config, site, link
):
    shop.config.update(config)
    shop.add_url_rule("/o/<int:number>", "order")

    @jobs.job(attempts=1)
    def mail():
        current_run.log(url_for("order", number=1, _external=True))

    with shop.test_request_context(base_url="https://visited.example/root"):
        run = mail.using(site=site).enqueue()
    drain()
    if link:
        assert run.messages()[0].text == link
    else:
        assert "JOBS_BASE_URL" in run.refresh().error


@pytest.mark.sqlite_only
def test_options_in_the_wrong_place_are_not_dropped_in_silence(shop, echo):
    with pytest.raises(TypeError, match=r"using\(...\).enqueue"):
        echo.using(delay="5m")(1)
    with pytest.raises(InvalidArguments, match=r"using\(delay=...\)"):
        echo.enqueue(1, delay="5m")


def test_a_unique_call_is_no_twin_of_one_whose_queue_and_key_only_spell_the_same(jobs, shop):
    work = jobs.job(name="work")(lambda: None)
    first = work.using(queue="ab").enqueue()
    assert not work.using(queue="a", key="b", unique=True).enqueue().duplicate
    assert work.using(queue="ab", unique=True).enqueue() == first
