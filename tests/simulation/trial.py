"""One seed: some seconds of use and of faults, and then time to settle."""

import itertools
import random
from typing import NamedTuple

import sqlalchemy as sa
from flask import Flask, current_app

from flask_jobs.monitoring.health import read_status
from flask_jobs.worker.options import WorkerOptions
from flask_jobs.worker.worker import Worker
from tests.simulation import app, snapshot
from tests.simulation.checker import Checker
from tests.simulation.machine import Machine
from tests.simulation.scheduler import EPOCH, Process, Scheduler
from tests.simulation.trace import Trace
from tests.simulation.users import MOVES, REACTIONS, User

_MOVES_IN_A_TRIAL = 25
_TIME_TO_SETTLE = 120
_SUDDEN_FAULTS = ("kill", "freeze", "stop", "deploy", "outage")
_FAULTS = (*_SUDDEN_FAULTS, "failed commits", "kills at commits", "hiccups", "crashing jobs")


class Plan(NamedTuple):
    """Each trial has only some of the moves and faults, so that it has many of those."""

    moves: list[str]
    faults: list[str]
    seconds: float
    workers: int
    slow_jobs: float
    failing_jobs: float
    chains: float
    reactions: float

    @classmethod
    def draw(cls, random):
        return cls(
            moves=["enqueue", *(move for move in MOVES if random.random() < 0.6)],
            faults=[fault for fault in _FAULTS if random.random() < 0.25],
            seconds=random.choice([0.1, 2, 8]),
            workers=random.randint(1, 3),
            slow_jobs=random.choice([0, 0.2, 0.7]),
            failing_jobs=random.choice([0.05, 0.4]),
            chains=random.choice([0.1, 0.5]),
            reactions=random.choice([0, 0.3, 0.9]),
        )


