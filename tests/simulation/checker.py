"""The manual's promises, checked after every transaction and once the trial has settled."""

import math
from collections import Counter, defaultdict
from contextlib import contextmanager

from flask_jobs.model.runs import PAST_DEADLINE
from flask_jobs.model.values import codec
from tests.simulation import app, snapshot
from tests.simulation.snapshot import Snapshot, keywords

ENDED = ("succeeded", "failed", "cancelled", "skipped")
_RETRIES = ("retry", "retry_all", "retry_batch")
_DISCARDS = ("discard", "discard_all", "erase")


class Broken(AssertionError):
    """A promise was broken. `runs` are the ids of those that it is about."""

    def __init__(self, promise, runs):
        super().__init__(promise)
        self.promise, self.runs = promise, runs


class Checker:
    def __init__(self, trial):
        self._trial = trial
        self.stored = Snapshot({}, {}, set())
        self.seen = {}
        """Every run that was ever stored, as it last was."""
        self.counts = Counter()
        """What has happened, so that a test can show that the trials reach it."""
        self._heartbeats = {}
        self._labels = []
        self._runs_of_label = defaultdict(set)
        self._committed, self._rolled_back = set(), set()
        self._due, self._stored_at = {}, {}
        self._paused = {}
        self.paused_until = {}
        """For the job "rated", by key. None stands for all."""
        self.delivered = set()
        """The idempotency keys of calls that have returned."""
        self._holders_of_once = {}
        self._notified_once = set()
        self._undone = set()
        self._to_cancel = {}
        """For each thread that is in `cancel_all`, the runs that it began with."""
        self._cancelled_in_bulk = set()
        self._slots = set()
        self._failures = Counter()
        self._starts = defaultdict(list)
        self._ever = defaultdict(set)
        """For each run, the stages that it has had."""
        self._retried = set()
        self._executed, self._returned = set(), set()
        self._notified_at = {}
        self._receivers, self._gathered = {}, {}
        self._endings, self._signals = Counter(), Counter()

    def require(self, condition, promise, *runs):
        if not condition:
            self._trial.scheduler.fail(Broken(promise, runs))

    # What users have been told.

    def new_label(self):
        self._labels.append(f"call-{len(self._labels) + 1}")
        return self._labels[-1]

    def due(self, label, at):
        self._due[label] = at

    def acknowledged(self, label):
        self.require(self._runs_of_label[label], "a call that has returned has its run")

    def committed(self, *labels):
        self._committed.update(labels)

    def rolled_back(self, *labels):
        self._rolled_back.update(labels)

    def started_runs(self):
        return {run.id for run in self.seen.values() if run.started_at and not run.ahead}

    def merged(self, run_id, started_before):
        self.require(run_id not in started_before, "a merged call's work is yet to start", run_id)

    def notified(self, run_id):
        self._notified_at.setdefault(run_id, self._trial.time())

    @contextmanager
    def notifying(self, run_id, once):
        is_repeat = once and run_id in self._notified_once
        yield (value := self.new_label())
        if once and value in self._trial.read(snapshot.unread_values):
            self.require(not is_repeat, "a repeated notification has no effect", run_id)
            self._notified_once.add(run_id)

    @contextmanager
    def paused(self, scope):
        self._paused[scope] = set(self._labels)
        try:
            yield
        finally:
            del self._paused[scope]

    @contextmanager
    def cancelling_all(self):
        thread = self._trial.scheduler.current()
        self._to_cancel[thread] = {run.id for run in self.unfinished()} - self._retried
        try:
            yield
        finally:
            del self._to_cancel[thread]

    # What jobs and receivers see.

    @contextmanager
    def execution(self, run):
        trial, claim = self._trial, (run.id, run.claims)
        trial.scheduler.raise_if_dead()
        self.require(claim not in self._executed, "a claim is executed once", run.id)
        self._executed.add(claim)
        yield
        self._returned.add(claim)

    def step_begins(self, run, name):
        self._trial.scheduler.raise_if_dead()
        step = self.stored.steps.get((run.id, name))
        if step and self._holds(run):
            self.require(step.state != "succeeded", "a stored step is not repeated", run.id)

    def step_returns(self, run, name, result):
        if self._holds(run):
            stored = self.stored.steps.get((run.id, name))
            is_same = stored and stored.result == str(result)
            self.require(is_same, "a step returns what is stored", run.id)

    def gathered(self, run, states):
        if self._holds(run):
            first = self._gathered.setdefault(run.id, states)
            self.require(first == states, "a gather gives the same in every replay", run.id)

    def undoes(self, run_id):
        self._trial.scheduler.raise_if_dead()
        run = self.stored.runs.get(run_id)
        if run and run.finished_at and (step := self.stored.steps.get((run_id, "first"))):
            self.counts["undo"] += 1
            self._check_rows(run, step, "a listener knows what was committed")

    def _check_rows(self, run, step, promise):
        expected = keywords(run)["reserves"] and step is not None and step.state == "succeeded"
        self.require(snapshot.reservations(self._trial.engine)[run.id] == expected, promise, run.id)

    def received(self, run, value):
        self.counts["notification"] += 1
        self.require(value not in self._rolled_back, "nothing is left of a rollback", run.id)
        first = self._receivers.setdefault(run.id, value)
        self.require(first == value, "a wait returns the same in every replay", run.id)

    def signalled(self, run_id):
        self._trial.scheduler.raise_if_dead()
        self._signals[run_id] += 1
        is_due = self._signals[run_id] <= self._endings[run_id]
        self.require(is_due, "job_finished is sent at most once for each ending", run_id)

    def _holds(self, run):
        stored = self.stored.runs.get(run.id)
        return stored and stored.stage == "running" and stored.claims == run.claims

    # What is stored.

    def after_write(self, db, move):
        """`move` names the thread that has written. Returns the runs that have changed."""
        before, self.stored = self.stored, self.stored.read_again(db)
        changed = self._compare(before, move) if self.stored is not before else []
        self._heartbeats |= snapshot.last_heartbeats(db)
        return changed

    def _compare(self, before, move):
        runs, written = self.stored.runs, self.stored.written
        pairs = [(before.runs.get(run_id), runs.get(run_id)) for run_id in written]
        changed = [(old, run) for old, run in pairs if run and run != old]
        for old, run in changed:
            self.seen[run.id] = run
            self._ever[run.id].add(run.stage)
            self._trial.trace.changed(old, run)
        for old, run in changed:
            self._check_stage(old, run)
            if old is None:
                self._check_new(run)
            else:
                self._check_change(old, run, move)
            if run.claims > (old.claims if old else 0):
                self._check_start(old or run, run)
        self._check_listeners(changed)
        for old, run in pairs:
            if run and run.stage not in ENDED[1:]:
                is_right = (run.stage == "blocked") == (run.id in self.stored.held)
                self.require(is_right, "a run is blocked exactly when it has a hold", run.id)
            elif old and not run:
                self._trial.trace.note("deleted", old.id)
                self._check_deleted(old, move)
        concerned = {*written, *(run.parent for pair in pairs for run in pair if run)}
        for key, step in self.stored.steps.items():
            if step.run in concerned:
                self._check_step(before.steps.get(key), step)
        for run_id, name in sorted(before.steps.keys() - self.stored.steps.keys()):
            has_succeeded = before.steps[run_id, name].state == "succeeded"
            self.require(not (has_succeeded and run_id in runs), "a stored step stays", run_id)
        return [run for _, run in changed]

    def _check_stage(self, old, run):
        is_ended = run.stage in ENDED
        self.require(is_ended == bool(run.finished_at), "only an ended run has an end", run.id)
        if is_ended and (old is None or old.finished_at != run.finished_at):
            self._endings[run.id] += run.stage != "skipped"
            self.counts[run.stage] += 1

    def _check_listeners(self, changed):
        ended = [
            run.id
            for old, run in changed
            if run.job == "flow" and run.stage in ENDED[1:3] and not (old and old.finished_at)
        ]
        made = [keywords(run)["run"].id for old, run in changed if run.job == "undo" and not old]
        is_right = sorted(ended) == sorted(made)
        self.require(is_right, "an end is stored with its listener's run", *ended, *made)

    def _live_runs_beside(self, run):
        """The unfinished runs of its schedule that are no backfill's."""
        others = [r for r in self.unfinished() if r.schedule == run.schedule and r.id != run.id]
        return [other.id for other in others if not other.backfill]

    def _check_new(self, run):
        self._stored_at[run.id] = self._trial.time()
        if run.once:
            first = self._holders_of_once.setdefault(run.once, run.id)
            self.require(first == run.id, "an idempotency key makes one run", first, run.id)
        if source := self.stored.runs.get(
            run.parent or getattr(keywords(run).get("run"), "id", "")
        ):
            self.require(run.meta == source.meta, "children and listeners inherit meta", run.id)
        if run.stage == "skipped" and run.schedule:
            self.require(self._live_runs_beside(run), "a backfill makes no slot skip", run.id)
        if run.job == "ledger" and run.stage == "ready":
            held = [r for r in self.unfinished() if r.job == run.job and r.stage == "blocked"]
            passed = [other.id for other in held if self._is_ahead(other, run)]
            self.require(not passed, "an ordered event waits behind held ones", run.id, *passed)
        if run.slot and not run.backfill:
            slot = (run.schedule, run.slot)
            self.require(slot not in self._slots, "a slot makes at most one run", run.id)
            self._slots.add(slot)
        if (label := keywords(run).get("label", "same")) != "same":
            self._runs_of_label[label].add(run.id)
            twins = self._runs_of_label[label]
            self.require(len(twins) == 1, "a call makes at most one run", *twins)

    def _check_change(self, old, run, move):
        if old.stage == "succeeded":
            self.require(run.stage == "succeeded", "a success is final", run.id)
        elif run.stage == "succeeded":
            has_returned = (run.id, run.claims) in self._returned and old.stage == "running"
            self.require(has_returned, "a run succeeds only by its present claim's job", run.id)
        if move in _RETRIES:
            self._due.pop(keywords(run).get("label"), None)
        if old.stage in ENDED and old.finished_at != run.finished_at:
            is_asked = move in _RETRIES or run.parent in self._retried
            self.require(is_asked, "only a retry by hand revives a run", run.id)
            self._due.pop(keywords(run).get("label"), None)
            self.require(run.id not in self._undone, "what may be undone is not retried", run.id)
            self._retried.add(run.id)
            del self._failures[run.id]
            self.counts["retry"] += 1
        if run.id in self._to_cancel.get(self._trial.scheduler.current(), ()):
            self._check_not_freed(old, run)
            self._cancelled_in_bulk.add(run.id)
        if old.stage == "running" and run.stage in ("later", "failed") and run.error:
            self._check_attempts(run)
        if run.error == PAST_DEADLINE and not old.finished_at:
            self.counts["deadline"] += 1
            is_past = run.deadline <= self._trial.time()
            self.require(is_past and run.stage != "later", "a deadline ends a run on time", run.id)
        if run.crashes > old.crashes:
            self.counts["rescue"] += 1
            silence = self._trial.time() - self._heartbeats.get(old.worker, 0)
            is_gone = silence >= app.LEASE or self._trial.machine.has_ended(old.worker)
            self.require(is_gone, "a run is not taken from a live worker", run.id)
            is_over = run.job != "fragile" or run.stage in ENDED
            self.require(is_over, "rerun_interrupted=False is not run again", run.id)

    def _check_not_freed(self, old, run):
        others = [*self.stored.children(run.id), *self._prerequisites(run)]
        causes = [
            other.id
            for other in others
            if other.finished_at == self._trial.time() and not self._was_doomed(other)
        ]
        is_freed = old.stage == "blocked" and run.stage == "ready" and run.id not in self._retried
        self.require(not (is_freed and causes), "cancel_all frees no run", run.id, *causes)

    def _was_doomed(self, run):
        """Whether it follows from another end. `cancel_all` helps with any fan-out that is open."""
        return any(
            other.stage in ("failed", "cancelled")
            and (other.id not in self._cancelled_in_bulk or self._was_doomed(other))
            for other in self._prerequisites(run)
        )

    def _prerequisites(self, run):
        return filter(None, map(self.stored.runs.get, keywords(run).get("needs", ())))

    def _check_attempts(self, run):
        if run.job in ("flow", "batch") or run.schedule:  # Steps and slots change the count.
            return
        self._failures[run.id] += 1
        is_last = self._failures[run.id] == app.ATTEMPTS
        if run.stage == "later" or run.error.endswith("Trouble"):
            self.require(is_last == (run.stage == "failed"), "a run gets its attempts", run.id)

    def _check_start(self, old, run):
        now, given, require = self._trial.time(), keywords(run), self.require
        self.counts["claimed ahead" if run.ahead else "start"] += 1
        self.counts["alone"] += old.crashes >= 2
        require(old.stage not in ENDED, "an ended run does not start", run.id)
        require(not old.cancel_requested, "a cancelled run does not start", run.id)
        require(now >= self._due.get(given.get("label"), 0), "a run waits for its time", run.id)
        has_expired = old.start_by and not old.started_at and old.start_by <= now
        require(not has_expired, "an expired run does not start", run.id)
        require(now < (old.deadline or math.inf), "nothing starts past its deadline", run.id)
        if run.job == "rated":
            until = max(self.paused_until.get(key, 0) for key in (None, run.key))
            require(now >= until, "a pause lasts until its time", run.id)
        if run.backfill and not old.claims:
            self.counts["backfill"] += 1
            live = self._live_runs_beside(run)
            require(not live, "a backfill gives way to live slots", run.id, *live)
        if run.job == "undo" and not old.claims:
            self._check_undo(given["run"].id, run)
        needs_new_code = run.job == "newer" or "more" in given
        has_code = not needs_new_code or self._trial.release_of_thread() == 2
        require(has_code, "a worker takes only runs that its code accepts", run.id)
        for scope, earlier_calls in self._paused.items():
            # A paused listener's earlier events go on.
            is_exempt = scope in ("listener", "ledger") and given.get("label") in earlier_calls
            is_held = scope in (run.job, run.queue) and not is_exempt
            require(not is_held, "nothing that is paused starts", run.id)
        for needed in given.get("needs", ()):
            endings = set(ENDED) if run.option("when") == "finished" else {"succeeded"}
            require(self._ever[needed] & endings, "a run starts after its needs", run.id, needed)
        self._check_limits(old, run, now)

    def _check_undo(self, subject_id, run):
        subject = self.stored.runs.get(subject_id)
        has_ended = not subject or subject.stage in ENDED[1:]
        self.require(has_ended, "a retry cancels a listener that has not started", run.id)
        if (subject_id, "first") in self.stored.steps:
            self._undone.add(subject_id)

    def _check_limits(self, old, run, now):
        others = [r for r in self.stored.runs.values() if r.job == run.job and r.id != run.id]
        same_key = [other for other in others if other.key == run.key]
        running = [other.id for other in same_key if other.stage == "running"]
        if run.job == "limited":
            self.require(len(running) < app.CONCURRENCY, "concurrency holds", run.id, *running)
        elif run.job in ("line", "ledger", "skipper", "queuer"):
            self.require(not running, "these go one at a time", run.id, *running)
        elif run.job == "rated":
            self._starts[run.key].append(now)
            recent = [at for at in self._starts[run.key] if at > now - app.RATE_PERIOD]
            self.require(len(recent) <= app.RATE, "the rate holds", run.id)
        elif run.job in app.SHARING:
            self._check_shared_limits(run, now)
        if run.job in ("line", "ledger") and old.claims == 0:
            passed = [other.id for other in same_key if self._is_ahead(other, run)]
            self.require(not passed, "an ordered run passes no other", run.id, *passed)

    def _check_shared_limits(self, run, now):
        running = [r for r in self.unfinished() if r.job in app.SHARING and r.stage == "running"]
        self._starts[app.SHARING].append(now)
        recent = [at for at in self._starts[app.SHARING] if at > now - app.RATE_PERIOD]
        is_within = len(running) <= app.CONCURRENCY and len(recent) <= 2 * app.RATE
        self.require(is_within, "a shared limit holds", *(other.id for other in running))
        same_key = [other.id for other in running if other.key == run.key]
        self.require(len(same_key) == 1, "a shared limit holds for each key", *same_key)

    def _is_ahead(self, other, run):
        if other.finished_at or other.id in self._retried:
            return False
        # An event may be held. But two calls that overlap have no order.
        is_earlier_event = other.event and self._stored_at[other.id] < run.enqueued_at
        is_in_line = other.stage == "ready" or is_earlier_event
        return other.claims or (is_in_line and other.run_at < run.run_at)

    def _check_deleted(self, run, move):
        self.counts["deleted"] += 1
        if move in _DISCARDS:
            self._holders_of_once.pop(run.once, None)
        waiting = [
            r.id for r in self.unfinished() if r.job == "undo" and keywords(r)["run"].id == run.id
        ]
        self.require(not waiting, "a run is kept for its listeners", run.id, *waiting)
        self.require(run.stage in ENDED, "an unfinished run is not deleted", run.id)
        if move not in _DISCARDS and not run.schedule:
            is_old = run.stage != "failed" and run.finished_at + run.kept_for <= self._trial.time()
            self.require(is_old, "a run is kept for as long as asked", run.id)
        parent = self.stored.runs.get(run.parent)
        is_needed = parent and parent.stage != "succeeded"
        self.require(not is_needed, "children are kept for their parent", run.id, run.parent)

    def _check_step(self, old, step):
        if step.kind == "gather":
            self._check_gather(old, step)
        later = self.stored.steps.get((step.run, "last"))
        is_final = step.kind != "gather" or (later and later.state == "succeeded")
        if old and old.state == "succeeded" and is_final:
            is_same = (step.state, step.result) == (old.state, old.result)
            self.require(is_same, "a stored step stays", step.run)
        if step.state == "timed out" and (old is None or old.state != step.state):
            self.counts["wait timed out"] += 1
            is_answered = self._notified_at.get(step.run, step.until) < step.until
            self.require(not is_answered, "a notification that is in time counts", step.run)

    def _check_gather(self, old, step):
        parent, children = self.stored.runs[step.run], self.stored.children(step.run)
        if not step.finished_at:  # A retry by hand may have it counted again.
            self._gathered.pop(step.run, None)
        if parent.stage == "succeeded":
            return
        size, ids = keywords(parent)["size"], [child.id for child in children]
        self.require(len(children) == size, "a gather makes each child once", step.run, *ids)
        ended = sum(child.stage in ENDED for child in children)
        if step.state == "succeeded" and (old is None or old.state != step.state):
            self.counts["gather"] += 1
            self.require(ended == size, "a gather waits for all its children", step.run, *ids)
            succeeded = sum(child.stage == "succeeded" for child in children)
            told = codec.decode(step.result)
            is_right = (told[0], sum(told)) == (succeeded, size)
            self.require(is_right, "a gather counts its children", step.run, *ids)

    # At the end.

    def awaits_a_retry(self, run):
        """After a retry by hand, a run waits for the runs that it needs to be retried too."""
        needed = [self.stored.runs.get(needed) for needed in keywords(run).get("needs", ())]
        has_failed = any(other and other.stage in ENDED[1:] for other in needed)
        return run.id in self._retried and run.stage == "blocked" and has_failed

    def has_slot_since(self, moment):
        return any(slot >= moment for _, slot in self._slots)

    def unfinished(self):
        return [run for run in self.stored.runs.values() if not run.finished_at]

    def lacks_committed_runs(self):
        keys = {run.once.split()[-1] for run in self.seen.values() if run.once}
        is_missing = any(not self._runs_of_label[label] for label in self._committed)
        return is_missing or not self.delivered <= keys

    def check_end(self, leftovers, *, was_calm):
        self.require(not self.unfinished(), "nothing is stuck", *(r.id for r in self.unfinished()))
        self.require(not self.lacks_committed_runs(), "a commit has its runs")
        self.require(not leftovers, f"nothing is left in {leftovers}")
        for run in self.stored.runs.values():
            step = self.stored.steps.get((run.id, "first"))
            if run.job == "flow" and not (step and step.state == "committing"):
                self._check_rows(run, step, "a step's rows exist exactly once")
        for label in sorted(self._rolled_back):
            runs = self._runs_of_label[label]
            self.require(not runs, "nothing is left of a rollback", *runs)
        if was_calm:
            unsent = self._endings - self._signals
            self.require(not unsent, "without a fault, job_finished is sent", *unsent)
            self.require(not self.counts["rescue"], "without a fault, nothing is rescued")
