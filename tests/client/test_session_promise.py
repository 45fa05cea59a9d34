"""With `session=`, a run or notification exists exactly when its commit has succeeded.

Each seed is one session that is used at random. `SEEDS=2000 pytest ...` tries more of them.
"""

import json
import os
import random
import signal
from collections import Counter
from typing import NamedTuple

import pytest
import sqlalchemy as sa

from flask_jobs import InvalidValue, job_enqueued
from flask_jobs.client.outbox.moving import Sweeper
from tests.support.shops import disconnect

SEEDS = int(os.environ.get("SEEDS", 5))
SESSION_HOOKS = ["before_flush", "after_flush", "after_flush_postexec", "before_commit"]


class Call(NamedTuple):
    label: str
    named: type | None
    is_run: bool


class Trial:
    """Uses a session at random, and keeps its own account of what each commit has covered."""

    def __init__(self, shop, seed):
        self.shop, self.random = shop, random.Random(seed)
        self.session = shop.db.session.session_factory()
        self.target = shop.ship.using(delay="1h").enqueue(label="the target")
        self.labels = (f"{seed}.{number}" for number in range(1000))
        self.open_calls = [[]]
        """Those of the transaction, and then those of each savepoint that is open in it."""
        self.savepoints = []
        self.committed = []
        self.announced = []
        self.is_prompt = True
        """Whether every commit has returned, so that nothing is left for a worker to move."""
        self.trace = []
        self._due_in_hooks = Counter()
        for hook in SESSION_HOOKS:
            sa.event.listen(self.session, hook, lambda *_, hook=hook: self._in_hook(hook))

    def play(self):
        """Several short transactions, of which the last stays open."""
        endings = [self.commit, self.end_begin_block, self.roll_back, self.close]
        endings += [self.fail_commit] * 2
        for _ in range(6):
            self._work(depth=0)
            self.make(self.random.choice(endings))
        self._work(depth=0)

    def _work(self, depth):
        others = [self.call_from_a_hook, self.add, self.update, self.delete, self.read, self.flush]
        for _ in range(self.random.randint(1, 3)):
            kind = self.random.random()
            if kind < 0.3 and depth < 2:
                self.make(self.savepoint)
                self._work(depth + 1)
                self.make(self.random.choice([self.release, self.roll_back_savepoint, self.read]))
            else:
                self.make(self.call if kind < 0.65 else self.random.choice(others))

    def make(self, move):
        self.trace.append(move.__name__)
        try:
            move()
        except InvalidValue as error:
            self.trace.append(f"(refused: {error})")
            if len(self.shop.models) == 1 or "several databases" not in str(error):
                raise
            self.roll_back()

    def call(self):
        shop, label = self.shop, next(self.labels)
        named = self.random.choice([None, None, *shop.models])
        session = (self.session, named) if named else self.session
        how = self.random.choice(["enqueue", "emit", "notify"])
        self.trace.append(f"({how} {label} in {named and named.__name__})")
        if how == "enqueue":
            shop.ship.using(session=session).enqueue(label=label)
        elif how == "emit":
            shop.jobs.emit("paid", label=label, session=session)
        else:
            assert self.target.notify("paid", label, session=session)
        self.open_calls[-1].append(Call(label, named, how != "notify"))
        if named:  # Shows what has become of that database's part, if the commit fails.
            self.session.execute(sa.insert(named).values(label=label))

    def call_from_a_hook(self):
        self._due_in_hooks[self.random.choice(SESSION_HOOKS)] += 1

    def add(self):
        self.session.add(self._any_model()())

    def update(self):
        self.session.execute(sa.update(self._any_model()).values(count=self.random.randrange(99)))

    def delete(self):
        if row := self.session.scalar(sa.select(self._any_model()).filter_by(label=None).limit(1)):
            self.session.delete(row)

    def read(self):
        self.session.scalar(sa.select(self._any_model()).limit(1))

    def flush(self):
        self.session.flush()

    def savepoint(self):
        self.savepoints.append(self.session.begin_nested())
        self.open_calls.append([])

    def release(self):
        if self.savepoints:
            depth = self.random.randrange(len(self.savepoints))
            self.savepoints[depth].commit()
            self.open_calls[depth] += self._end_savepoints(depth)

    def roll_back_savepoint(self):
        if self.savepoints:
            depth = self.random.randrange(len(self.savepoints))
            self.savepoints[depth].rollback()
            self._end_savepoints(depth)

    def commit(self):
        self.session.commit()
        self.committed += self._end_transaction()

    def end_begin_block(self):
        """As `with session.begin():` ends, which leaves it to the commit to close savepoints."""
        with self.session.get_transaction() or self.session.begin():
            pass
        self.committed += self._end_transaction()

    def fail_commit(self):
        """One database's connection is lost just before its COMMIT."""
        engine = self.session.get_bind(self._any_model())

        def disconnect(connection):
            connection.connection.dbapi_connection.close()

        sa.event.listen(engine, "commit", disconnect)
        try:
            self.commit()
        except sa.exc.DBAPIError:
            self.session.close()
            named = [call for call in self._end_transaction() if call.named]
            self.committed += [call for call in named if self.shop.has_row(call.named, call.label)]
            self.is_prompt = False
        finally:
            sa.event.remove(engine, "commit", disconnect)

    def roll_back(self):
        self.session.rollback()
        self._end_transaction()

    def close(self):
        self.session.close()
        self._end_transaction()

    def play_until_killed(self, ledger):
        """In a fork. It dies with its transaction open, or just after the COMMIT."""

        def die(committed):
            ledger.write_text(json.dumps([[call.label for call in committed], self.trace]))
            os.kill(os.getpid(), signal.SIGKILL)

        def die_if_outermost(session):
            if not session.in_nested_transaction():
                die(self.committed + self._end_transaction())

        self.play()
        self.make(self.call)
        if self.random.random() < 0.8:
            sa.event.listen(self.session, "after_commit", die_if_outermost)
            self.make(self.commit)
        die(self.committed)

    def _in_hook(self, hook):
        if self._due_in_hooks[hook]:
            self._due_in_hooks[hook] -= 1
            self.trace.append(f"(in {hook})")
            self.call()

    def _any_model(self):
        return self.random.choice(self.shop.models)

    def _end_savepoints(self, depth):
        calls = [call for inner in self.open_calls[depth + 1 :] for call in inner]
        del self.savepoints[depth:], self.open_calls[depth + 1 :]
        return calls

    def _end_transaction(self):
        calls, self.open_calls = self.open_calls[0] + self._end_savepoints(0), [[]]
        return calls


