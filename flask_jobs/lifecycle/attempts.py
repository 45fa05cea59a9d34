"""The two ends of an attempt: a run is claimed, and its outcome is stored."""

from collections.abc import Sequence

from flask_jobs import clock
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import changes, waits
from flask_jobs.lifecycle.events import AttemptEnded, Change
from flask_jobs.model.runs import AttemptRecord, Ending, Outcome, RunRecord
from flask_jobs.store import claims, runs, steps

_NOT_IN_HISTORY = (Ending.SUCCEEDED, Ending.UNSTARTED, Ending.WAITING)
"""A success is described by its run's row, and a wait by its step."""


def take(
    db: Transaction,
    ids: list[str],
    worker: str,
    *,
    starting: list[str],
    at_most_once: bool,
    sensitive: bool,
    counters: Sequence[str] = (),
) -> list[RunRecord]:
    """Claim runs that this transaction has locked. Those not `starting` are claimed ahead.

    `counters` are those of their shared limits, for workers that do not know their job.
    """
    rows = db.rows(
        f"""UPDATE flask_jobs.runs SET
            stage = 'running', worker = :worker, started_at = :now, fingerprint = NULL,
            at_step = NULL, start_by = CASE WHEN id = ANY(:starting) THEN NULL ELSE start_by END,
            claims = claims + 1, attempt = attempt + 1, ahead = NOT (id = ANY(:starting)),
            at_most_once = :at_most_once, sensitive = sensitive OR :sensitive, counters = :counters
        WHERE id = ANY(:ids) RETURNING {runs.COLUMNS}""",
        ids=ids,
        worker=worker,
        now=db.now,
        starting=starting,
        at_most_once=at_most_once,
        sensitive=sensitive,
        counters="\n".join(counters) or None,
    )
    return [RunRecord._make(row) for row in rows]


def store_outcomes(db: Transaction, outcomes: Sequence[Outcome]) -> list[RunRecord]:
    """End the claims that stand. Returns every run that changed."""
    held = claims.still_held(db, [outcome.run for outcome in outcomes])
    monotonic_now = clock.monotonic()
    ended: list[Change] = []
    history = []
    for outcome in outcomes:
        run = outcome.run
        if (current := held.get(run.claim_id)) is None:
            continue
        started_at, ended_at = min(run.started_at or db.now, db.now), db.now
        if outcome.ended is not None and outcome.seconds is not None:
            ended_at = max(started_at, db.now - (monotonic_now - outcome.ended))
            started_at = max(started_at, ended_at - outcome.seconds)
        event = AttemptEnded(outcome, started_at, ended_at)
        if outcome.ending is Ending.WAITING and outcome.at_step:
            event.waits_until = waits.begin(db, run.id, outcome.at_step)
        if outcome.starts_over and not current.cancel_requested:
            steps.forget(db, run.id, 1)
            db.rows("DELETE FROM flask_jobs.attempts WHERE run = :run", run=run.id)
        if outcome.ending not in (Ending.SUCCEEDED, Ending.UNSTARTED) and not event.waits_until:
            steps.interrupt(db, run.id, outcome.error)
        ended.append((current, event))
        if outcome.ending not in _NOT_IN_HISTORY:
            history.append(_attempt_record(outcome, started_at, ended_at))
    if history:
        db.insert("attempts", AttemptRecord._fields, history)
    return changes.apply(db, ended)


def already_stored(db: Transaction, outcomes: Sequence[Outcome]) -> list[RunRecord]:
    """The runs whose outcome went in with a commit that seemed to fail."""
    # Not by `claim_id`, because storing an outcome changes `started_at`.
    ours = {(o.run.id, o.run.claims, o.run.worker) for o in outcomes}
    found = runs.select(db, "id = ANY(:ids)", ids=[outcome.run.id for outcome in outcomes])
    return [r for r in found if r.stage != "running" and (r.id, r.claims, r.worker) in ours]


def _attempt_record(outcome: Outcome, started_at: float, ended_at: float) -> AttemptRecord:
    run = outcome.run
    return AttemptRecord(
        run=run.id,
        claim=run.claims,
        number=run.attempt,
        worker=run.worker,
        started_at=started_at,
        finished_at=ended_at,
        ending=outcome.ending.value,
        error=outcome.error,
        traceback=outcome.traceback,
    )
