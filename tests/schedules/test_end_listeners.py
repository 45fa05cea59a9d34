"""`@jobs.on(job_failed)` and the like: listeners whose runs are stored with another run's end."""

from datetime import timedelta

import pytest

from flask_jobs import (
    Fail,
    InvalidValue,
    JobScheduler,
    JobsError,
    current_run,
    job_cancelled,
    job_failed,
    job_finished,
    job_succeeded,
)
from tests.support import driver


def nothing(): ...


def fail():
    raise Fail("No.")


@pytest.fixture
def heard(jobs):
    """`heard(signal, **options)` declares a listener, and returns the runs that it is given."""

    def heard(signal, **options):
        runs = []
        name = options.pop("name", signal.name)
        jobs.on(signal, name=name, **options)(lambda run: runs.append(run))
        return runs

    return heard


def test_retrying_a_run_together_with_its_listener_leaves_the_listener(jobs, drain):
    calls = []
    order = jobs.job(lambda: calls.append("order"), name="order")
    jobs.on(job_cancelled, of=order, name="undo")(lambda: calls.append("undo"))
    order.enqueue().cancel()
    assert jobs.runs.cancel_all(job="undo") == 1
    jobs.runs.retry_all(state="cancelled")
    drain()
    assert calls == ["order"]


@pytest.mark.sqlite_only
def test_each_listener_hears_of_its_kind_of_end_whoever_brings_it_about(
    jobs, drain, claim, clock, shop, heard
):
    work, fails = jobs.job(nothing, keep=0), jobs.job(fail)
    fragile = jobs.job(nothing, name="fragile", rerun_interrupted=False)
    of_all = [heard(signal) for signal in (job_succeeded, job_failed, job_cancelled, job_finished)]
    of_one = heard(job_finished, of=[fails], name="of one")

    (cancelled := work.enqueue()).cancel()  # No worker has started yet.
    drain()
    crashed = fragile.enqueue()
    claim(1)
    driver.rescue(shop)
    succeeded, failed = work.enqueue(), fails.enqueue()
    follower, late = work.using(after=failed).enqueue(), work.using(after=cancelled).enqueue()
    overdue = work.using(delay="1d", deadline=clock.now + timedelta(seconds=1)).enqueue()
    work.using(expires=1, after=overdue).enqueue()
    clock.now += timedelta(seconds=1)
    drain()

    successes = {succeeded, *jobs.runs.list(job="of one")}
    expected = [successes, {crashed, failed, overdue}, {cancelled, follower, late}]
    assert [set(runs) for runs in of_all] == [*expected, set().union(*expected)]
    assert (len(of_all[-1]), of_one) == (8, [failed])


def test_a_process_without_the_listener_stores_its_run(jobs, drain, make_app, shop, heard):
    run = jobs.job(nothing).using(delay="1d", meta={"tenant": 42}).enqueue()
    runs = heard(job_cancelled, of="nothing", queue="alerts", meta={"team": "ops"})
    drain()
    with make_app(shop.config["JOBS_DATABASE_URL"], other := JobScheduler()).app_context():
        assert other.runs.cancel_all() == 1
    [made] = jobs.runs.list(state="queued")
    assert (made.queue, made.meta) == ("alerts", {"tenant": 42, "team": "ops"})
    drain()
    assert [(each, each.state) for each in runs] == [(run, "cancelled")]


def test_a_listener_for_all_hears_nothing_that_descends_from_one(jobs, drain, heard):
    mail, work = jobs.job(nothing, name="mail"), jobs.job(nothing, name="work")
    jobs.on("audited", name="count")(lambda: mail.enqueue())
    audited = []

    @jobs.on(job_finished)
    def audit(run):
        current_run.step("note", audited.append, run.job)
        current_run.step("mail", mail.enqueue)
        current_run.step("emit", jobs.emit, "audited")
        current_run.gather("more", [mail.prepare()])

    heard(job_succeeded, of=[work, audit], name="chosen")
    work.enqueue()
    drain()
    assert sorted(audited) == ["chosen", "work"]


def test_the_ended_run_is_kept_until_a_paused_listener_has_had_it(jobs, drain, shop, heard):
    work, runs = jobs.job(nothing, keep=0), heard(job_succeeded)
    jobs.schedules.pause("job-succeeded")
    run = work.enqueue()
    drain()
    driver.delete_expired(shop)
    assert (runs, run.discard()) == ([], False)
    jobs.schedules.resume("job-succeeded")
    drain()
    assert (runs, run.discard()) == ([run], True)


@pytest.fixture
def order(jobs):
    @jobs.job
    def order(has_steps=True):
        if has_steps:
            current_run.step("reserve", int)
        fail()

    return order


@pytest.mark.sqlite_only
def test_a_retry_cancels_for_good_a_listener_that_has_not_started(jobs, drain, heard, order):
    released, alerts = heard(job_failed, of=order, name="release"), heard(job_failed)
    for name in ("release", "job-failed"):
        jobs.schedules.pause(name)
    run = order.enqueue()
    drain()
    [release] = jobs.runs.list(job="release")
    assert (jobs.runs.retry_all(), release.refresh().state) == (1, "cancelled")
    with pytest.raises(JobsError, match="retried since"):
        release.retry()

    for name in ("release", "job-failed"):
        jobs.schedules.resume(name)
    drain()
    assert (released, alerts) == ([run], [run, run])


@pytest.mark.sqlite_only
def test_once_a_listener_has_started_a_retry_must_say_where_to_go_on(
    jobs, drain, shop, heard, order
):
    heard(job_failed, of=order, name="release", keep_last=1)
    run, plain = order.enqueue(), order.enqueue(has_steps=False)
    drain()
    driver.prune(shop)
    with pytest.raises(JobsError, match=r"'release' may have undone its steps.*from_step="):
        run.retry()
    assert (jobs.runs.retry_all(), plain.refresh().state) == (1, "queued")
    assert run.retry(from_step="reserve")
    drain()
    assert jobs.runs.discard_all().left == 0


@pytest.mark.sqlite_only
def test_a_retry_from_a_step_is_refused_until_the_listener_has_finished(jobs, drain, order):
    jobs.on(job_failed, of=order, name="release")(lambda: current_run.wait_for("released"))
    run = order.enqueue()
    drain()
    with pytest.raises(JobsError, match="'release' may be undoing"):
        run.retry(from_step="reserve")
    jobs.runs.notify_all("released")
    drain()
    assert run.retry(from_step="reserve")


@pytest.mark.sqlite_only
def test_a_listener_that_cannot_work_is_refused(jobs, order):
    with pytest.raises(InvalidValue, match="of: it is for a run's end"):
        jobs.on("paid", of=order)(fail)
    with pytest.raises(InvalidValue, match="at least one job"):
        jobs.on(job_failed, of=[])(fail)
    with pytest.raises(InvalidValue, match="missing a required argument: 'order_id'"):
        jobs.on(job_failed, name="release")(lambda run, order_id: None)
