"""The simulated app. The seed decides how long each job takes, and how it ends.

A run's `label` names the call that made it, and `needs` repeats its `after=`. So the checker
knows what was asked for, whatever the product has made of it.
"""

import functools
from contextlib import suppress

import sqlalchemy as sa
from flask import current_app
from sqlalchemy.orm import Session

from flask_jobs import Fail, JobScheduler, JobsError, Snooze, current_run, job_cancelled, job_failed
from flask_jobs.execution.claim import current_claim

CONCURRENCY = 2
RATE, RATE_PERIOD = 2, 2
SHARING = ("caller", "asker")
"""Together they have `CONCURRENCY` and twice the `RATE`, and one run at a time for each key."""
LEASE = 4
ATTEMPTS = 2


class Trouble(Exception):
    """An ordinary error in a job."""


def _trial():
    return current_app.extensions["trial"]


def _watched(function):
    """Tell the checker when the job begins and ends."""

    @functools.wraps(function)
    def watched(**keywords):
        trial, run = _trial(), current_claim.get().run
        with trial.checker.execution(run):
            trial.in_a_job(run)
            try:
                return function(**keywords)
            except (Trouble, JobsError, Fail, Snooze, TimeoutError):
                raise
            except Exception as error:
                trial.scheduler.fail(error)
                raise

    return watched


def _work():
    trial = _trial()
    random = trial.random
    if random.random() < trial.plan.slow_jobs:
        current_run.progress(1, 2)
        current_run.sleep(random.choice([0.01, 0.3, 1.5]))
    if not trial.is_settling and random.random() < trial.plan.failing_jobs:
        raise random.choice([Trouble(), Trouble(), Fail("No."), Snooze(1)])


def _step(name, session=None):
    """Each step's result is new, so that a replay which gives another one shows."""
    checker, run = _trial().checker, current_claim.get().run

    def function():
        checker.step_begins(run, name)
        _work()
        if session:
            session.execute(sa.text("INSERT INTO reservations VALUES (:id)"), {"id": run.id})
            sa.event.listen(session, "after_commit", after_commit, once=True)
        return _trial().random.randrange(10**9)

    def after_commit(session):
        _trial().after_the_apps_commit()

    checker.step_returns(run, name, current_run.using(session=session).step(name, function))


def make_release(number):
    """Release 2 adds the job `newer`, and a parameter to `plain`."""
    jobs = JobScheduler()

    def job(name, decorator=jobs.job, **options):
        def declare(function):
            options.update(name=name, attempts=ATTEMPTS, retry_in=1)
            setattr(jobs, name, decorator(**options)(_watched(function)))

        return declare

    def work(*, label, needs=()):
        _work()

    def work_with_more(*, label, needs=(), more=None):
        _work()

    job("plain")(work if number == 1 else work_with_more)
    job("limited", concurrency=CONCURRENCY)(work)
    job("rated", rate=f"{RATE}/{RATE_PERIOD}s")(work)
    job("line", ordered=True)(work)
    job("fragile", rerun_interrupted=False)(work)
    job("listener", functools.partial(jobs.on, "paid"))(work)
    job("ledger", functools.partial(jobs.on, "booked"), ordered=True)(work)
    provider = jobs.limit("provider", concurrency=CONCURRENCY, rate=f"{2 * RATE}/{RATE_PERIOD}s")
    for name in SHARING:
        job(name, limits=[provider, jobs.limit("tenant", concurrency=1, per_key=True)])(work)
    if number == 2:
        job("newer")(work)

    @job("skipper", functools.partial(jobs.every, 3), keep_last=2)
    def skipper():
        _work()

    @job("queuer", functools.partial(jobs.every, 4), overlap="queue", ordered=True)
    def queuer():
        _work()

    @job("flow")
    def flow(*, label, needs=(), timeout=None, reserves=False):
        with Session(_trial().engine) as session:
            _step("first", session if reserves else None)
        current_run.wait("pause", 0.5)
        with suppress(TimeoutError):
            value = current_run.wait_for("go", timeout)
            _trial().checker.received(current_claim.get().run, value)
        _step("last")

    def on_bad_end(**options):
        return lambda function: jobs.on(job_failed, of="flow")(
            jobs.on(job_cancelled, of="flow", **options)(function)
        )

    @job("undo", on_bad_end)
    def undo(*, run):
        _trial().checker.undoes(run.id)

    @job("batch")
    def batch(*, label, needs=(), size=0, child="plain", child_needs=(), is_strict=True):
        options = getattr(jobs, child).using(after=child_needs)
        nested = {"size": 2} if child == "batch" else {}
        calls = (
            options.prepare(label=f"{label}.{number}", needs=child_needs, **nested)
            for number in range(size)
        )
        gathered = current_run.gather("children", calls)
        _trial().checker.gathered(current_claim.get().run, [run.state for run in gathered])
        if is_strict:
            gathered.results()
        _step("last")
        _work()
        if gathered.failed:
            raise Fail("Not all went well.")

    @job("waiter")
    def waiter(*, label, needs=(), awaited=None):
        if run := awaited and jobs.runs.get(awaited):
            run.wait(timeout=3)

    return jobs
