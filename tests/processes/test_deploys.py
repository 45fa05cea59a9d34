"""Two releases of an app on one database: rolling deploys, restarts and rollbacks."""

import pytest

from tests.support.waiting import wait_until

COMMON = """
@jobs.job
def ping(): ...

def slot(job):
    note(job, slot=current_run.scheduled_for.timestamp())

@jobs.cron("* * * * * *", catch_up="all")
def steady():
    slot("steady")
"""
OLD = """
@jobs.cron("* * * * * *")
def removed():
    slot("removed")

@jobs.daily(at="03:00")
def moved(): ...

@jobs.daily(at="03:00")
def unscheduled(): ...

@jobs.job
def former_name(): ...

@jobs.job
def resize(path):
    return "old"
"""
NEW = """
@jobs.cron("* * * * * *")
def added():
    slot("added")

@jobs.daily(at="04:00")
def moved(): ...

@jobs.job
def unscheduled(): ...

@jobs.job(aliases=["former_name"])
def new_name(): ...

@jobs.job
def resize(path, width=100):
    return "new"
"""


class Releases:
    """`old` and `new` are the two apps as a web process of each would have them."""

    def __init__(self, project, old, new):
        self.project = project
        for name, source in {"old": old, "new": new}.items():
            project.write(COMMON + source, module=name, JOBS_LEASE=4)
            project.write(COMMON + source, JOBS_LEASE=4)
            setattr(self, name, project.app)

    def start(self, release):
        """Start a worker, and return once it has declared its schedules and is working."""
        queue = f"only-{release}"
        worker = self.project.worker(module=release, env={"FLASK_JOBS_QUEUES": f"default,{queue}"})
        assert getattr(self, release).ping.using(queue=queue).enqueue().wait(60).finished
        return worker

    def wait_for_more(self, event, count=1):
        self.project.wait(event, len(self.project.notes(event)) + count)

    def assert_steady(self):
        slots = [note.slot for note in self.project.notes("steady")]
        assert slots == [slots[0] + second for second in range(len(slots))]
        assert not self.old.jobs.runs.list(state="failed")


@pytest.fixture
def releases(make_project, postgres_url):
    with make_project(postgres_url) as project:
        yield lambda old=OLD, new=NEW: Releases(project, old, new)


def next_hour(release, schedule):
    next_at = release.jobs.schedules.get(schedule).next_at
    return next_at and next_at.hour


@pytest.mark.sqlite_only
def test_a_rolling_deploy_and_its_rollback_lose_and_double_nothing(each_project):
    both = Releases(each_project, OLD, NEW)
    old, new = both.old, both.new
    old_worker = both.start("old")
    waiting = [new.added.enqueue(), new.new_name.enqueue(), new.resize.enqueue("a", width=5)]
    assert new.resize.enqueue("a").wait(30).result == "old"
    assert [(run.refresh().state, run.attempts) for run in waiting] == [("queued", 0)] * 3
    waiting[0].cancel()
    assert next_hour(new, "moved") == 3  # A process that is no worker overrules none.

    new_worker = both.start("new")
    assert [run.wait(30).state for run in waiting[1:]] == ["succeeded"] * 2
    assert old_worker.terminate() == 0
    old_worker = both.start("old")  # As a supervisor would, half way through the deploy.
    both.wait_for_more("added")
    both.wait_for_more("removed")
    assert next_hour(old, "moved") == 4

    assert old_worker.terminate() == 0
    assert old.former_name.enqueue().wait(30).state == "succeeded"
    assert old.resize.enqueue("a").wait(30).result == "new"
    wait_until(lambda: next_hour(new, "unscheduled") is None)
    wait_until(lambda: next_hour(new, "removed") is None)
    assert new.jobs.runs.list(schedule="removed")

    both.start("old")
    assert new_worker.terminate() == 0
    wait_until(lambda: next_hour(old, "moved") == 3)
    wait_until(lambda: next_hour(old, "added") is None)
    assert next_hour(old, "unscheduled") == 3
    both.wait_for_more("removed")
    both.assert_steady()
    for job in ("added", "removed"):
        slots = [note.slot for note in each_project.notes(job)]
        assert len(set(slots)) == len(slots)


def test_a_release_that_crashed_and_returns_finds_its_schedules_and_edits(releases):
    both = releases()
    new_worker = both.start("new")
    both.new.jobs.schedules.pause("moved")
    both.wait_for_more("added")
    new_worker.kill()
    both.start("old")
    wait_until(lambda: next_hour(both.old, "added") is None)
    both.start("new")
    both.wait_for_more("added")
    assert not both.new.jobs.schedules.get("moved").enabled


RENAMED = """
@jobs.cron("* * * * * *", catch_up="all", name={name!r}, aliases={aliases!r})
def report():
    slot("report")
"""


def test_a_renamed_jobs_schedule_fires_once_per_slot_throughout(releases):
    both = releases(
        RENAMED.format(name="report", aliases=[]), RENAMED.format(name="digest", aliases=["report"])
    )
    old_worker = both.start("old")
    both.wait_for_more("report")
    new_worker = both.start("new")
    both.wait_for_more("steady", 2)
    old_worker.terminate()
    both.start("old")
    both.wait_for_more("steady", 2)
    new_worker.terminate()
    both.wait_for_more("steady", 2)
    # The old worker fires on. It may not execute, if a run under the new name was left ahead.
    fired = both.old.jobs.runs.count(job="report")
    wait_until(lambda: both.old.jobs.runs.count(job="report") > fired)
    both.start("new")
    both.wait_for_more("report")
    both.new.jobs.schedules.pause("digest")
    wait_until(lambda: all(run.finished for run in both.new.jobs.runs.list(job="digest")))
    slots = sorted(note.slot for note in both.project.notes("report"))
    assert slots == [slots[0] + second for second in range(len(slots))]


def test_a_paused_schedule_stays_paused_when_its_job_is_renamed(releases):
    both = releases(
        RENAMED.format(name="report", aliases=[]), RENAMED.format(name="digest", aliases=["report"])
    )
    both.old.jobs.schedules.pause("report")
    both.start("new")
    assert not both.new.jobs.schedules.get("digest").enabled


def test_a_command_of_the_old_release_does_not_revive_a_removed_schedule(releases):
    both = releases()
    both.start("old").terminate()
    both.start("new")
    wait_until(lambda: next_hour(both.new, "removed") is None)
    assert both.project.python("-c", "from old import *; jobs.schedules.list()").wait() == 0
    assert next_hour(both.new, "removed") is None


def test_the_package_works_without_the_modules_that_only_posix_has(project):
    project.write("""
        @jobs.job
        def answer():
            return 42
    """)
    process = project.python(
        "-c",
        """
import importlib, os, pkgutil, signal, sys
import celery.bootsteps, celery.signals, flask, psycopg, sqlalchemy  # They ask sys.platform.
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"]))
for name in ["fork", "register_at_fork", "killpg", "getuid", "geteuid", "setsid", "fchown"]:
    delattr(os, name)
for name in ["SIGKILL", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGALRM", "SIGCHLD"]:
    delattr(signal, name)
sys.platform = "unknown"
import flask_jobs
for module in pkgutil.walk_packages(flask_jobs.__path__, "flask_jobs."):
    if module.name != "flask_jobs.testing":  # It imports pytest.
        importlib.import_module(module.name)
from app import *
stop = threading.Event()
job_finished.connect(lambda app, run: (print(run.result), stop.set()), weak=False)
answer.enqueue()
jobs.run_and_block(app, stop=stop)
""",
    )
    assert (process.wait(60), process.output) == (0, "42\n")
