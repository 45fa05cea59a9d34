"""Any order of commands leaves the store as it leaves a plain model, on each database."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from flask_jobs.database import transaction
from flask_jobs.database.sqlite import SQLite
from flask_jobs.lifecycle import attempts, due_runs, enqueuing, pruning, steering
from flask_jobs.model.runs import Ending, Outcome, RunRecord
from flask_jobs.store import claims, lanes, runs, stats

DAY = 86_400
ENDED = ("succeeded", "failed", "cancelled")
WORKERS = ("ann", "bob")
PICK = st.integers(0, 7)


@dataclass
class Plain:
    """A run, as the manual describes it."""

    id: str
    stage: str
    run_at: float
    priority: int
    keep: float
    name: str | None
    unique: bool
    """Whether it is the one call that is enqueued as unique, and has never started."""
    waits_for: set[str] = field(default_factory=set)
    attempt: int = 0
    crashes: int = 0
    claim: RunRecord | None = None
    asked_to_stop: bool = False
    kept_until: float | None = None
    checkpoint: str | None = None
    result: str | None = None


class Store(RuleBasedStateMachine):
    def __init__(self, database):
        super().__init__()
        self.read, self.write = database.read, database.write
        self.now = 1e9
        database.clock = lambda: self.now
        self.write(transaction.empty_tables)
        self.model = {}
        self.made = []
        self.claims = []
        """Every claim ever made, the lapsed ones too."""
        self.ended = Counter()

    def find(self, condition):
        return [run for run in self.model.values() if condition(run)]

    def pick(self, items, number):
        return list(items)[-1 - number % len(items)]

    def wait(self, run, until):
        run.stage, run.run_at = "ready" if until <= self.now else "later", until

    def end(self, run, stage):
        run.stage = stage
        run.kept_until = self.now + (90 * DAY if stage == "failed" else run.keep)
        self.ended[stage] += 1
        for child in self.find(lambda child: run.id in child.waits_for):
            if stage == "succeeded":
                child.waits_for.discard(run.id)
            elif child.stage == "blocked":
                self.end(child, "cancelled")
            if child.stage == "blocked" and not child.waits_for:
                self.wait(child, max(child.run_at, self.now))

    def is_needed(self, run):
        return bool(self.find(lambda child: run.id in child.waits_for and child.stage not in ENDED))

    def holder(self, name):
        return self.find(lambda run: name and run.name == name and run.stage not in ENDED)

    @rule(
        delay=st.sampled_from([0, 0, 60]),
        priority=st.integers(0, 1),
        keep=st.sampled_from([0, DAY]),
        identity=st.sampled_from([None, None, "named", "unique"]),
        after=st.lists(PICK, max_size=2),
    )
    def enqueue(self, delay, priority, keep, identity, after):
        name, unique = "x" if identity == "named" else None, identity == "unique"
        if unique:  # Only calls with the same options are the same work.
            delay, priority, keep, after = 0, 0, DAY, []
        parents = {self.pick(self.model, number) for number in after if self.model}
        run = Plain(f"{len(self.made):04}", "", 0, priority, keep, name, unique)
        self.made.append(run.id)
        self.wait(run, self.now + delay)
        arguments = "same" if unique else run.id
        record = RunRecord(run.id, "job", arguments, "0", "default", priority, run.stage)._replace(
            enqueued_at=self.now,
            run_at=run.run_at,
            kept_for=keep,
            name=name,
            fingerprint="same" if unique else None,
        )

        [stored] = self.write(enqueuing.add, [record], self.read(runs.lock, list(parents)))

        stages = {parent: self.model[parent].stage for parent in parents}
        is_doomed = {"failed", "cancelled"} & set(stages.values())
        twins = self.find(lambda other: unique and other.unique and other.stage not in ENDED)
        if taken := self.holder(name) or twins:
            assert stored.id in [other.id for other in taken]
            return
        run.waits_for = {parent for parent in parents if stages[parent] != "succeeded"}
        if is_doomed:
            self.end(run, "cancelled")
        elif run.waits_for:
            run.stage = "blocked"
        self.model[run.id] = run
        assert stored.id == run.id

    @precondition(lambda self: self.find(lambda run: run.stage == "ready"))
    @rule(worker=st.sampled_from(WORKERS), count=st.integers(1, 3))
    def claim(self, worker, count):
        def take(db):
            [lane] = lanes.lanes(db)
            alone = lanes.among(db, [lane.first_id], even_alone=True) if lane.crashes >= 2 else []
            ids = [candidate.id for candidate in alone or lanes.front(db, lane.lane, count)]
            return attempts.take(db, ids, worker, starting=ids, at_most_once=False, sensitive=False)

        taken = self.write(take)

        ready = self.find(lambda run: run.stage == "ready")
        ready.sort(key=lambda run: (-run.priority, run.run_at, run.id))
        due = ready[:1] if ready[0].crashes >= 2 else [r for r in ready if r.crashes < 2][:count]
        assert {record.id for record in taken} == {run.id for run in due}
        for record in sorted(taken):
            run = self.model[record.id]
            run.stage, run.claim, run.unique = "running", record, False
            run.attempt += 1
            self.claims.append(record)

    def held(self, claim):
        return next(iter(self.find(lambda run: run.claim is claim)), None)

    @precondition(lambda self: self.claims)
    @rule(
        number=PICK,
        ending=st.sampled_from(list(Ending)),
        retry_in=st.sampled_from([None, 0, 60]),
    )
    def settle(self, number, ending, retry_in):
        claim = self.pick(self.claims, number)
        result = f'"{claim.id} {claim.claims}"'

        changed = self.write(
            attempts.store_outcomes, [Outcome(claim, ending, result, "why", None, retry_in)]
        )

        run = self.held(claim)
        assert bool(changed) == bool(run)
        if run:
            run.claim = None
            self.account_for(run, ending, result, retry_in)

    def account_for(self, run, ending, result, retry_in):
        if ending == "succeeded":
            run.result = result
            self.end(run, "succeeded")
        elif run.asked_to_stop:
            self.end(run, "cancelled")
        elif ending == "waiting":
            self.wait(run, self.now + (retry_in or 0))
            run.attempt, run.crashes = run.attempt - 1, 0
        elif ending in ("failed", "timed out"):
            if retry_in is None:
                self.end(run, "failed")
            else:
                self.wait(run, self.now + retry_in)
        elif ending == "lost" and run.crashes == 4:
            self.end(run, "failed")
        else:
            run.stage = "ready"
            run.attempt -= 1
            run.crashes += ending == "lost"

    @precondition(lambda self: self.find(lambda run: run.claim))
    @rule(worker=st.sampled_from(WORKERS))
    def lose_a_worker(self, worker):
        lost = self.find(lambda run: run.claim and run.claim.worker == worker)
        self.write(
            attempts.store_outcomes, [Outcome(run.claim, Ending.LOST, error="gone") for run in lost]
        )
        for run in lost:
            run.claim = None
            self.account_for(run, "lost", None, None)

    @precondition(lambda self: self.claims)
    @rule(number=PICK)
    def save_checkpoint(self, number):
        claim = self.pick(self.claims, number)
        was_saved = self.write(claims.save_checkpoint, claim._replace(checkpoint=str(number)))
        run = self.held(claim)
        assert was_saved == bool(run)
        if run:
            run.checkpoint = str(number)

    @precondition(lambda self: self.model)
    @rule(number=PICK)
    def cancel(self, number):
        run = self.pick(self.model.values(), number)
        self.write(steering.cancel, [run.id])
        if run.stage == "running":
            run.asked_to_stop = True
        elif run.stage not in ENDED:
            self.end(run, "cancelled")

    @precondition(lambda self: self.model)
    @rule(number=PICK)
    def retry(self, number):
        run = self.pick(self.model.values(), number)
        self.write(steering.retry, [run.id])
        if run.stage == "later":
            self.wait(run, self.now)
        elif run.stage in ("failed", "cancelled") and not self.holder(run.name):
            if run.waits_for - self.model.keys():
                return  # A parent that it needs has been deleted.
            self.wait(run, self.now)
            run.crashes, run.asked_to_stop, run.kept_until = 0, False, None
            if run.waits_for:
                run.stage = "blocked"

    @precondition(lambda self: self.model)
    @rule(number=PICK)
    def discard(self, number):
        run = self.pick(self.model.values(), number)
        may_go = run.stage in ENDED and not self.is_needed(run)
        assert self.write(pruning.delete, [run.id]) == [run.id] * may_go
        if may_go:
            del self.model[run.id]

    @precondition(lambda self: self.model)
    @rule(seconds=st.sampled_from([1, 60, DAY, 90 * DAY]))
    def let_time_pass(self, seconds):
        self.now += seconds
        self.write(due_runs.promote, 1000)
        self.write(pruning.delete_expired)
        self.write(stats.fold)
        for run in self.find(lambda run: run.stage == "later"):
            self.wait(run, run.run_at)
        for run in self.find(lambda run: run.kept_until and run.kept_until <= self.now):
            if self.is_needed(run):
                run.kept_until = self.now + DAY
            else:
                del self.model[run.id]

    @invariant()
    def the_store_agrees_with_the_model(self):
        self.read(self.compare)

    def compare(self, db):
        def facts(run):
            return run.stage, run.run_at, run.attempt, run.kept_until, run.checkpoint, run.result

        stored = {run.id: facts(run) for run in runs.select(db, "true")}
        assert stored == {run.id: facts(run) for run in self.model.values()}
        assert stats.total(db).ended == Counter(self.ended)
        for worker in WORKERS:
            assert claims.held_by(db, worker) == {
                run.claim.claim_id: run.asked_to_stop
                for run in self.model.values()
                if run.claim and run.claim.worker == worker
            }
        owners = "SELECT run FROM flask_jobs.attempts UNION SELECT run FROM flask_jobs.holds"
        assert set(db.column(owners)) <= stored.keys()


def test_the_store_behaves_as_the_model_does(shop):
    database = shop.extensions["jobs"].database
    phases, examples = [Phase.generate], 15  # Shrinking takes minutes on PostgreSQL.
    if database.kind == "sqlite":
        database = SQLite(database.path, durable=False)
        phases, examples = [Phase.generate, Phase.shrink], 100
    with closing(database):
        run_state_machine_as_test(
            lambda: Store(database),
            settings=settings(
                max_examples=examples,
                phases=phases,
                stateful_step_count=50,
                derandomize=True,
                deadline=None,
                database=None,
                suppress_health_check=list(HealthCheck),
            ),
        )
