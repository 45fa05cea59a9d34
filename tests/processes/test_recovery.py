"""A worker that has ended on this machine is rescued at once, and a frozen one is not."""

import shutil
import signal
import tempfile

import pytest

from flask_jobs.database import lock_files

SOURCE = """
    @jobs.job(concurrency=1)
    def long():
        if current_run.attempt == 1 and not os.fork():
            wait_for("fork")
            os._exit(0)
        note("long")
        wait_for("long")

    @jobs.job
    def ping(): ...

    scheduler_started.connect(lambda app: note("started"), weak=False)
"""
NEVER = "1h"


@pytest.mark.parametrize("rescuer", ["sibling", "replacement"])
def test_a_killed_workers_run_does_not_wait_for_its_lease(each_project, rescuer):
    project = each_project
    project.write(SOURCE, JOBS_LEASE=NEVER)
    run, first = project.app.long.enqueue(), project.worker()
    project.wait("long")
    if rescuer == "sibling":
        project.worker()
        project.wait("started", 2)
    first.send_signal(signal.SIGKILL)  # Its job's fork lives on.
    if rescuer == "replacement":
        project.worker()
    project.wait("long", 2)
    project.open("long")
    assert [attempt.ending for attempt in run.wait(30).history()] == ["lost", "succeeded"]


def test_a_frozen_worker_keeps_its_run(project):
    project.write(SOURCE, JOBS_LEASE=NEVER)
    run, first = project.app.long.enqueue(), project.worker()
    project.wait("long")
    project.freeze(first)
    assert project.flask("jobs", "tick").wait(60) == 0
    first.send_signal(signal.SIGCONT)
    project.open("long")
    assert run.wait(30).attempts == 1


def test_only_the_workers_own_file_is_proof(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (held := lock_files.LockFile("host:1:a")).hold()
    assert lock_files.ended_workers() == {}
    held.close()
    [(digest, file)] = lock_files.ended_workers().items()
    assert digest == lock_files.digest_of("host:1:a")

    shutil.copy(file, tmp_path / "copy")  # As in the image of a container that is still running.
    (tmp_path / "copy").replace(file)
    assert lock_files.ended_workers() == {}


def test_a_folder_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (held := lock_files.LockFile("host:1:a")).hold()
    held.close()
    [file] = lock_files.ended_workers().values()
    file.parent.chmod(0o777)
    assert lock_files.ended_workers() == {}
