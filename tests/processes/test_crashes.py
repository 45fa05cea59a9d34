"""A worker that is killed or frozen loses no run, and a live one never has a run taken from it."""

import signal

import pytest

LEASE = 2

SOURCE = """
    @jobs.job
    def slow():
        note("slow")
        wait_for(f"slow-{os.getpid()}")
        return os.getpid()

    @jobs.job(rerun_interrupted=False)
    def charge():
        note("charge")
        wait_for("charge")

    @jobs.job
    def quick(number, then=None):
        note("quick", number=number)
        if then == "crash":
            os._exit(1)
        if then:
            wait_for(then)

    @scheduler_started.connect_via(app)
    def started(sender):
        note("started")
"""


def endings(run):
    return [attempt.ending for attempt in run.refresh().history()]


@pytest.mark.sqlite_only
def test_jobs_in_flight_at_a_kill_all_finish_after_a_restart(each_project):
    project = each_project
    project.write(SOURCE, JOBS_LEASE=LEASE, JOBS_THREADS=5)
    runs = project.app.slow.enqueue_many([()] * 4)
    charge = project.app.charge.enqueue()
    server = project.serve("gunicorn-sync")
    project.wait("slow", 4)
    project.wait("charge")
    server.kill()

    project.serve("gunicorn-sync")
    project.open(f"slow-{project.wait('started', 2)[1].pid}")
    for run in runs:
        assert (endings(run.wait(30)), run.attempts) == (["lost", "succeeded"], 1)
    assert (endings(charge.wait(30)), charge.state) == (["lost"], "failed")
    assert len(project.notes("charge")) == 1


@pytest.mark.sqlite_only
def test_a_run_outlasts_the_lease_of_a_live_worker_but_not_of_a_frozen_one(each_project):
    project = each_project
    project.write(
        SOURCE + "    jobs.every('1s', name='clock')(lambda: note('second'))", JOBS_LEASE=LEASE
    )
    run = project.app.slow.enqueue()
    first = project.worker()
    project.wait("slow")
    second = project.worker()
    project.wait("started", 2)
    project.wait("second", len(project.notes("second")) + LEASE + 2)
    assert len(project.notes("slow")) == 1

    project.freeze(first)
    project.wait("slow", pid=second.pid)
    project.open(f"slow-{first.pid}")
    first.send_signal(signal.SIGCONT)
    first.wait_for_output("no longer holds the run")
    assert run.refresh().state == "running"
    project.open(f"slow-{second.pid}")
    assert (run.wait(30).result, endings(run)) == (second.pid, ["lost", "succeeded"])


def test_runs_claimed_ahead_of_a_slow_one_go_to_an_idle_worker(project):
    project.write(SOURCE, JOBS_THREADS=1)
    busy = project.worker()
    for run in project.app.quick.enqueue_many([(0,)] * 20):  # It learns that the job is quick.
        run.wait(30)
    stuck, *rest = project.app.quick.enqueue_many([(1, "never"), *[(n,) for n in range(2, 30)]])
    project.wait("quick", number=1, pid=busy.pid)
    project.worker()
    assert {(run.wait(30).state, run.attempts) for run in rest} == {("succeeded", 1)}
    assert stuck.refresh().state == "running"


def test_runs_that_a_crashed_worker_never_began_are_not_counted_as_crashed(project):
    project.write(SOURCE, JOBS_THREADS=1, JOBS_LEASE=LEASE)
    doomed = project.worker()
    for run in project.app.quick.enqueue_many([(0,)] * 20):
        run.wait(30)
    bad, *rest = project.app.quick.enqueue_many([(1, "crash"), *[(n,) for n in range(2, 30)]])
    assert doomed.wait() == 1
    bad.cancel()
    project.worker()
    assert [endings(run.wait(30)) for run in rest] == [["succeeded"]] * 28
    assert bad.wait(30).state == "cancelled"
