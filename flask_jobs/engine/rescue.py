"""Takes back the runs of workers that have fallen silent."""

from collections.abc import Callable

from flask_jobs.model.fleet import Activity
from flask_jobs.model.runs import Ending, Outcome, RunRecord
from flask_jobs.store import claims, runs, workers
from flask_jobs.store.transaction import Transaction


def silent(db: Transaction) -> dict[str, bool]:
    """The workers that have fallen silent, and whether each holds a run."""
    holders = claims.holders(db)  # Read first: a worker has its row before it has a claim.
    is_live = {worker.id: worker.is_live(db.now) for worker in workers.everyone(db)}
    return {worker: worker in holders for worker in {*holders, *is_live} if not is_live.get(worker)}


def rescue(
    db: Transaction, may_judge: Callable[[float], bool] = lambda now: True
) -> tuple[list[Outcome], list[RunRecord]]:
    """Returns the attempts that were ended, and every run that changed."""
    if not (may_judge(db.now) and db.lock("rescue", wait=False)):
        return [], []
    running = runs.running(db)
    live, stopping = set(), set()
    for worker in workers.everyone(db):
        if worker.is_live(db.now) or not workers.remove_if_silent(db, worker):
            live.add(worker.id)
        elif worker.activity == Activity.STOPPING:
            stopping.add(worker.id)
    outcomes = [_outcome(run, run.worker in stopping) for run in running if run.worker not in live]
    return outcomes, claims.settle(db, outcomes) if outcomes else []


def _outcome(run: RunRecord, was_stopping: bool) -> Outcome:
    if run.ahead:
        return Outcome(run, Ending.UNSTARTED)
    if was_stopping:
        reason = f"Its worker, {run.worker}, was told to stop, and exited before the job did."
        return Outcome(run, Ending.INTERRUPTED, error=reason)
    return Outcome(run, Ending.LOST, error=f"Its worker, {run.worker}, fell silent.")
