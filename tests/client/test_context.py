"""What a run takes along from its caller, and what `unique` makes of that."""

from datetime import timedelta

import pytest
from flask import g, request
from flask_babel import Babel, format_decimal

from flask_jobs import InvalidValue, current_run
from tests.support import manual

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def reindex(jobs, shop):
    return jobs.job(lambda number=4: None, name="reindex")


def test_meta_is_merged_and_each_run_of_the_app_passes_the_hook(jobs, shop, reindex):
    jobs.on("sold", name="listen")(lambda: None)

    @jobs.before_enqueue
    def stamp(job, meta):
        meta.setdefault("seen", []).append(job)

    tagged = reindex.using(meta={"a": 1, "b": 1, "seen": []}).using(meta={"b": 2})
    runs = tagged.enqueue_many([(1,), (2,)])

    assert [run.meta for run in runs] == [{"a": 1, "b": 2, "seen": ["reindex"]}] * 2
    assert jobs.send("mail", "hello").meta == {"seen": ["@mail"]}
    assert [run.meta for run in jobs.emit("sold")] == [{"seen": ["listen"]}]
    by_hand = shop.test_cli_runner().invoke(args=["jobs", "enqueue", "reindex"]).stdout
    assert jobs.runs.get(by_hand).meta == {}


def test_the_manuals_recipe_carries_locale_and_tenant_to_jobs_and_children(jobs, shop, drain):
    Babel(shop, locale_selector=lambda: request.accept_languages.best_match(["de", "en"]))
    [recipe] = [code for _, _, code in manual.blocks("docs/context.md") if "force_locale" in code]
    exec(recipe, {"jobs": jobs})

    @jobs.job(attempts=1)
    def greet(depth):
        if depth and current_run.meta:
            greet.enqueue(depth - 1)
        return [g.tenant, format_decimal(1.5)]

    with shop.app_context(), shop.test_request_context(headers={"Accept-Language": "de"}):
        g.tenant = "acme"
        greet.enqueue(1)
    greet.enqueue(0)
    drain()

    results = [run.result for run in jobs.runs.list()]
    assert results == [["acme", "1,5"], [None, "1.5"], ["acme", "1,5"]]


@pytest.mark.parametrize("is_first_unique", [True, False])
def test_unique_merges_only_the_same_work(reindex, clock, is_first_unique):
    parent = reindex.enqueue(0)
    ways = [
        {},
        {"meta": {"tenant": "acme"}},
        {"meta": {"tenant": "zeta"}},
        {"priority": 9},
        {"delay": "3d"},
        {"at": clock.now + timedelta(hours=1)},
        {"site": "https://example.com"},
        {"keep": "100d"},
        {"name": "nightly"},
    ]
    first = [reindex.using(unique=is_first_unique, **way).enqueue(4) for way in ways]
    again = [reindex.using(unique=True, **way).enqueue(4) for way in ways]
    following = reindex.using(unique=True, after=parent)

    assert len(set(first)) == len(ways)
    assert again[1:] == first[1:]
    assert again[0] in (first[0], first[-1])  # A name takes nothing from a call that has none.
    assert [following.enqueue(4).duplicate for _ in range(2)] == [False, True]


def test_unique_does_not_mind_who_called_or_stand_on_a_run_that_was_moved(reindex, clock):
    unique = reindex.using(unique=True)
    first = unique.using(meta={"_request": 1}).enqueue()
    assert unique.using(meta={"_request": 2}).enqueue() == first

    later = unique.using(at=clock.now + timedelta(days=1))
    later.enqueue().retry()
    assert not later.enqueue().duplicate


def test_an_option_of_the_job_is_not_taken_for_a_slip(reindex):
    with pytest.raises(InvalidValue, match=r"rate: it holds for all runs, so write @jobs.job"):
        reindex.using(rate="1/s")


def test_a_hook_may_use_the_jobs_database_during_an_event(jobs, reindex):
    jobs.on("sold", name="listen")(lambda: None)

    @jobs.before_enqueue
    def audit(job, meta):
        if job == "listen":
            meta["audit"] = reindex.enqueue().id

    [run] = jobs.emit("sold")
    assert jobs.runs.get(run.refresh().meta["audit"]).job == "reindex"
