"""When its database is in trouble the app keeps serving, says why once, and resumes by itself."""

import os
import resource
import shlex
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.programs import find_program
from tests.support.servers import Launch
from tests.support.waiting import wait_until

SOURCE = """
    from flask_jobs.model.errors import DatabaseError

    @jobs.every("1s")
    def pulse():
        note("pulse")

    @jobs.job
    def ship(parcel, gate=None):
        note("ship")
        if gate:
            wait_for(gate)
        return parcel

    @job_succeeded.connect
    def stored(sender, run):
        note("stored", id=run.id)

    @app.get("/order")
    def order():
        try:
            return ship.enqueue("x" * 100_000, **request.args).id
        except DatabaseError as error:
            return f"refused: {error}"
"""

# Root ignores permissions, unless it gives up the capability to.
OBEYING_PERMISSIONS = "setpriv --bounding-set=-dac_override" if os.geteuid() == 0 else ""


@pytest.fixture
def instance(tmp_path):
    (folder := tmp_path / "instance").mkdir()
    yield folder
    with suppress(FileNotFoundError):
        folder.chmod(0o755)


@pytest.fixture
def site(make_project, instance):
    with make_project(f"sqlite:///{instance / 'jobs.sqlite3'}") as project:
        project.write(SOURCE, JOBS_LEASE=2)
        yield project


def serve(project, prefix=""):
    waitress = shlex.quote(str(find_program("waitress-serve")))
    command = f"{prefix} {waitress} --listen 127.0.0.1:{{port}} {{module}}:app"
    return project.serve(Launch("waitress", command))


def assert_endures(server, cause):
    """Through two seconds of the trouble, pages are served and the log names the cause."""
    server.wait_for_output(cause)
    until = time.monotonic() + 2
    while time.monotonic() < until:
        assert server.get("/") == str(server.pid)
        answer = server.get("/order")
        assert answer.startswith("refused: Cannot use the jobs database")
        assert cause in answer
    # Once each for the worker, its heartbeat and its maintenance.
    assert server.output.count("Cannot use the jobs database") <= 3
    assert "Traceback" not in server.output


def assert_resumes(project, server):
    project.wait("pulse", len(project.notes("pulse")) + 2)
    project.wait("stored", id=server.get("/order"))


class SmallDisk:
    """A tmpfs that only the server sees, and that goes with it."""

    cause = "disk is full"

    def __init__(self, folder):
        self._folder = folder
        script = 'mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@"'
        self.prefix = f"unshare --map-root-user --mount sh -c '{script}' {shlex.quote(str(folder))}"

    def is_possible(self):
        return subprocess.run(f"{self.prefix} true", shell=True).returncode == 0

    def fill(self, server):
        self._filler = Path(f"/proc/{server.pid}/root{self._folder}/filler")
        with pytest.raises(OSError, match="No space left"):
            self._filler.write_bytes(bytes(9_000_000))

    def free(self, server):
        self._filler.unlink()


class SizeLimit:
    """For where nothing can be mounted: writes beyond a file's first 64 KiB fail."""

    cause = "disk I/O error"
    prefix = ""

    def fill(self, server):
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (65_536, resource.RLIM_INFINITY))

    def free(self, server):
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


def test_a_full_disk_refuses_new_runs_and_loses_no_outcome(site, instance):
    disk = small if (small := SmallDisk(instance)).is_possible() else SizeLimit()
    server = serve(site, disk.prefix)
    running = server.get("/order?gate=full")
    site.wait("ship")

    disk.fill(server)
    site.open("full")
    assert_endures(server, disk.cause)
    assert not site.notes("stored", id=running)
    disk.free(server)

    site.wait("stored", id=running)
    assert len(site.notes("ship")) == 1
    assert_resumes(site, server)


@pytest.mark.parametrize("has_database", [False, True], ids=["empty", "with a database"])
def test_a_read_only_instance_folder_holds_jobs_up_until_it_is_writable(
    site, instance, has_database
):
    if has_database:
        site.app.ship.enqueue("left over")
        site.close()
    instance.chmod(0o555)
    server = serve(site, OBEYING_PERMISSIONS)

    assert_endures(server, "readonly" if has_database else "Permission denied")
    instance.chmod(0o755)

    assert_resumes(site, server)
    assert len(site.notes("ship")) == 1 + has_database


@pytest.mark.parametrize("whole_folder", [True, False], ids=["its folder", "the file alone"])
def test_a_deleted_database_is_reported_and_made_again_for_all_processes(
    site, instance, whole_folder
):
    server, other = serve(site), serve(site)
    for process in (server, other):
        site.wait("stored", id=process.get("/order"))

    if whole_folder:
        shutil.rmtree(instance.rename(instance.with_name("deleted")))
    else:
        (instance / "jobs.sqlite3").unlink()

    wait_until(lambda: "jobs.sqlite3 was deleted" in server.output + other.output)
    for process in (server, other):
        assert_resumes(site, process)
    # A process that never had the old file sees what the others now write.
    assert site.jobs.runs.get(server.get("/order")).wait(30).state == "succeeded"


@pytest.mark.parametrize(
    ("spared", "cause"),
    [(0, "file is not a database"), (100, "malformed")],
    ids=["its header", "its pages"],
)
def test_a_corrupt_file_is_left_alone_and_work_resumes_once_it_is_restored(
    site, instance, spared, cause
):
    waiting = site.app.ship.enqueue("from the backup")
    site.close()
    file = instance / "jobs.sqlite3"
    backup = file.read_bytes()
    file.write_bytes(damaged := backup[:spared].ljust(len(backup), b"?"))
    server = serve(site)

    assert_endures(server, cause)
    assert file.read_bytes() == damaged
    (copy := instance / "copy").write_bytes(backup)
    copy.replace(file)

    site.wait("stored", id=waiting.id)
    assert_resumes(site, server)


def test_an_app_starts_while_postgresql_is_down(make_project, own_postgres):
    own_postgres.stop()
    with make_project(own_postgres.url()) as project:
        project.write(SOURCE, JOBS_LEASE=2)
        server = serve(project)

        assert_endures(server, "Connection refused")
        own_postgres.start()

        assert_resumes(project, server)
        assert "works again" in server.output


def test_work_resumes_after_postgresql_was_read_only(make_project, postgres, postgres_url):
    """As after a failover, or when a provider finds the disk nearly full."""
    name = postgres_url.rpartition("/")[2]

    def set_read_only(value):
        postgres.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")

    with make_project(postgres_url) as project:
        project.write(SOURCE, JOBS_LEASE=2)
        set_read_only("on")
        server = serve(project)

        assert_endures(server, "read-only transaction")
        set_read_only("off")  # Connections that are already open stay read-only.

        assert_resumes(project, server)
