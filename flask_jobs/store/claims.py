"""The claims that workers hold, and what they write under them.

Every write about a running run passes the claim check: `still_held`, or `steps.save_if_held`.
"""

from collections.abc import Sequence
from operator import attrgetter

from flask_jobs.database.transaction import Transaction
from flask_jobs.model import limits
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.options import DEFAULT_KEEP
from flask_jobs.model.runs import ClaimId, MessageRecord, Report, RunRecord
from flask_jobs.store import runs, steps

BEFORE_THE_RESTORE = "(before the restore)"
"""Stands for the worker of a run that is running in a backup."""
_CHANGING = ("cancel_requested", "kept_for", "forgiven", "crashes")
_changing_values = attrgetter(*_CHANGING)


def assign_consumer(db: Transaction, ids: list[str], job: JobInfo) -> None:
    """Give messages, whose sender did not know their consumer, that job's name and options."""
    options, rows = job.options, []
    for run in runs.select(db, "id = ANY(:ids)", ids=ids):
        is_default = run.option("keep") is None and run.kept_for == DEFAULT_KEEP.total_seconds()
        run = run.with_defaults(options.for_each_run())
        keep = options.keep.total_seconds() if is_default else run.kept_for
        category = run.category or options.category
        rows.append((run.id, job.name, category, False, keep, run.deadline, run.options))
    db.update(
        "runs", ("id", "job", "category", "sensitive", "kept_for", "deadline", "options"), rows
    )


def held_by(db: Transaction, worker: str, among: list[str] | None = None) -> dict[ClaimId, bool]:
    """Each claim that a worker holds, and whether its run has been asked to cancel."""
    # Going by id spares PostgreSQL the dead entries of all runs that were ever running.
    running = "id = ANY(:ids) AND unindexed(stage) = 'running'" if among else "stage = 'running'"
    rows = db.rows(
        f"""SELECT id, claims, started_at, cancel_requested FROM flask_jobs.runs
        WHERE {running} AND worker = :worker""",
        ids=among,
        worker=worker,
    )
    return {(run_id, number, at): bool(cancel) for run_id, number, at, cancel in rows}


def holders(db: Transaction) -> set[str]:
    """The workers that hold claims."""
    return set(db.column("SELECT worker FROM flask_jobs.runs WHERE stage = 'running'"))


def revoke_all(db: Transaction) -> None:
    """For a restore: no attempt may go on from where it is, so every running run is rescued."""
    db.rows(
        "UPDATE flask_jobs.runs SET claims = claims + 1, worker = :worker WHERE stage = 'running'",
        worker=BEFORE_THE_RESTORE,
    )


def last_moved(db: Transaction, ids: list[str]) -> float:
    """When one of these runs last started or reported."""
    statement = "SELECT max(started_at), max(reported_at) FROM flask_jobs.runs WHERE id = ANY(:ids)"
    [times] = db.rows(statement, ids=ids)
    return max(filter(None, times), default=0.0)


def still_held(db: Transaction, claimed: Sequence[RunRecord]) -> dict[ClaimId, RunRecord]:
    """Lock these runs. Returns those whose claims stand, with what has changed since."""
    given = {run.claim_id: run for run in claimed}
    rows = db.rows(
        f"""SELECT id, claims, started_at, stage, {", ".join(_CHANGING)}
        FROM flask_jobs.runs WHERE id = ANY(:ids) ORDER BY id FOR NO KEY UPDATE""",
        ids=[run.id for run in claimed],
    )
    held = {}
    for row in rows:
        claim_id, stage, current = row[:3], row[3], row[4:]
        if stage == "running" and (run := given.get(claim_id)):
            if current != _changing_values(run):
                run = run._replace(**dict(zip(_CHANGING, current, strict=True)))
            held[claim_id] = run
    return held


def confirm_started(db: Transaction, claimed: Sequence[RunRecord]) -> None:
    held = still_held(db, claimed)
    rows = [(run.id, False) for run in claimed if run.claim_id in held]
    db.update("runs", ("id", "ahead"), rows)


def save_reports(db: Transaction, reports: Sequence[Report]) -> None:
    """Store the reports of claims that stand. Safe to repeat."""
    held = still_held(db, [report.run for report in reports])
    reports = [report for report in reports if report.run.claim_id in held]
    reported = [report.run for report in reports]
    db.update(
        "runs",
        ("id", "progress", "message_count", "reported_at"),
        [(run.id, run.progress, run.message_count, db.now) for run in reported],
    )
    if messages := [message for report in reports for message in report.messages]:
        db.insert("messages", MessageRecord._fields, messages, or_ignore=True)
    for step in (step for report in reports for step in report.steps):
        steps.note_running(db, step)
    for run in reported:
        if (oldest := run.message_count - limits.MESSAGES_PER_RUN) > 0:
            statement = "DELETE FROM flask_jobs.messages WHERE run = :run AND number <= :oldest"
            db.rows(statement, run=run.id, oldest=oldest)


def note_movement(db: Transaction, run: RunRecord) -> None:
    if holds(db, run):
        db.update("runs", ("id", "reported_at"), [(run.id, db.now)])


def save_checkpoint(db: Transaction, run: RunRecord) -> bool:
    """Store the run's checkpoint. False if the claim no longer stands."""
    if held := holds(db, run):
        db.update("runs", ("id", "checkpoint", "reported_at"), [(run.id, run.checkpoint, db.now)])
    return held


def holds(db: Transaction, run: RunRecord) -> bool:
    """Lock the run, and say whether this claim on it stands."""
    return run.claim_id in still_held(db, [run])


def note_new_step(db: Transaction, run: RunRecord, forgiven: int) -> None:
    """The run has stored another outcome, so its crashes no longer count."""
    db.update("runs", ("id", "forgiven", "crashes", "reported_at"), [(run.id, forgiven, 0, db.now)])
