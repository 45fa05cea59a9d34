"""Busy threads stop neither schedules nor the runs that they wait for, and a stall is reported."""

import pytest

from tests.support import driver
from tests.support.waiting import wait_until

SOURCE = """
    @jobs.job
    def long(reports=False):
        note("long")
        wait_for("long", lambda seconds: (reports and current_run.log("on"), time.sleep(0.1)))

    @jobs.job(concurrency=1)
    def child(number):
        return number

    def wait_for_child(number, delay=0):
        note("parent")
        return child.using(delay=delay).enqueue(number).wait().result

    @jobs.job
    def parent(number, delay=0):
        return wait_for_child(number, delay)

    @jobs.job(isolated=True)
    def isolated_parent(number):
        return wait_for_child(number)

    @jobs.job(attempts=1)
    def descend(depth):
        below = depth and descend.enqueue(depth - 1).wait()
        return below and (below.error or below.result)

    health_changed.connect(
        lambda app, problems: note("health", faults=[p.fault for p in problems]), weak=False
    )
    slot_skipped.connect(lambda app, run: note("skipped", schedule=run.schedule), weak=False)
"""
TICKING = """
    @jobs.cron("* * * * * *")
    def tick():
        note("tick")
"""
QUICK_TO_NOTICE = {"JOBS_LEASE": 2, "JOBS_MAX_WAIT": 1.5}


def faults(project):
    return [problem.fault for problem in driver.status(project.app.app).problems]


@pytest.mark.sqlite_only
def test_a_schedule_goes_on_beside_stuck_threads_and_does_not_hide_them(each_project):
    project = each_project
    project.write(SOURCE + TICKING, JOBS_THREADS=2, **QUICK_TO_NOTICE)
    runs = [project.app.long.enqueue() for _ in range(3)]
    project.worker()
    project.wait("tick", 3)
    assert len(project.notes("long")) == 2
    project.worker(env={"FLASK_JOBS_QUEUES": "other"})
    project.wait("health", faults=["stalled"])

    project.open("long")
    assert {run.wait(30).state for run in runs} == {"succeeded"}
    assert [note.faults for note in project.wait("health", 2)] == [["stalled"], []]


def test_a_backlog_behind_a_job_that_reports_is_healthy(project):
    project.write(SOURCE + TICKING, JOBS_THREADS=1, JOBS_LEASE=2, JOBS_MAX_WAIT=3)
    for _ in range(2):
        project.app.long.enqueue(reports=True)
    project.worker()
    project.wait("tick", 6)
    assert (faults(project), project.notes("health")) == ([], [])


def test_a_hung_run_that_makes_its_schedule_skip_is_reported(project):
    project.write(SOURCE + TICKING + "        wait_for('tick')", **QUICK_TO_NOTICE)
    worker = project.worker()
    project.wait("skipped", 2, schedule="tick")
    wait_until(lambda: faults(project) == ["stalled"])
    assert worker.output.count("The schedule 'tick' skipped a slot") == 1
    project.open("tick")
    wait_until(lambda: faults(project) == [])


def test_more_parents_than_may_wait_all_get_their_children(project):
    project.write(SOURCE)
    runs = [project.app.parent.enqueue(number) for number in range(50)]
    project.worker()
    assert [run.wait(60).result for run in runs] == list(range(50))
    assert {run.attempts for run in runs} == {1}


def test_an_isolated_parent_lends_its_place_too(project):
    project.write(SOURCE, JOBS_THREADS=1)
    project.worker()
    assert project.app.isolated_parent.enqueue(7).wait(60).result == 7


def test_a_tick_finishes_a_parent_and_its_child(project):
    project.write(SOURCE, JOBS_THREADS=1)
    run = project.app.parent.enqueue(7)
    assert project.flask("jobs", "tick").wait(60) == 0
    assert run.refresh().result == 7


@pytest.mark.parametrize(("depth", "says"), [(10, "0"), (40, "Too many jobs")])
def test_waits_go_deep_but_not_for_ever(project, depth, says):
    project.write(SOURCE, JOBS_THREADS=1)
    project.worker()
    assert says in str(project.app.descend.enqueue(depth).wait(60).result)


def test_a_waiting_parent_can_be_cancelled(project):
    project.write(SOURCE)
    run = project.app.parent.enqueue(1, delay="1h")
    project.worker()
    project.wait("parent")
    run.cancel()
    assert run.wait(30).state == "cancelled"


def test_a_parent_gets_a_chain_of_its_own_job(each_project):
    each_project.write(
        """
        @jobs.job
        def step(is_parent=False):
            if is_parent:
                last = step.enqueue()
                for _ in range(3):
                    last = step.using(after=last).enqueue()
                last.wait()
        """,
        JOBS_THREADS=1,
    )
    each_project.worker()
    assert each_project.app.step.enqueue(is_parent=True).wait(30).state == "succeeded"


def test_a_scheduled_parent_is_healthy_while_its_child_reports(project):
    source = SOURCE + TICKING + "        long.enqueue(reports=True).wait()"
    project.write(source, JOBS_LEASE=2, JOBS_MAX_WAIT=3)
    project.worker()
    project.wait("skipped", 6)
    assert (faults(project), project.notes("health")) == ([], [])
