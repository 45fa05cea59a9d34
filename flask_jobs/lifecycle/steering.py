"""What an app or an operator can do to runs: cancel them, retry them, and end their waits."""

from collections.abc import Sequence

from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import changes, fan_outs, holds, joins, listeners
from flask_jobs.lifecycle.events import BringForward, Cancel, Change, Revive, Rewind, WithdrawCancel
from flask_jobs.lifecycle.fan_outs import Action
from flask_jobs.model import limits
from flask_jobs.model.errors import NotFound, Refused, did_you_mean
from flask_jobs.model.runs import RETRYABLE_STAGES, RunRecord, Stage
from flask_jobs.model.steps import Kind, StepRecord, StepState
from flask_jobs.model.values import codec
from flask_jobs.store import runs, steps


def cancel(db: Transaction, ids: Sequence[str]) -> list[RunRecord]:
    """Cancel those that wait, and ask those that run to stop."""
    db.wake_workers()  # The next run of an ordered job may be free to start.
    return changes.apply(db, [(run, Cancel()) for run in runs.lock(db, ids)])


def withdraw_cancel(db: Transaction, ids: Sequence[str]) -> None:
    """Those that have been asked to stop, and have not yet, go on or begin again."""
    changes.apply(db, [(run, WithdrawCancel()) for run in runs.lock(db, ids)])


def retry(db: Transaction, ids: Sequence[str], *, ended_only: bool = False) -> list[RunRecord]:
    """Queue again those that did not succeed, and bring forward those that are due later.

    One that follows others waits again, also for those that have failed and may yet be retried.
    """
    found = runs.lock(db, ids)
    for schedule in sorted({run.schedule for run in found if run.schedule and run.serial}):
        runs.lock_unfinished(db, schedule)  # Lets a claim that is under way be seen first.
    ended = _with_free_names(db, [run for run in found if run.stage in RETRYABLE_STAGES])
    listeners.lock_undoing(db, [run.id for run in ended])
    refused = refused_retries(db, [run.id for run in ended])
    ended = [run for run in ended if run.id not in refused]
    # A listener is outdated by the retry of its subject, even if both are retried together.
    undoing = {run.id for run in listeners.lock_undoing(db, [run.id for run in ended])}
    ended = [run for run in ended if run.id not in undoing]
    _reopen(db, ended)
    held = holds.held(db, [run.id for run in ended])
    sooner: list[Change] = [] if ended_only else [(run, BringForward()) for run in found]
    rounds = _rounds_of_gathers(db, ended)
    revived = [(run, Revive(run.id in held, rounds.get(run.id))) for run in ended]
    return changes.apply(db, [*sooner, *revived, *_cancels_of_listeners(db, ended)])


def refused_retries(db: Transaction, ids: list[str]) -> dict[str, str]:
    """Why a plain retry cannot be, for those of these runs where it cannot."""
    gone = "which did not succeed and has been deleted. Enqueue both again."
    return listeners.refused_retries(db, ids) | {
        run_id: f"It is to start after run {needed}, {gone}"
        for run_id, needed in joins.deleted_prerequisites(db, ids).items()
    }


def steps_from(db: Transaction, run_id: str, first: str | int) -> list[StepRecord]:
    """Those that a retry forgets, if it is from the step with this name or number."""
    stored = {step.number: step for step in steps.latest(db, run_id, limits.STEPS)}
    if (step := next((s for s in stored.values() if first in (s.name, s.number)), None)) is None:
        hint = did_you_mean(str(first), [s.name for s in stored.values()])
        raise NotFound(f"Run {run_id} has no step called {first!r}.{hint}")
    while step.inside:  # Only its outer step calls it.
        step = stored[step.inside]
    return [later for later in stored.values() if later.number >= step.number]


