"""What an app and its operators do, through the public API. Each move has a thread of its own."""

from contextlib import nullcontext, suppress
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from flask_jobs import DatabaseError, JobsError
from flask_jobs.hosts import standalone
from tests.simulation import app

MOVES = {
    "enqueue": 8,
    "enqueue_many": 1,
    "merge": 2,
    "start_flow": 2,
    "start_batch": 3,
    "emit": 4,
    "order": 2,
    "deliver": 1.5,
    "notify_all": 0.3,
    "erase": 0.4,
    "pause_for_a_while": 0.7,
    "backfill": 0.4,
    "notify": 2,
    "end_wait": 1,
    "cancel": 3,
    "retry": 4,
    "discard": 1,
    "cancel_all": 0.7,
    "retry_all": 0.7,
    "retry_batch": 2,
    "discard_all": 0.3,
    "pause": 2,
    "run_now": 0.5,
    "tick": 0.3,
}
"""How often each is made, in a trial that has it."""
REACTIONS = (
    "cancel",
    "retry",
    "retry_batch",
    "discard",
    "notify",
    "end_wait",
    "enqueue",
    "start_batch",
    "order",
    "emit",
)
"""The moves that are also made about a run that has just changed."""


class User:
    def __init__(self, trial, jobs, client, focus):
        self._trial = trial
        self._checker = trial.checker
        self._random = trial.random
        self._jobs = jobs
        self._client = client
        self._focus = focus
        """The ids of the runs that it would rather act on."""

    def make(self, move):
        # A refusal or an outage is an answer too. The checker allows for either outcome then.
        with self._client.app.app_context(), suppress(JobsError, sa.exc.OperationalError):
            getattr(self, move)()

    def enqueue(self):
        names = ["plain", "plain", "limited", "rated", "line", "fragile", "waiter", "newer"]
        names += app.SHARING
        name = self._trial.choose([name for name in names if hasattr(self._jobs, name)])
        keywords = {"awaited": self._pick_id()} if name == "waiter" else {}
        if name == "plain" and hasattr(self._jobs, "newer") and self._sometimes():
            keywords["more"] = 1
        self._enqueue(name, **keywords)

    def enqueue_many(self):
        """Enough of one job that a worker claims ahead, or that followers need a fan-out."""
        options = {"after": self._needs(), "when": self._trial.choose(["succeeded", "finished"])}
        for _ in range(self._random.randint(3, 6)):
            self._enqueue("plain", options)

    def merge(self):
        options = self._trial.choose([{"unique": True}, {"debounce": 0.5}])
        started = self._checker.started_runs()
        run = self._jobs.plain.using(**options).enqueue(label="same")
        self._checker.merged(run.id, started)

    def start_flow(self):
        self._enqueue(
            "flow", timeout=self._trial.choose([None, 0, 0.3, 1]), reserves=self._sometimes(0.5)
        )

    def start_batch(self):
        self._enqueue(
            "batch",
            size=self._trial.choose([0, 1, 2, 3, 5]),
            child=self._trial.choose(["plain", "plain", "limited", "caller", "line", "batch"]),
            child_needs=self._needs(),
            is_strict=self._sometimes(0.7),
        )

    def emit(self, event=None):
        label = self._checker.new_label()
        self._jobs.emit(event or self._trial.choose(["paid", "booked", "booked"]), label=label)
        self._checker.acknowledged(label)

    def order(self):
        """An enqueue, an event and a notification, which go with a commit."""
        if self._sometimes():  # A new flow, whose wait is about to time out.
            self._enqueue("flow", {"after": []}, timeout=0, reserves=False)
            self._trial.scheduler.sleep(0.4)
        labels = [self._checker.new_label(), self._checker.new_label()]
        flow, value = self._pick(_is_open_flow), self._checker.new_label()
        with Session(self._trial.engine) as session:
            self._jobs.plain.using(session=session).enqueue(label=labels[0])
            self._jobs.emit("paid", label=labels[1], session=session)
            is_in_time = flow and flow.notify("go", value, session=session)
            self._trial.scheduler.sleep(self._trial.choose([0, 0, 0.2]))
            if self._sometimes():
                session.rollback()
                self._checker.rolled_back(*labels, value)
                return

            @sa.event.listens_for(session, "after_commit")
            def committed(session):
                self._checker.committed(*labels)
                if is_in_time:
                    self._checker.notified(flow.id)
                self._trial.after_the_apps_commit()

            session.commit()

    def deliver(self):
        """A webhook, which may come again."""
        key = self._random.choice("xy")
        with Session(self._trial.engine) as session:
            given = session if self._sometimes(0.5) else None
            self._jobs.plain.using(once=key, keep=0, session=given).enqueue(label="same")
            session.commit()
        self._checker.delivered.add(key)

    def notify(self):
        if run := self._pick(_is_open_flow):
            with self._checker.notifying(
                run.id, once := self._trial.choose([None, "once"])
            ) as value:
                if run.notify("go", value, once=once) and not once:
                    self._checker.notified(run.id)

    def notify_all(self):
        self._jobs.runs.notify_all("go", self._checker.new_label(), waiting_for="go")

    def erase(self):
        self._jobs.runs.cancel_all(meta={"tenant": 1})
        self._jobs.runs.discard_all(meta={"tenant": 1})

    def pause_for_a_while(self):
        key, seconds = self._trial.choose([None, "b"]), self._trial.choose([0.3, 2])
        until = self._trial.time() + seconds
        self._jobs.rated.using(key=key).pause(until=seconds)
        self._checker.paused_until[key] = max(until, self._checker.paused_until.get(key, 0))

    def backfill(self):
        now = datetime.fromtimestamp(self._trial.time(), UTC)
        name = self._trial.choose(["skipper", "queuer"])
        self._jobs.schedules.backfill(name, now - timedelta(seconds=10), now)

    def end_wait(self):
        if run := self._pick(_is_open_flow):
            run.end_wait()

    def cancel(self):
        if run := self._pick(lambda run: not run.finished_at):
            run.cancel()

    def retry(self):
        if run := self._pick(lambda run: run.stage in ("failed", "cancelled", "skipped", "later")):
            run.retry()

    def retry_batch(self):
        """As the manual has it: the children, and then their parent."""
        if run := self._pick(
            lambda run: run.job == "batch" and run.stage in ("failed", "cancelled")
        ):
            self._jobs.runs.retry_all(parent=run)
            run.retry()

    def discard(self):
        if run := self._pick(lambda run: run.finished_at):
            run.discard()

    def cancel_all(self):
        filters = self._filters()
        with nullcontext() if filters else self._checker.cancelling_all():
            self._jobs.runs.cancel_all(**filters)

    def retry_all(self):
        self._jobs.runs.retry_all(state=self._trial.choose(["failed", "cancelled"]))

    def discard_all(self):
        self._jobs.runs.discard_all(**self._filters())

    def pause(self):
        scope = self._trial.choose(["plain", "line", "mail", "listener", "ledger"])
        if scope in ("plain", "line"):
            owner, name = getattr(self._jobs, scope), ()
        else:
            owner, name = self._jobs.queues if scope == "mail" else self._jobs.schedules, (scope,)
        if scope in self._trial.pausing:  # Two operators at once would leave it unknown.
            return
        self._trial.pausing.add(scope)
        owner.pause(*name)
        with self._checker.paused(scope):
            for _ in range(3 if scope == "ledger" else 0):  # More than are released at a time.
                self.emit("booked")
            self._trial.scheduler.sleep(self._trial.choose([0.05, 0.5, 3]))
        for _ in range(3 if scope == "ledger" else 0):  # And more come while those are released.
            self._trial.start_move("emit")
        owner.resume(*name)
        self._trial.pausing.remove(scope)

    def run_now(self):
        self._jobs.schedules.run_now(self._trial.choose(["skipper", "queuer"]))

    def tick(self):
        standalone.tick(self._client, claim_for=2)

    def _enqueue(self, name, options=None, **keywords):
        options = self._options(name) if options is None else options
        label, due = self._checker.new_label(), self._trial.time() + options.get("delay", 0)
        job = getattr(self._jobs, name).using(**options)
        self._checker.due(label, due)
        try:
            job.enqueue(label=label, needs=options["after"], **keywords)
        except DatabaseError:
            raise
        except JobsError:
            self._checker.rolled_back(label)
        else:
            self._checker.acknowledged(label)

    def _options(self, name):
        choices = {
            "delay": [0.5, 2],
            "key": ["a", "b"],
            "name": ["only one"],
            "expires": [3],
            "timeout": [1],
            "deadline": [1, 5],
            "meta": [{"tenant": 1}],
            "keep": [0, 2],
            "when": ["finished"],
        }
        if name in app.SHARING and self._sometimes(0.7):
            return {"key": self._random.choice("abc"), "after": []}
        if name != "line":
            choices |= {"priority": [-1, 1], "queue": ["mail"]}
        chosen = {o: self._random.choice(v) for o, v in choices.items() if self._sometimes(0.15)}
        return chosen | {"after": self._needs()}

    def _needs(self):
        picked = (self._pick_id() for _ in range(2) if self._sometimes(self._trial.plan.chains))
        return sorted(set(filter(None, picked)))

    def _filters(self):
        return self._trial.choose([{}, {"job": "plain"}, {"job": "batch"}])

    def _pick_id(self, condition=lambda run: True):
        """Mostly a recent one, since those are the ones that other moves are also about."""
        ids = [run.id for run in self._checker.stored.runs.values() if condition(run)]
        ids = [run_id for run_id in ids if run_id in self._focus] or ids
        return self._random.choice(ids[-5:] if self._sometimes(0.6) else ids) if ids else None

    def _pick(self, condition):
        run_id = self._pick_id(condition)
        return run_id and self._jobs.runs.get(run_id)

    def _sometimes(self, chance=0.3):
        return self._random.random() < chance


def _is_open_flow(run):
    return run.job == "flow" and not run.finished_at
