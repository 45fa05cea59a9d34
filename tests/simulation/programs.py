"""Random workflows. Each is executed undisturbed, and again with a kill at each point in turn."""

import asyncio
import itertools
import random
from collections import Counter
from contextlib import suppress
from tempfile import TemporaryDirectory
from unittest.mock import patch

import sqlalchemy as sa
from flask import Flask
from sqlalchemy.orm import Session

from flask_jobs import Ending, Fail, JobScheduler, Snooze, StepFailed, current_run
from flask_jobs.client.outbox import moving
from flask_jobs.execution.claim import current_claim
from flask_jobs.testing import JobTester
from flask_jobs.worker.rescue import rescue

_STEPS = ["succeeds", "succeeds", "fails once", "always fails", "gives up", "snoozes once"]
_STEPS += [f"{kind} with a session" for kind in ("succeeds", "fails once", "gives up")]


def draw(chance, is_async):
    """A list of statements. Each is `(kind, name, *blocks)`."""
    names = map(str, itertools.count())

    def block(depth, may_wait=True):
        return [statement(depth, may_wait) for _ in range(chance.randint(1, 2 + (depth == 2)))]

    def statement(depth, may_wait):
        kinds = _STEPS + ["wait", "wait_for", "gather"] * may_wait
        nested = ["except", "except", "finally", "loop", *["side by side"] * 2 * is_async]
        kind = chance.choice(nested if depth and chance.random() < 0.6 else kinds)
        may_wait &= kind != "side by side"
        blocks = [block(depth - 1, may_wait) for _ in range(2 * (kind in nested))]
        return (kind, next(names), *blocks)

    return block(2)


class Execution:
    """One run of a program. `kill_at` counts the points that it passes, in all its attempts."""

    def __init__(self, program, is_async, engine, kill_at=None):
        self._engine = engine
        self._program, self._is_async, self._kill_at = program, is_async, kill_at
        self.points = 0
        self.paths = []
        """For each attempt, the outcomes that the job was given, in their order."""
        self._calls = Counter()
        self.repeated = []
        """The steps that were called although they had a final outcome."""

    async def attempt(self, child):
        self._child = child
        self.paths.append([])
        await self._block(self._program, "")

    def _point(self):
        """A worker that has lost its claim stores nothing more, like one that is dead."""
        self.points += 1
        if self.points == self._kill_at:
            claim = current_claim.get()
            claim.client.database.write(rescue)
            claim.stop(Ending.LOST)

    async def _block(self, block, turn):
        for kind, name, *blocks in block:
            self._point()
            await self._statement(kind, name + turn, turn, *blocks)

    async def _statement(self, kind, name, turn, first=None, second=None):
        if kind == "except":
            try:
                await self._block(first, turn)
            except StepFailed:
                await self._block(second, turn)
        elif kind == "finally":
            try:
                await self._block(first, turn)
            finally:
                await self._block(second, turn)
        elif kind == "loop":
            for again in "ab":
                await self._block(first, turn + again)
        elif kind == "side by side":
            await asyncio.gather(*(self._branch(block, turn) for block in (first, second)))
        else:
            await self._note(name, self._call(kind, name))

    async def _branch(self, block, turn):
        with suppress(StepFailed):
            await self._block(block, turn)

    async def _note(self, name, outcome):
        path = self.paths[-1]
        try:
            path.append((name, await outcome))
        except StepFailed as failure:
            path.append((name, failure.error))
            raise
        except TimeoutError:
            path.append((name, "timed out"))

    async def _call(self, kind, name):
        method, arguments = {
            "wait": ("wait", ["1m"]),
            "wait_for": ("wait_for", ["1m"]),
            "gather": ("gather", [[self._child.prepare(name)]]),
        }.get(kind, ("step", [self._function, kind, name]))
        run = current_run
        if kind.endswith("with a session"):
            run, arguments = run.using(session=(session := self._session())), [*arguments, session]
        if self._is_async:
            outcome = await getattr(run, f"{method}_async")(name, *arguments)
        else:
            outcome = getattr(run, method)(name, *arguments)
        return outcome.results() if kind == "gather" else outcome

    def _session(self):
        session = Session(self._engine)
        for moment in ("before_commit", "after_commit"):
            sa.event.listen(session, moment, lambda _: session.info.get("wrote") and self._point())
        return session

    def _function(self, kind, name, session=None):
        claim = current_claim.get()
        stored = claim.client.handle(claim.run).steps()
        self.repeated += [name for step in stored if step.name == name and step.finished_at]
        self._calls[name] += 1
        self._point()
        if session:
            session.execute(
                sa.text("INSERT INTO written VALUES (:id, :name)"),
                {"id": claim.run.id, "name": name},
            )
            session.info["wrote"] = True
        if kind == "snoozes once" and self._calls[name] == 1:
            raise Snooze(1)
        if kind.startswith("gives up"):
            raise Fail(name)
        if kind == "always fails" or (kind.startswith("fails once") and self._calls[name] == 1):
            raise ConnectionError(name)
        return name


def check(seed):
    """Returns how many kills it has tried."""
    chance = random.Random(seed)
    program = draw(chance, is_async := chance.random() < 0.5)
    jobs = JobScheduler(app := Flask(__name__))
    app.testing = True
    child, executions = jobs.job(repr), []

    async def as_async():
        await executions[-1].attempt(child)

    def as_plain():
        with suppress(StopIteration):  # It awaits nothing that waits.
            executions[-1].attempt(child).send(None)

    flow = jobs.job(as_async if is_async else as_plain, attempts=2, retry_in=0)
    tester, folder = JobTester(app), TemporaryDirectory()
    jobs.use_outbox(engine := sa.create_engine(f"sqlite:///{folder.name}/app.db"))
    sa.event.listen(engine, "connect", lambda driver, _: driver.execute("PRAGMA synchronous = OFF"))
    with engine.begin() as connection:
        connection.execute(sa.text("CREATE TABLE written (run text, step text)"))

    def execute(kill_at=None):
        executions.append(execution := Execution(program, is_async, engine, kill_at))
        run = flow.enqueue()
        tester.advance("1d")
        *earlier, path = execution.paths
        about = f"Seed {seed}, killed at {kill_at}: {program}"
        assert not execution.repeated, about
        assert all(path[: len(other)] == other for other in earlier), f"{about}\n{execution.paths}"
        with engine.connect() as connection:
            rows = connection.scalars(
                sa.text("SELECT step FROM written WHERE run = :id"), {"id": run.id}
            )
            stored = [s.name for s in run.steps() if s.record.marker and s.state == "succeeded"]
            assert sorted(rows) == sorted(stored), about
        return run.refresh().state, run.error, sorted(path, key=lambda outcome: outcome[0])

    try:
        with app.app_context(), patch.object(moving, "must_survive_a_crash", lambda *_: True):
            undisturbed = execute()
            assert undisturbed[0] in ("succeeded", "failed")
            for point in range(1, 1 + (points := executions[0].points)):
                assert execute(point) == undisturbed, f"Seed {seed}, killed at {point}: {program}"
    finally:
        tester.close()
        engine.dispose()
        folder.cleanup()
    return points