def retry_from(db: Transaction, run_id: str, first: str | int) -> list[RunRecord]:
    """Have a finished run forget a step and all that began later, and go on from there."""
    if not (ended := _with_free_names(db, [r for r in runs.lock(db, [run_id]) if r.finished_at])):
        return []
    forgotten = steps_from(db, run_id, first)
    if fan_outs.owners_among(db, [run_id]):
        raise Refused(f"The end of run {run_id} is still being passed on. Try again in a moment.")
    for listener in listeners.lock_undoing(db, [run_id]):
        if listener.claims and not listener.finished_at:
            raise Refused(
                f"The listener {listener.job!r} may be undoing the steps of run {run_id}. Let its "
                f"run {listener.id} finish first, or cancel that."
            )
    gathered_in = _rounds_of_gathers(db, ended).get(run_id)
    if gathered_in is not None and ended[0].stage == Stage.SUCCEEDED:
        raise Refused(
            f"Run {ended[0].parent} has gathered the result of run {run_id}, and may still need "
            "it. Retry that run from its gather instead."
        )
    steps.forget(db, run_id, forgotten[0].number)
    steps.forget_receipts(db, run_id, [s.name for s in forgotten if s.kind == Kind.WAIT_FOR])
    db.update("runs", ("id", "retried_at"), [(run_id, db.now)])
    return changes.apply(db, [(ended[0], Rewind(gathered_in)), *_cancels_of_listeners(db, ended)])


def _rounds_of_gathers(db: Transaction, ended: list[RunRecord]) -> dict[str, int]:
    """For those that are children of a finished gather which may yet be replayed, its round."""
    if not (ids := sorted({run.parent for run in ended if run.parent})):
        return {}
    parents = runs.select(db, "id = ANY(:ids) AND unindexed(stage) <> 'succeeded'", ids=ids)
    gathers = steps.gathers(db, [parent.id for parent in parents])
    rounds = {(g.run, g.number): g.round for g in gathers if g.finished_at}
    places = {run.id: (run.parent or "", run.parent_step or 0) for run in ended}
    return {run_id: rounds[place] for run_id, place in places.items() if place in rounds}


def _cancels_of_listeners(db: Transaction, retried: list[RunRecord]) -> list[Change]:
    event = Cancel("The run that it was for has been retried.")
    return [(run, event) for run in listeners.outdate(db, [run.id for run in retried])]


def _with_free_names(db: Transaction, ended: list[RunRecord]) -> list[RunRecord]:
    """Leave out those whose name is now another run's."""
    free, names = [], set()
    for run in ended:
        if not (run.name and (run.name in names or runs.holder_of(db, run.name))):
            names.add(run.name)
            free.append(run)
    return free


def _reopen(db: Transaction, ended: list[RunRecord]) -> None:
    """Note the retry by hand, and open again the step or the gather that each run ended at."""
    db.update("runs", ("id", "retried_at"), [(run.id, db.now) for run in ended])
    for run in ended:
        for last in steps.latest(db, run.id, 1) if run.claims else ():
            _reopen_steps(db, run, last)


def _reopen_steps(db: Transaction, run: RunRecord, last: StepRecord) -> None:
    """Repeat only the wait or gather that it ended at. Later steps may have undone earlier ones."""
    if last.number == run.at_step and last.state == StepState.TIMED_OUT:
        steps.delete(db, run.id, last.number)
    steps.reopen_failed(db, run.id)
    last_with_effect = steps.last_with_effect(db, run.id)
    for gather in steps.gathers(db, [run.id]):
        ended_here = gather.number in (last.number, run.at_step) or gather.finished_at is None
        # Children that were retried by hand change the counts, unless a step has acted on those.
        if not (ended_here or gather.number == last_with_effect):
            continue
        given_to_job, endings = codec.decode(gather.result), steps.endings(db, gather)
        if ended_here and (not given_to_job or endings.succeeded < gather.children):
            _count_again(db, gather)
            fan_outs.add(db, [gather.run], Action.RETRY_CHILDREN, gather.number)
        elif given_to_job != list(endings):
            _count_again(db, gather)


def _count_again(db: Transaction, gather: StepRecord) -> None:
    unfinished = gather._replace(state=StepState.WAITING.value, finished_at=None, result=None)
    steps.save(db, unfinished._replace(position=None, round=gather.round + 1))


def end_wait(db: Transaction, run_id: str, number: int | None) -> list[RunRecord]:
    """Have the time of a run's `wait` or `wait_for` be up now."""
    for run in runs.lock(db, [run_id]):
        step = steps.get(db, run.id, run.at_step or 0) if run.is_waiting else None
        if step and step.kind != Kind.GATHER and number in (None, step.number):
            steps.save(db, step._replace(until=db.now))
            return changes.wake(db, run_id)
    return []
