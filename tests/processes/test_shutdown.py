"""A process that is told to stop, or is recycled, loses no run and keeps no visitor waiting."""

import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.waiting import wait_until

SOURCE = """
    @jobs.job
    def short():
        note("short")
        wait_for("short")

    @jobs.job
    def long():
        note("long")
        wait_for("long", current_run.sleep)

    @jobs.job
    def deaf():
        note("deaf")
        wait_for("deaf")

    @jobs.job(rerun_interrupted=False)
    def charge():
        note("charge")
        wait_for("charge", current_run.sleep)

    @scheduler_stopping.connect_via(app)
    def stopping(sender):
        note("stopping")
"""


def endings(run):
    return [attempt.ending for attempt in run.refresh().history()]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("database_url", "host"),
    [("sqlite", "gunicorn-sync"), ("postgresql", "worker")],
    indirect=["database_url"],
)
def test_on_sigterm_short_jobs_finish_and_long_ones_run_again(each_project, host):
    project = each_project
    project.write(SOURCE, JOBS_SHUTDOWN_TIMEOUT=1.5)
    app = project.app
    short, long, charge = app.short.enqueue(), app.long.enqueue(), app.charge.enqueue()
    process = project.flask("jobs", "worker") if host == "worker" else project.serve(host)
    for event in ("short", "long", "charge"):
        project.wait(event)
    process.send_signal(signal.SIGTERM)
    project.wait("stopping")
    late = app.short.enqueue()
    project.open("short")

    assert process.wait() == 0
    assert endings(short) == ["succeeded"]
    assert (endings(long), long.state, long.attempts) == (["interrupted"], "queued", 0)
    assert (endings(charge), charge.state) == (["interrupted"], "failed")
    assert "rerun_interrupted=False" in charge.error
    assert (endings(late), late.state) == ([], "queued")

    project.open("long")
    project.worker()
    assert long.wait(30).state == late.wait(30).state == "succeeded"
    assert len(project.notes("charge")) == 1


def test_the_drain_fits_into_the_time_that_gunicorn_allows(project):
    project.write(SOURCE)
    long = project.app.long.enqueue()
    server = project.serve("gunicorn-gevent", "--graceful-timeout=4")
    project.wait("long")
    assert server.terminate() == 0
    assert (endings(long), long.state) == (["interrupted"], "queued")
    assert "SIGKILL" not in server.output


@pytest.mark.parametrize("name", ["uwsgi", "uwsgi-lazy-apps"])
def test_under_uwsgi_the_signal_to_stop_can_land_only_on_the_main_thread(project, name):
    project.write(SOURCE)
    project.app.long.enqueue()
    project.serve(name)
    pid = project.wait("long")[0].pid

    def takes_sigint(thread):
        blocked = (thread / "status").read_text().partition("SigBlk:")[2].split()[0]
        return not int(blocked, 16) >> (signal.SIGINT - 1) & 1

    def open_threads():
        with suppress(FileNotFoundError, ProcessLookupError):  # One has just ended.
            return [int(t.name) for t in Path(f"/proc/{pid}/task").iterdir() if takes_sigint(t)]

    wait_until(lambda: open_threads() == [pid], timeout=10)


def test_a_job_that_will_not_stop_holds_up_no_exit_and_counts_as_no_crash(project):
    project.write(SOURCE, JOBS_SHUTDOWN_TIMEOUT=0, JOBS_LEASE=1)
    deaf = project.app.deaf.enqueue()
    worker = project.worker()
    project.wait("deaf")
    assert worker.terminate() == 0
    assert deaf.refresh().state == "running"
    project.open("deaf")
    project.worker()
    assert endings(deaf.wait(30)) == ["interrupted", "succeeded"]


@pytest.mark.parametrize("command", ["worker", "tick"])
def test_a_second_ctrl_c_does_not_wait(project, command):
    project.write(SOURCE, JOBS_SHUTDOWN_TIMEOUT="1h")
    long, short = project.app.long.enqueue(), project.app.short.enqueue()
    worker = project.flask("jobs", command)
    project.wait("long")
    project.wait("short")
    worker.signal_group(signal.SIGINT)
    project.open("short")
    assert short.wait(30).state == "succeeded"
    assert long.refresh().state == "running"
    worker.signal_group(signal.SIGINT)
    assert worker.wait() == 0
    assert endings(long) == ["interrupted"]
    assert len(project.notes("stopping")) == 1


def test_run_and_block_works_in_any_mode_and_returns_when_told_to_stop(project):
    project.write(
        SOURCE
        + """
    if __name__ == "__main__":
        jobs.run_and_block()
        note("returned")
    """,
        JOBS_MODE="off",
    )
    project.open("short")
    worker = project.python("app.py")
    assert project.app.short.enqueue().wait(30).state == "succeeded"
    assert worker.terminate() == 0
    assert project.notes("returned")


@pytest.mark.parametrize("name", ["gunicorn-sync", "gunicorn-gthread", "gunicorn-gevent-preload"])
def test_a_worker_that_is_due_for_recycling_serves_until_its_job_has_ended(project, name):
    project.write(SOURCE, JOBS_SHUTDOWN_TIMEOUT=0)
    long = project.app.long.enqueue()
    server = project.serve(name, "--max-requests=2")
    [running] = project.wait("long")
    assert {server.get() for _ in range(5)} == {str(running.pid)}
    project.open("short")
    assert project.app.short.enqueue().wait(30).state == "succeeded"

    project.open("long")
    assert endings(long.wait(30)) == ["succeeded"]
    wait_until(lambda: server.output.count("Booting worker") == 2)
    assert server.get() != str(running.pid)
    assert [note.pid for note in project.notes("stopping")] == [running.pid]


def test_a_worker_that_waits_to_be_recycled_still_stops_on_sigterm(project):
    project.write(SOURCE, JOBS_SHUTDOWN_TIMEOUT=0)
    long = project.app.long.enqueue()
    server = project.serve("gunicorn-sync", "--max-requests=1")
    project.wait("long")
    server.get()
    server.wait_for_output("Autorestarting")
    assert server.terminate() == 0
    assert endings(long) == ["interrupted"]
    assert len(project.notes("stopping")) == 1


def test_a_slow_signal_handler_of_the_apps_does_not_put_a_worker_to_sleep_for_good(project):
    project.write("""
        signal.signal(signal.SIGUSR1, lambda *_: [time.sleep(0.2), note("handled")])
        work = jobs.job(lambda: None, name="work")
    """)
    worker = project.worker()
    project.app.work.enqueue().wait(30)
    for count in (1, 2):  # It is nearly always asleep.
        worker.send_signal(signal.SIGUSR1)
        project.wait("handled", count)
    assert project.app.work.enqueue().wait(30).state == "succeeded"
