"""A long history is pruned by default, in short batches, while work goes on.

`HISTORY_RUNS=300000` runs it at full size.
"""

import os
import time

from flask_jobs.lifecycle import enqueuing, pruning
from flask_jobs.lifecycle.events import AttemptEnded
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.model.runs import Ending, Outcome, RunRecord, Stage, new_id
from flask_jobs.store import runs, schedules
from tests.support.waiting import wait_until

OLD_RUNS = int(os.environ.get("HISTORY_RUNS", 12_000))
DAY = 86_400


def seed(db, count, stage, days_ago, **fields):
    then = time.time() - days_ago * DAY
    draft = RunRecord("", "absent", "[[],{}]", "0", enqueued_at=then, run_at=then, **fields)
    if stage is not Stage.READY:
        ending = AttemptEnded(Outcome(draft, Ending(stage.value)), then, then)
        draft = decide(draft._replace(stage="running"), ending, then)
    enqueuing.insert(db, [draft._replace(id=new_id()) for _ in range(count)])
    if draft.schedule:
        schedules.mark_untrimmed(db, [draft.schedule])  # As firing its slots would have.


def test_old_runs_are_pruned_in_short_batches_and_unfinished_ones_never(
    shop, jobs, start_worker, monkeypatch
):
    ship = jobs.job(name="ship")(lambda: "shipped")
    database = shop.extensions["jobs"].database
    for name in ("paused", "deleted"):
        jobs.schedules.save(name, job="ship", cron="0 0 1 1 *")
    jobs.schedules.pause("paused")
    for _ in range(OLD_RUNS // 4000):
        database.write(seed, 1000, Stage.SUCCEEDED, 30, schedule="paused")
        database.write(seed, 1000, Stage.SUCCEEDED, 30, schedule="deleted")
        database.write(seed, 1000, Stage.SUCCEEDED, 8, kept_for=7 * DAY)
        database.write(seed, 1000, Stage.FAILED, 91, kept_for=7 * DAY)
    database.write(seed, 3, Stage.FAILED, 89, kept_for=7 * DAY)
    for schedule in ("paused", "deleted", None):
        database.write(seed, 2, Stage.READY, 400, schedule=schedule, kept_for=0)
    jobs.schedules.delete("deleted")
    batches, delete = [], pruning.delete
    monkeypatch.setattr(
        pruning, "delete", lambda db, ids, **how: batches.append(len(ids)) or delete(db, ids, **how)
    )
    pruned_at_each_run = []

    def is_pruned():
        assert ship.enqueue().wait(30).result == "shipped"
        pruned_at_each_run.append(sum(batches))
        return sum(batches) >= OLD_RUNS - 100

    stop = start_worker()
    wait_until(is_pruned, 170)
    stop()

    counts = database.read(runs.counts, OLD_RUNS)
    assert (counts[Stage.READY], counts[Stage.FAILED]) == (6, 3)
    assert counts[Stage.SUCCEEDED] == 100 + len(pruned_at_each_run)
    assert len(jobs.runs.list(schedule="paused", state="succeeded", limit=1000)) == 100
    assert max(batches) <= 500
    assert any(0 < pruned < OLD_RUNS - 100 for pruned in pruned_at_each_run)
