"""One chaos run, from an empty database to the evidence."""

import math
import time
from contextlib import ExitStack, closing, suppress
from random import Random

from flask import Flask

from flask_jobs import JobScheduler
from tests.chaos import databases, faults, ledger, workload
from tests.chaos.evidence import Evidence, Stored
from tests.chaos.members import members
from tests.support.waiting import wait_until

_SCHEDULES = ("every_slot", "overlapping", "skipping")
# The next fault waits while more than this is outstanding, so that no work outlasts the faults.
_MOST_UNANSWERED = 10
_MOST_READY = 600


def run_trial(kind, folder, *, seed, runs, fault_count, only=None, break_claim_check=False):
    """The seed fixes the runs, the faults and their order. Timing is the machine's."""
    random = Random(seed)
    with ExitStack() as stack:
        site = stack.enter_context(databases.site(kind, folder))
        jobs = _observer(stack, site.direct_url, folder)
        env = {"FLASK_JOBS_DATABASE_URL": site.url}
        if break_claim_check:
            env["CHAOS_BREAK_CLAIM_CHECK"] = "yes"
        with ExitStack() as running:
            crew = [running.enter_context(member) for member in members(folder, env)]
            visitors = running.enter_context(workload.Visitors([m.port for m in crew if m.port]))
            wait_until(lambda: sum(bool(m.is_working) for m in crew) >= 4, 120, "the processes")
            outages = running.enter_context(databases.outages_of(site))
            saboteur = running.enter_context(faults.Saboteur(Random(seed), site, crew))
            plan = [only] * fault_count if only else faults.plan(random, site, fault_count)
            for number, name in enumerate(plan):
                visitors.ask(workload.portion(random, number, math.ceil(runs / fault_count)))
                time.sleep(random.uniform(0.05, 0.5))
                saboteur.inflict(name)
                wait_until(lambda: _has_caught_up(jobs, visitors), 120, "the workers to catch up")
            inflicted = saboteur.finish()
            wait_until(lambda: not visitors.unanswered, 120, "the app to answer")
            calm_from = time.time()
            _drain(jobs, crew, calm_from)
        exits = {name: code for member in crew for name, code in member.endings.items()}
        stored = dict(_stored(jobs))
        return Evidence(ledger.read(folder), stored, inflicted, outages, exits, calm_from)


def _observer(stack, url, folder):
    """A scheduler that has no jobs and only looks."""
    app = Flask(__name__, instance_path=str(folder))
    app.config.update(JOBS_DATABASE_URL=url, JOBS_MODE="off")
    jobs = JobScheduler(app)
    stack.enter_context(app.app_context())
    stack.enter_context(closing(app.extensions["jobs"].database))
    return jobs


def _has_caught_up(jobs, visitors):
    if visitors.unanswered > _MOST_UNANSWERED:
        return False
    if is_behind := len(jobs.runs.list(state="ready", limit=_MOST_READY)) == _MOST_READY:
        time.sleep(0.1)  # Asking takes processor time from the workers.
    return not is_behind


def _drain(jobs, crew, calm_from):
    """Let each schedule fire once more, and all runs end. The checker says what does not."""

    def have_fired():
        return all(
            jobs.schedules.get(name).next_at.timestamp() > calm_from + 2 for name in _SCHEDULES
        )

    def is_drained():
        if any(member.is_in_a_job for member in crew):  # Even one whose claim has lapsed.
            return False
        # One run may move between the two looks, so it must hold several times over.
        return not any(jobs.runs.list(state=state, limit=1) for state in ["queued", "running"] * 3)

    with suppress(AssertionError):
        wait_until(have_fired, 30)
    for name in _SCHEDULES:
        jobs.schedules.pause(name)
    with suppress(AssertionError):
        wait_until(is_drained, 90)


def _stored(jobs):
    page = jobs.runs.list(limit=5000)
    while page:
        for run in page:
            slot = run.scheduled_for and run.scheduled_for.timestamp()
            facts = run.result, run.error, slot, run.missed, run.record.parent, run.args
            yield run.id, Stored(run.job, str(run.state), *facts)
        page = jobs.runs.list(limit=5000, before=page[-1])
