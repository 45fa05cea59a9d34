"""The filters on a run's data: from code, and as an operator types them."""

from dataclasses import dataclass
from datetime import date
from enum import Enum
from uuid import UUID

import pytest

from flask_jobs import Fail, InvalidValue, current_run, masking
from flask_jobs.client.runs import typed_selection
from flask_jobs.store import search

ID = UUID(int=0xABC)


class Size(Enum):
    LARGE = "large"


@dataclass
class Order:
    number: int


@pytest.fixture(autouse=True)
def _short_stretches(monkeypatch):
    monkeypatch.setattr(search, "STRETCH", 2)


@pytest.fixture
def work(jobs):
    @jobs.job
    def work(*args, **kwargs):
        raise Fail("as asked")

    return work


@pytest.fixture
def typed(shop):
    return lambda **filters: typed_selection(shop.extensions["jobs"], filters).newest(100)


@pytest.mark.sqlite_only
def test_an_argument_matches_whole_and_by_type(jobs, shop, work):
    values = [1234, "1234", 12345, [1234], 1, True, 0, "", 'a "ü"\\', ID, date(2030, 1, 31)]
    runs = work.enqueue_many([(value,) for value in values])
    by_name = work.enqueue(order=1234)
    assert jobs.runs.list(argument=1234) == [by_name, runs[0]]
    for value, run in zip(values[1:], runs[1:], strict=True):
        assert jobs.runs.list(argument=value) == [run], value
    follower = work.enqueue(by_name)
    assert jobs.runs.list(argument=by_name) == [follower]


@pytest.mark.sqlite_only
def test_an_argument_is_found_as_it_was_passed(jobs, shop):
    @jobs.job
    def pack(order: Order, size: Size): ...

    run = pack.enqueue(Order(7), Size.LARGE)
    assert jobs.runs.list(argument=Order(7)) == jobs.runs.list(argument=Size.LARGE) == [run]


def test_every_command_takes_the_entries_of_meta(jobs, work, drain):
    metas = [{"tenant": 42, "plan": "pro"}, {"tenant": 420}, {"other": 42}, {"tenant": 42}, None]
    runs = [work.using(meta=meta).enqueue(42) for meta in metas * 3]
    assert jobs.runs.list(meta={"plan": "pro", "tenant": 42}) == runs[::5][::-1]
    assert jobs.runs.count(meta={"tenant": 42}) == jobs.runs.cancel_all(meta={"tenant": 42}) == 6
    drain()
    assert jobs.runs.retry_all(meta={"tenant": 420}) == 3
    assert jobs.runs.discard_all(meta={"tenant": 42}) == 6
    assert jobs.runs.count() == 9
    with pytest.raises(InvalidValue, match="at least one entry"):
        jobs.runs.discard_all(meta={})


@pytest.mark.sqlite_only
def test_waiting_for_finds_the_runs_at_that_wait(jobs, drain, typed):
    @jobs.job
    def follow(timeout):
        current_run.wait_for("paid", timeout)
        current_run.wait("shipped", "1h")
        current_run.wait_for("shipped")

    timed, untimed, further, cancelled = follow.enqueue_many([("1h",), (None,), (None,), (None,)])
    drain()
    further.notify("paid")
    cancelled.cancel()
    drain()
    follow.enqueue(None)
    assert jobs.runs.list(waiting_for="paid") == typed(waiting_for="paid") == [untimed, timed]
    assert jobs.runs.list(waiting_for="paid", state="later") == [timed]
    assert jobs.runs.count(waiting_for="shipped") == 0
    assert jobs.runs.cancel_all(waiting_for="paid") == 2


@pytest.mark.sqlite_only
def test_a_search_finds_whole_values_at_any_depth(jobs, work, typed):
    work.enqueue_many([(12345,), ("order 1234",), ({"1234": 1},)])
    found = [work.enqueue(1234), work.enqueue(to=["1234"]), work.using(meta={"o": 1234}).enqueue()]
    mail = work.enqueue({"to": 'Ünï"@example.com'})
    assert jobs.runs.list(search="1234") == typed(search=" 1234 ") == found[::-1]
    assert typed(search='üNÏ"@Example.com') == [mail]


@pytest.mark.sqlite_only
def test_typed_values_match_as_they_are_shown(work, typed):
    metas = [{"tenant": 42}, {"tenant": "42", "trial": True}, {"tenant": 4}]
    number, text, _ = (work.using(meta=meta).enqueue(meta["tenant"], ID) for meta in metas)
    assert typed(argument="42") == typed(meta="tenant = 42") == [text, number]
    assert typed(meta=["tenant=42", "trial=true"], argument=str(ID)) == [text]
    assert typed(meta='{"tenant": 42, "trial": true}') == [text]
    for bad in ("tenant", "=42", "{", "{}", '{"tenant": [1]}', ["a=1", "a=2"]):
        with pytest.raises(InvalidValue, match="meta"):
            typed(meta=bad)


def test_an_operator_never_matches_hidden_data_but_the_code_does(jobs, work, typed):
    @jobs.job(sensitive=True)
    def diagnose(patient): ...

    @jobs.job
    def log_in(user, password): ...

    secret = "hunter2hunter2"
    private = diagnose.using(meta={"tenant": 42}).enqueue(secret)
    masked = log_in.using(name=f"as {secret}", meta={"pin": 42}).enqueue(secret, secret)
    work.enqueue({"token": secret}, ["--password", "42"])
    guesses = [{"argument": secret}, {"meta": "tenant=42"}, {"meta": "pin=42"}]
    for filters in [*guesses, {"name": f"as {secret}"}]:
        assert typed(**filters) == []
    for text in (secret, "hunter", "42"):
        assert typed(search=text) == jobs.runs.list(search=text) == []
    assert jobs.runs.list(argument=secret) == [masked, private]
    assert jobs.runs.list(meta={"tenant": 42}) == [private]


@pytest.mark.sqlite_only
def test_an_error_is_searched_as_it_is_shown_now(jobs, drain, typed):
    @jobs.job
    def call():
        raise Fail("Refused sk-live-12345678")

    run = call.enqueue()
    drain()
    masking.remember(("API_KEY",), "sk-live-12345678")
    assert (typed(error="sk-live"), typed(error="REFUSED")) == ([], [run])


@pytest.mark.sqlite_only
def test_an_argument_of_none_is_not_taken_for_no_filter(jobs, shop):
    run = jobs.job(repr).enqueue(7)
    with pytest.raises(InvalidValue, match="argument"):
        jobs.runs.cancel_all(argument=None)
    assert run.refresh().state == "queued"
