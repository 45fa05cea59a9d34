"""Schedules keep their times, pauses and edits across restarts, downtime and processes."""

from datetime import UTC, datetime, timedelta

from tests.support.waiting import wait_until

STARTED = """
    @scheduler_started.connect_via(app)
    def started(sender):
        note("started")

    @jobs.job
    def ping(): ...
"""


def start_worker(project):
    """Return once it has declared its schedules and done a round of work."""
    worker = project.worker()
    project.app.ping.enqueue().wait(30)
    return worker


def test_a_daily_job_keeps_its_time_across_restarts(project):
    project.write(STARTED + "    jobs.every('1d', name='backup')(lambda: note('backup'))")
    worker = project.worker()
    project.wait("backup")
    worker.terminate()
    [run] = project.jobs.runs.list(job="backup")
    start_worker(project).terminate()
    assert project.jobs.schedules.get("backup").next_at == run.scheduled_for + timedelta(days=1)
    assert project.jobs.runs.list(job="backup") == [run]


def test_a_pause_outlives_restarts_and_a_change_of_the_code(project):
    source = STARTED + "    jobs.cron('%s', name='digest')(lambda: note('digest'))"
    project.write(source % "0 0 1 1 *")
    worker = start_worker(project)
    project.jobs.schedules.pause("digest")
    worker.terminate()
    project.write(
        source % "* * * * * *" + "\n    jobs.every('1s', name='clock')(lambda: note('s'))"
    )
    project.worker()
    project.worker()
    project.wait("s", 3)
    schedule = project.jobs.schedules.get("digest")
    assert (schedule.cron, schedule.enabled, project.notes("digest")) == ("* * * * * *", False, [])
    project.jobs.schedules.resume("digest")
    project.wait("digest")


def test_an_edit_takes_effect_without_a_restart_and_outlives_one(project):
    project.write(STARTED + "    jobs.every('1d', delay='1h', name='feed')(lambda: note('feed'))")
    worker = start_worker(project)
    soon = (datetime.now(UTC) + timedelta(seconds=2)).replace(microsecond=0)
    project.jobs.schedules.save("feed", every="1s", starting_at=f"{soon:%H:%M:%S}")
    project.wait("feed")
    assert project.jobs.runs.list(job="feed")[-1].scheduled_for == soon
    worker.terminate()
    count = len(project.notes("feed"))
    project.worker()
    project.wait("feed", count + 1)


def test_a_slot_that_finds_the_last_run_going_is_recorded_as_skipped(project):
    project.write(
        STARTED
        + """
    @jobs.every("1s")
    def slow():
        note("slow")
        wait_for("end")
    """
    )
    project.worker()
    project.worker()
    project.wait("started", 2)
    project.wait("slow")
    by_hand = project.jobs.schedules.run_now("slow")
    wait_until(lambda: len(project.jobs.runs.list(job="slow", state="skipped")) >= 3)
    assert len(project.notes("slow")) == 1
    assert set(project.jobs.runs.list(job="slow", state="queued")) <= {by_hand}
    project.open("end")
    project.wait("slow", 2)
