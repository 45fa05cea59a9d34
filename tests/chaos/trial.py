"""One chaos run, from an empty database to the evidence."""

import math
import os
import sqlite3
import time
from contextlib import ExitStack, closing, suppress
from random import Random

from flask import Flask

from flask_jobs import DatabaseError, JobScheduler
from tests.chaos import databases, faults, ledger, workload
from tests.chaos.evidence import Evidence, Stored
from tests.chaos.members import members
from tests.chaos.operations import Operator, watching_health
from tests.support import released
from tests.support.processes import PROJECT_ROOT
from tests.support.waiting import wait_until

_SCHEDULES = ("every_slot", "overlapping", "skipping")
# The next fault waits while more than this is outstanding, so that no work outlasts the faults.
_MOST_UNANSWERED = 10
_MOST_READY = 600
_LAST_RELEASE = "0.2.0"
_SHARE_BEFORE_UPGRADE = 0.1
"""Of the rounds. What the last release has left in them, today's has to finish."""


def run_trial(kind, folder, *, seed, runs, fault_count, only=None, without=None, upgrades=True):
    """The seed fixes the runs, the faults and their order. Timing is the machine's.

    `only` is the one fault or operation to repeat, and `without` one of `sabotage.SAFEGUARDS`.
    """
    evidence = Evidence()
    with ExitStack() as stack:
        site = stack.enter_context(databases.site(kind, folder))
        shop = stack.enter_context(closing(sqlite3.connect(folder / "shop.sqlite3")))
        shop.executescript("PRAGMA journal_mode = WAL; CREATE TABLE orders (id text PRIMARY KEY)")
        shop.executescript("CREATE TABLE payments (run text)")
        env = {
            "FLASK_JOBS_DATABASE_URL": site.url,
            "CHAOS_SHOP_URL": f"sqlite:///{folder}/shop.sqlite3",
        }
        first = new = env | {"CHAOS_BREAK": without or ""}
        if upgrades:
            code = released.extract(_LAST_RELEASE, folder / _LAST_RELEASE)
            first = env | {"PYTHONPATH": f"{code}{os.pathsep}{PROJECT_ROOT}"}
        jobs, crew = _observer(stack, site.direct_url, folder), members(folder, first)
        try:
            with ExitStack() as running:
                trial = _Trial(running, folder, site, jobs, crew, new, evidence, seed)
                trial.run(fault_count, math.ceil(runs / fault_count), only)
            evidence.stored = dict(_stored(jobs))
        except DatabaseError as error:
            evidence.damage.append(str(error))
        except AssertionError as error:
            evidence.gave_up = str(error)
        evidence.damage += databases.damage_to(site.path) if site.path else []
        for replaced in folder.glob("restore-*/replaced"):
            databases.note_restore(evidence, replaced.with_name("backup"), replaced)
        evidence.exits = {name: code for member in crew for name, code in member.endings.items()}
        evidence.orders = {order for [order] in shop.execute("SELECT id FROM orders")}
        evidence.payments = [run for [run] in shop.execute("SELECT run FROM payments")]
        evidence.ledger = ledger.read(folder)
        return evidence


class _Trial:
    def __init__(self, stack, folder, site, jobs, crew, release, evidence, seed):
        self._site, self._jobs, self._crew, self._evidence = site, jobs, crew, evidence
        self._random, self._random_operations = Random(seed), Random(seed)
        self._is_old = crew[0].release != release
        web = [member for member in map(stack.enter_context, crew) if member.port]
        self._visitors = stack.enter_context(workload.Visitors([member.port for member in web]))
        wait_until(lambda: sum(bool(m.is_working) for m in crew) >= 4, 120, "the processes")
        evidence.outages = stack.enter_context(databases.outages_of(site))
        stack.enter_context(watching_health(web, evidence.health))
        self._saboteur = stack.enter_context(faults.Saboteur(Random(seed), site, crew))
        operator = Operator(folder, site, jobs, crew, self._visitors, release, evidence)
        self._operator = stack.enter_context(operator)

    def run(self, rounds, size, only):
        """Each round brings work, a fault and, if the last one is over, an operation."""
        operator, random = self._operator, self._random
        plan = [only] * rounds if only else faults.plan(random, self._site, rounds)
        operations = operator.plan(self._random_operations)
        for number, name in enumerate(plan):
            self._visitors.ask(workload.portion(random, number, size))
            time.sleep(random.uniform(0.05, 0.5))
            if self._is_old and number >= rounds * _SHARE_BEFORE_UPGRADE:
                operator.upgrade()
                self._is_old = False
            if name in operator.operations:
                operator.begin(name)
                operator.finish()
            else:
                self._saboteur.inflict(name)
            if not (only or self._is_old) and operator.is_free:
                operator.begin(next(operations))
            wait_until(self._has_caught_up, 60, "the workers")
        self._finish()

    def _has_caught_up(self):
        if self._visitors.unanswered > _MOST_UNANSWERED:
            return False
        if self._is_old:  # Today's code cannot look at its runs.
            return not self._visitors.unanswered
        if is_behind := len(self._jobs.runs.list(state="ready", limit=_MOST_READY)) == _MOST_READY:
            time.sleep(0.1)  # Asking takes processor time from the workers.
        return not is_behind

    def _finish(self):
        self._evidence.faults = self._saboteur.finish()
        self._operator.finish()
        self._visitors.are_buying = False
        wait_until(lambda: not self._visitors.unanswered, 120, "the app to answer")
        self._evidence.calm_from = time.time()
        _drain(self._jobs, self._crew, self._evidence.calm_from)


def _observer(stack, url, folder):
    """A scheduler that has no jobs and only looks."""
    app = Flask(__name__, instance_path=str(folder))
    app.config.update(JOBS_DATABASE_URL=url, JOBS_MODE="off")
    jobs = JobScheduler(app)
    stack.enter_context(app.app_context())
    stack.enter_context(closing(app.extensions["jobs"].database))
    return jobs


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
            facts = run.result, run.error, slot, run.missed, run.record.parent
            args = tuple(getattr(value, "id", value) for value in (*run.args, *run.kwargs.values()))
            yield run.id, Stored(run.job, str(run.state), *facts, args)
        page = jobs.runs.list(limit=5000, before=page[-1])