def play_here(shop, trial):
    def announce(sender, run):
        trial.announced.append(run.kwargs["label"])

    with job_enqueued.connected_to(announce):
        trial.play()
    labels = sorted(call.label for call in trial.committed)
    if trial.is_prompt:  # Its last transaction is still open.
        assert shop.stored(trial.target) == labels, " ".join(trial.trace)
        runs = [call.label for call in trial.committed if call.is_run]
        assert sorted(trial.announced) == sorted(runs), " ".join(trial.trace)
    trial.close()
    return labels


def play_in_a_fork(shop, trial, ledger):
    disconnect(shop)
    Sweeper.of(shop.client).close()
    if not (pid := os.fork()):
        try:
            trial.play_until_killed(ledger)
        except BaseException as error:  # noqa: BLE001  The parent reports it.
            ledger.write_text(f"{error!r} after {trial.trace}")
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == signal.SIGKILL, ledger.read_text()
    labels, trial.trace = json.loads(ledger.read_text())
    return sorted(labels)


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("binds", [1, 2])
def test_what_is_stored_is_what_was_committed(make_shop, binds, tmp_path):
    shop, total = make_shop(binds), 0
    for seed in range(SEEDS):
        trial = Trial(shop, seed)
        if seed % 5 == 4:
            committed = play_in_a_fork(shop, trial, tmp_path / "ledger")
        else:
            committed = play_here(shop, trial)
        Sweeper.of(shop.client).sweep_all()
        assert shop.stored(trial.target) == committed, " ".join(trial.trace)
        total += len(committed)
        shop.jobs.runs.cancel_all(job="ship")
        shop.jobs.runs.discard_all(job="ship")
    assert total > SEEDS