class Trial:
    def __init__(self, world, seed):
        self.random = random.Random(seed)
        self.plan = Plan.draw(self.random)
        self.scheduler = Scheduler(self.random)
        self.trace = Trace(self.scheduler)
        self.checker = Checker(self)
        self.machine = Machine(self.scheduler)
        self.engine = world.engine
        self.is_settling = False
        self.pausing = set()
        self._world = world
        self._release = 1
        self._processes = []
        self._numbers = itertools.count(1)
        self._favourites = {}
        self._down_until = 0.0
        self._reactions_left = 2 * _MOVES_IN_A_TRIAL

    def time(self):
        return EPOCH + self.scheduler.now

    def choose(self, options):
        """Each trial keeps to some of the options, so that its moves meet each other more often."""
        if (key := repr(options)) not in self._favourites:
            self._favourites[key] = self.random.choices(options, k=2)
        return self.random.choice(self._favourites[key] if self.random.random() < 0.8 else options)

    def read(self, work):
        return self._world.read(work)

    def release_of_thread(self):
        return self.scheduler.current().process.release

    def play(self):
        self._world.database.write(snapshot.empty_tables)
        with self.engine.begin() as connection:
            for table in ("flask_jobs_outbox", "flask_jobs_step_markers", "reservations"):
                connection.execute(sa.text(f"DELETE FROM {table}"))
        try:
            self._use()
            self._settle()
        finally:
            for process in self._processes:
                self.scheduler.kill(process)
            self.scheduler.reap()

    def transact(self, commit, writes):
        """Around each transaction others may run, and the process or the database may fail."""
        scheduler, thread = self.scheduler, self.scheduler.current()
        is_slow = "hiccups" in self.plan.faults and self.random.random() < 0.1
        scheduler.sleep(0.1 if is_slow and not self.is_settling else 0)
        self._maybe_fail("before a commit" if writes else "in a read")
        result = commit()
        if writes:
            self._maybe_react(self._world.read(self.checker.after_write, thread.name))
            self._maybe_fail("after a commit")
        scheduler.sleep()
        return result

    def start_move(self, move, focus=()):
        web = self.random.choice(self._live("web"))
        user = User(self, self._world.releases[web.release], web.client, focus)
        self.scheduler.start(web, lambda: user.make(move), move)

    def after_the_apps_commit(self):
        """The jobs database has yet to learn of its runs, or of its step."""
        may_die = "kills at commits" in self.plan.faults and not self.is_settling
        if may_die and self.random.random() < 0.3:
            self._die("after a commit of the app's")

    def in_a_job(self, run):
        """One in eight runs ends its worker twice, and so comes to run alone."""
        is_bad = "crashing jobs" in self.plan.faults and run.id[-1] in "01"
        if is_bad and run.crashes < 2 and not self.is_settling:
            self._die("by its job")

    def _maybe_react(self, changed):
        """Races are in the moments after a change, which moves at random times would miss."""
        moves = [move for move in self.plan.moves if move in REACTIONS]
        may_react = moves and self._reactions_left and self._live("web") and not self.is_settling
        if changed and may_react and self.random.random() < self.plan.reactions:
            self._reactions_left -= 1
            run = self.random.choice(changed)
            self.start_move(self.choose(moves), [run.id, *snapshot.relatives(run)])

    def _maybe_fail(self, when):
        if self.scheduler.now < self._down_until:
            raise self._world.database.driver_errors[0]("simulated")
        if self.is_settling:
            return
        faults, chance = self.plan.faults, self.random.random()
        if "kills at commits" in faults and chance > 0.99:
            self._die(when)
        if "failed commits" in faults and chance < 0.03:
            if when != "in a read":
                self.trace.note(f"has an error {when}")
            self.checker.counts[f"error {when}"] += 1
            raise self._world.database.driver_errors[0]("simulated")

    def _die(self, when):
        self.trace.note(f"is killed {when}")
        self.scheduler.kill(self.scheduler.current().process)
        self.scheduler.raise_if_dead()

    def _use(self):
        plan, random = self.plan, self.random
        weights = [MOVES[move] * random.choice([1, 1, 5]) for move in plan.moves]
        faults = [fault for fault in plan.faults if fault in _SUDDEN_FAULTS]
        for move in random.choices(plan.moves, weights, k=_MOVES_IN_A_TRIAL):
            self._replace_the_dead()
            self.start_move(move)
            self._wait(random.expovariate(_MOVES_IN_A_TRIAL / plan.seconds))
            if faults and self._live() and random.random() < 0.1:
                getattr(self, f"_{random.choice(faults)}")(random.choice(self._live()))

    def _settle(self):
        """With no more faults and nothing paused, all work must come to an end."""
        self._wait(1 + max(0, self._down_until - self.scheduler.now))
        self.is_settling = True
        self._replace_the_dead()
        while any(not p.is_dead and p.kind == "web" and self._is_busy(p) for p in self._processes):
            self._wait(0.5)
        self._operate(self._lift_pauses)
        self._see_a_slot_fire()
        self._operate(lambda jobs: [jobs.schedules.pause(name) for name in ("skipper", "queuer")])
        for _ in range(_TIME_TO_SETTLE):
            self._replace_the_dead()
            self._wait(1)
            leftovers = self._world.read(snapshot.leftovers)
            if not (self.checker.unfinished() or self.checker.lacks_committed_runs() or leftovers):
                break
            self._operate(self._answer_endless_waits)
        thaw = max(process.frozen_until for process in self._live())
        self._wait(1 + max(0, thaw - self.scheduler.now))  # For the last signals.
        self._operate(self._check_health)
        was_calm = not self.plan.faults
        self.checker.check_end(self._world.read(snapshot.leftovers), was_calm=was_calm)
        self._wait(0)

    def _lift_pauses(self, jobs):
        self.checker.paused_until.clear()
        jobs.queues.resume_all()
        for name in ("listener", "ledger"):
            jobs.schedules.resume(name)

    def _see_a_slot_fire(self):
        began = self.time()
        while not self.checker.has_slot_since(began):
            self.checker.require(self.time() < began + _TIME_TO_SETTLE, "schedules go on")
            self._replace_the_dead()
            self._wait(0.5)

    def _answer_endless_waits(self, jobs):
        """Some runs rightly wait for a person."""
        notified = self._world.read(snapshot.notified_runs)
        for run in self.checker.unfinished():
            wait = self.checker.stored.steps.get((run.id, "go"))
            # Cancelling an earlier one may have ended it, and it may have been pruned since.
            if run.deadline or not (found := jobs.runs.get(run.id)):
                continue
            if self.checker.awaits_a_retry(run):
                found.cancel()
            elif wait and not (wait.until or wait.finished_at or run.id in notified):
                found.notify("go", self.checker.new_label())

    def _check_health(self, jobs):
        status = read_status(current_app.extensions["jobs"])
        faults = [problem.fault for problem in status.problems]
        self.checker.require(status.is_healthy, f"health passes once all is done, not {faults}")

    def _operate(self, work):
        web = self._live("web")[-1]

        def operate():
            with web.client.app.app_context():
                work(self._world.releases[web.release])

        self.scheduler.start(web, operate, "settle")
        while self._is_busy(web):
            self._wait(0.01)

    def _replace_the_dead(self):
        if not [web for web in self._live("web") if web.release == self._release]:
            self._start_process("web")
        current = [w for w in self._live("worker") if w.release == self._release]
        for _ in range(self.plan.workers - len([w for w in current if not w.is_stopping])):
            self._start_worker()

    def _start_worker(self):
        process = self._start_process("worker")
        options = WorkerOptions(
            "worker", threads=self.random.randint(1, 3), should_stop=lambda: process.is_stopping
        )

        def work():
            worker = Worker(process.client, options)
            process.stop = worker.stop
            try:
                worker.run()
            finally:
                worker.sign_off()
            self.scheduler.kill(process)

        self.scheduler.start(process, work, "loop")

    def _start_process(self, kind):
        process = Process(f"{kind}-{next(self._numbers)}")
        process.kind, process.release, process.is_stopping = kind, self._release, False
        process.host, process.stop = self.random.choice("ab"), lambda: None
        flask_app = Flask("simulation", root_path=self._world.folder, static_folder=None)
        flask_app.config.update(
            JOBS_DATABASE_URL=self._world.url,
            JOBS_MODE="off",
            JOBS_HOST_NAME=process.name,
            JOBS_LEASE=app.LEASE,
            JOBS_SHUTDOWN_TIMEOUT=1,
            JOBS_MAX_POLL_INTERVAL=1,
        )
        self._world.releases[self._release].init_app(flask_app)
        flask_app.extensions["trial"] = self
        process.client = flask_app.extensions["jobs"]
        process.client.database = self._world.database
        self._processes.append(process)
        return process

    def _kill(self, process):
        self.trace.note(f"{process.name} is killed")
        self.scheduler.kill(process)

    def _freeze(self, process):
        seconds = self.random.uniform(0.5, 3 * app.LEASE)
        self.trace.note(f"{process.name} is frozen for {seconds:.1f} s")
        process.frozen_until = max(process.frozen_until, self.scheduler.now + seconds)

    def _stop(self, process):
        if process.kind == "worker":
            self.trace.note(f"{process.name} is told to stop")
            process.is_stopping = True
            process.stop()

    def _outage(self, process):
        seconds = self.random.choice([0.1, 1, 1.5 * app.LEASE])
        self.trace.note(f"the database is down for {seconds} s")
        self._down_until = max(self._down_until, self.scheduler.now + seconds)

    def _deploy(self, process):
        """The old release's other workers go on beside the new ones."""
        self.trace.note("release 2 is deployed")
        self._release = 2
        self._stop(process)

    def _live(self, kind=None):
        return [p for p in self._processes if not p.is_dead and kind in (None, p.kind)]

    def _is_busy(self, process):
        moves = (thread for thread in process.threads if thread.name in (*MOVES, "settle"))
        return any(thread.is_alive() for thread in moves)

    def _wait(self, seconds):
        self.scheduler.reap()
        self.scheduler.run(self.scheduler.now + seconds)
