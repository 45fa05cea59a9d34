"""The runs that listeners get, and those for the end of another run, their *subject*.

The transaction that ends a subject makes them, and may be in a process that has none of the code.
So all that it needs comes from the stored schedules and releases.
"""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import holds
from flask_jobs.lifecycle.events import Block
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.schedules import END_EVENTS, Rule, ScheduleRecord, draft_for_event
from flask_jobs.model.steps import StepRecord
from flask_jobs.model.values import codec
from flask_jobs.store import runs, schedules, steps, workers

_REMOVED_AFTER = timedelta(days=30)
"""A job that no worker has had for this long has been removed, and gets no more events."""


class Link(NamedTuple):
    """A row of the subjects table."""

    run: str
    subject: str
    may_undo: bool
    """Whether its listener has `of=`."""
    is_outdated: bool = False
    """Whether the subject has been retried since."""


def is_away(db: Transaction, listener: ScheduleRecord) -> bool:
    """Whether it has retired for lack of workers, and not because it was removed."""
    release = workers.releases(db, [listener.release or ""]).get(listener.release or "")
    is_recent = release and db.now - release.seen_at < _REMOVED_AFTER.total_seconds()
    return bool(listener.needs and is_recent)


def is_switched_off(listener: ScheduleRecord, rule: Rule) -> bool:
    """Code or config switch one off for good, as on staging. An operator does it for a while."""
    return not rule.enabled and codec.decode(listener.edits).get("enabled") is not False


def held_if_need_be(
    db: Transaction, listener: ScheduleRecord, rule: Rule, job: JobInfo, run: RunRecord
) -> RunRecord:
    # Held runs are released in batches, which the new run of an ordered job must not overtake.
    is_behind = job.options.ordered and holds.count_blocked_by(db, listener.name, 1)
    is_held = listener.retired or not rule.enabled or is_behind
    return decide(run, Block(), db.now) if is_held else run


def runs_for(db: Transaction, ended: Sequence[RunRecord]) -> list[RunRecord]:
    """For runs that have just ended. The caller stores them, and this has stored their links."""
    stages = {run.stage for run in ended}
    events = [event for event, its_stages in END_EVENTS.items() if stages & its_stages]
    found = schedules.listening_to(db, events) if events else ()
    made = [pair for listener in found for pair in _runs_of(db, listener, ended)]
    if made:
        db.insert("subjects", Link._fields, [link for _, link in made])
        schedules.mark_untrimmed(db, sorted({run.schedule or "" for run, _ in made}))
    return [run for run, _ in made]


def subject_of(db: Transaction, run_id: str) -> str | None:
    statement = "SELECT subject FROM flask_jobs.subjects WHERE run = :run"
    found: str | None = db.value(statement, run=run_id)
    return found


def steps_in_doubt(db: Transaction, run_id: str) -> list[tuple[StepRecord, bool]]:
    """The `committing` steps of a listener's subject, each with whether that may undo it."""
    statement = "SELECT subject, may_undo FROM flask_jobs.subjects WHERE run = :run"
    links = db.rows(statement, run=run_id)
    return [
        (s, bool(may_undo)) for subject, may_undo in links for s in steps.committing(db, subject)
    ]


def refused_retries(db: Transaction, ids: list[str]) -> dict[str, str]:
    """Why a plain retry would be wrong, for those of these runs where it would."""
    statement = "SELECT run, subject FROM flask_jobs.subjects WHERE run = ANY(:ids) AND is_outdated"
    refused = {
        run_id: f"It was for an end of run {subject}, which has been retried since."
        for run_id, subject in db.rows(statement, ids=ids)
    }
    undone = db.rows(
        """SELECT subject, job FROM flask_jobs.subjects JOIN flask_jobs.runs ON id = run
        WHERE subject = ANY(:ids) AND may_undo AND NOT is_outdated AND claims > 0
        AND EXISTS (SELECT 1 FROM flask_jobs.steps AS step WHERE step.run = subject)""",
        ids=ids,
    )
    advice = "may have undone its steps. Say where to go on, with from_step=."
    return refused | {run_id: f"Its listener {job!r} {advice}" for run_id, job in undone}


def lock_undoing(db: Transaction, subjects: list[str]) -> list[RunRecord]:
    """The runs that may undo these. Once they are locked, none can start unseen."""
    statement = """SELECT run FROM flask_jobs.subjects
        WHERE subject = ANY(:subjects) AND may_undo AND NOT is_outdated"""
    ids = db.column(statement, subjects=subjects)
    return runs.lock(db, ids) if ids else []


def outdate(db: Transaction, subjects: list[str]) -> list[RunRecord]:
    """For runs that are retried. Returns the runs that would undo them, and have not started."""
    if undoing := lock_undoing(db, subjects):
        db.update("subjects", ("run", "is_outdated"), [(run.id, True) for run in undoing])
    return [run for run in undoing if not run.claims]


def _runs_of(
    db: Transaction, listener: ScheduleRecord, ended: Sequence[RunRecord]
) -> Iterator[tuple[RunRecord, Link]]:
    rule = listener.rule()
    is_gone = listener.retired and not is_away(db, listener)
    if is_gone or is_switched_off(listener, rule) or not rule.is_open_at(db.now):
        return
    jobs = workers.jobs_beside(db, rule.job, listener.release)
    if (job := jobs.get(rule.job)) is None:
        return
    wanted = {name for of in rule.of or () for name in (jobs[of].names if of in jobs else [of])}
    for subject in ended:
        # A listener that heard of its own runs, or of those that they make, would never stop.
        is_echo = bool(subject.option("is_echo"))
        is_wanted = subject.job in wanted if rule.of else not is_echo
        if is_wanted and subject.stage in END_EVENTS[rule.on or ""]:
            run = draft_for_event(listener, rule, job, db.now)
            kwargs = rule.kwargs | {"run": codec.RunId(subject.id)}  # The worker may drop it.
            meta = (codec.decode(subject.meta) or {}) | rule.meta
            run = run.with_options(is_echo=is_echo or not rule.of or None)._replace(
                arguments=codec.encode_call(job.name, rule.args, kwargs),
                meta=codec.encode(meta, "meta") if rule.meta else subject.meta,
                sensitive=run.sensitive or subject.sensitive,
                site=subject.site,
            )
            link = Link(run.id, subject.id, may_undo=bool(rule.of))
            yield held_if_need_be(db, listener, rule, job, run), link
