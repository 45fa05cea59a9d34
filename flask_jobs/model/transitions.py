"""How a run moves from one stage to the next: pure functions from a record to a record."""

from datetime import timedelta

from flask_jobs.model.runs import Ending, Outcome, RunRecord, Stage

KEEP_FAILED = timedelta(days=90)
CRASHES_BEFORE_ALONE = 2
CRASHES_BEFORE_FAILURE = 5
NOT_RUN_AGAIN = "It is not run again, since its job has rerun_interrupted=False."


def waiting_stage(run_at: float, now: float) -> str:
    return "ready" if run_at <= now else "later"


def expiry(stage: str, keep: float | None, now: float) -> float | None:
    """When a run that ends now is pruned. None leaves that to its schedule."""
    if stage == Stage.FAILED:
        keep = max(keep or 0, KEEP_FAILED.total_seconds())
    return None if keep is None else now + keep


def finished(
    run: RunRecord, stage: Stage, now: float, error: str | None = None, result: str | None = None
) -> RunRecord:
    return run._replace(
        stage=stage.value,
        finished_at=now,
        expires_at=expiry(stage, run.keep, now),
        error=error,
        result=result,
        fingerprint=None,
        waiting_for=0,
        at_step=None,
    )


def retried(run: RunRecord, now: float) -> RunRecord:
    """A finished run queued again by hand, with a fresh allowance of attempts and crashes."""
    return run._replace(
        stage=Stage.READY.value,
        run_at=now,
        finished_at=None,
        expires_at=None,
        error=None,
        forgiven=run.attempt,
        crashes=0,
        cancel_requested=False,
        start_by=None,
        at_step=None,
    )


def after_attempt(run: RunRecord, outcome: Outcome, now: float) -> RunRecord:
    """`run` once the attempt that ended at `now` is accounted for."""
    ending = outcome.ending
    if ending is Ending.SUCCEEDED:
        return finished(run, Stage.SUCCEEDED, now, result=outcome.result)
    if ending is Ending.UNSTARTED:
        run = run._replace(started_at=None)
    if run.cancel_requested:
        return finished(run, Stage.CANCELLED, now, outcome.error)
    # A cancel that is no longer requested was withdrawn, by a retry of the run's parent.
    if ending in (Ending.UNSTARTED, Ending.INTERRUPTED, Ending.LOST, Ending.CANCELLED):
        return _after_interruption(run, outcome, now)
    if ending is Ending.WAITING:  # The store works out when a wait at a step is over.
        run_at = now + (outcome.retry_in or 0)
        return run._replace(
            stage=waiting_stage(run_at, now),
            run_at=run_at,
            at_step=outcome.at_step,
            attempt=run.attempt - 1,
            crashes=0,
            error=None,
        )
    if outcome.retry_in is None:
        return finished(run, Stage.FAILED, now, outcome.error)._replace(at_step=outcome.at_step)
    run_at = now + outcome.retry_in
    return run._replace(stage=waiting_stage(run_at, now), run_at=run_at, error=outcome.error)


def _after_interruption(run: RunRecord, outcome: Outcome, now: float) -> RunRecord:
    crashes = run.crashes + 1 if outcome.ending is Ending.LOST else run.crashes
    run = run._replace(crashes=crashes, worker=None)
    if run.at_most_once and outcome.ending is not Ending.UNSTARTED:
        return finished(run, Stage.FAILED, now, f"{outcome.error} {NOT_RUN_AGAIN}")
    if run.crashes >= CRASHES_BEFORE_FAILURE:
        reason = (
            f"Its worker crashed {run.crashes} times while it ran. It may be ending its own "
            "process, or running out of memory."
        )
        return finished(run, Stage.FAILED, now, reason)
    # A run that has crashed twice is claimed only from the front of its lane. A serial one goes
    # back there, or it would be stuck behind later runs of its schedule, which wait for it.
    run_at = run.enqueued_at if run.serial else run.run_at
    return run._replace(stage=Stage.READY.value, run_at=run_at, attempt=run.attempt - 1)
