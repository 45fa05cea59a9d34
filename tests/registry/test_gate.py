"""What operators are told about a run agrees with what a worker does."""

import random
from datetime import timedelta

from flask_jobs.lifecycle import due_runs
from flask_jobs.model.runs import Ending, Obstacle
from flask_jobs.registry.gate import Obstacles
from flask_jobs.store import runs
from tests.support import driver


def test_a_worker_takes_a_run_exactly_when_one_has_no_obstacle(jobs, shop, clock, claim):
    chance, client = random.Random(1), shop.extensions["jobs"]
    limits = [{"concurrency": 1}, {"rate": "1/30s"}, {"ordered": True}, {"host": "elsewhere"}]
    declared = [jobs.job(repr, name=f"job {n}", **limit) for n, limit in enumerate(limits)]
    jobs.daily(at="03:00", name="report", overlap="queue")(lambda: None)
    jobs.schedules.list()  # This stores what the release has.
    heartbeat, running, seen = driver.heartbeat(client, "worker", 4), [], set()

    def obstacles(db):
        found = Obstacles(db, client.catalog)
        queued = runs.select(db, "finished_at IS NULL AND stage <> 'running'")
        return {run.id: found.of(run) for run in queued}

    for _ in range(120):
        clock.now += timedelta(seconds=1)
        heartbeat.beat()
        job, move = chance.choice(declared), chance.random()
        if move < 0.45:
            after = chance.choice([[], [], [run.id for run in running[:1]]])
            job.using(key=chance.choice([None, "a"]), after=after).enqueue(1)
        elif move < 0.55:
            jobs.schedules.run_now("report")
        elif move < 0.65:
            chance.choice([job.pause, job.resume, job.resume])()
        elif running:
            run = running.pop(chance.randrange(len(running)))
            ending = chance.choice([Ending.SUCCEEDED, Ending.FAILED])
            driver.end(client, [run], ending, retry_in=5)
        client.database.write(due_runs.expire_and_promote)

        told = client.database.read(obstacles)
        running += (taken := claim(1))
        free = [run_id for run_id, obstacle in told.items() if obstacle is None]
        assert (taken[0].id in free) if taken else not free
        seen.update(told.values())
    unmet = {Obstacle.NO_WORKER, Obstacle.NO_JOB, Obstacle.OTHER_PARAMETERS, Obstacle.OTHER_QUEUE}
    unmet.add(Obstacle.NOT_DECLARED)
    assert seen == {None, *Obstacle} - unmet
