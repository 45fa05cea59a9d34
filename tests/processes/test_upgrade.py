"""What Flask-Jobs 0.1.0 stored opens whole, and its processes go on beside today's."""

import json
from datetime import date
from decimal import Decimal

from flask_jobs.model.parameters import FORMAT
from flask_jobs.monitoring.why_waiting import why_waiting
from tests.support.waiting import wait_until

SOURCE = """
    from datetime import date
    from decimal import Decimal
    from importlib.util import find_spec

    IS_OLD = bool(find_spec("flask_jobs.engine"))

    @jobs.job
    def work(value=None):
        note("work", value=value, is_old=IS_OLD)
        current_run.log("begun")
        current_run.progress(1, 2)
        if value == "fail":
            raise Fail("broken")
        if value == "resume" and not current_run.checkpoint:
            current_run.save_checkpoint(50)
            raise Retry(after="1h")
        return current_run.checkpoint or value

    @jobs.daily(at="03:00")
    def purge(): ...

    ROOMY = [
        jobs.job(lambda **options: None, name="keywords"),
        jobs.job(lambda *values: None, name="values"),
        jobs.job(lambda first=0, *values, **options: None, name="both"),
    ]

    def everything():
        runs = [
            [run.id, run.job, run.state, run.args, run.result, run.error, run.attempts, run.meta,
             run.name, run.progress, run.run_at, run.finished_at, run.messages(), run.history()]
            for run in jobs.runs.list()
        ]
        schedules = [
            [s.name, s.describe(), s.enabled, s.next_at, sorted(s.edited), s.args]
            for s in jobs.schedules.list()
        ]
        return repr([runs, schedules, jobs.mode])
"""

FILL = """
from app import *
assert IS_OLD
for value in ((date(2030, 1, 31), Decimal("1.50")), "fail", "resume"):
    last = work.using(meta={"tenant": 7}).enqueue(value)
work.using(after=last, name="follower").enqueue("follows")
work.using(delay="1d").enqueue("later")
jobs.schedules.save("purge", cron="0 4 * * *")
jobs.schedules.pause("purge")
jobs.schedules.save("extra", job=work, every="1h", delay="1h", args=["extra"])
jobs.switch_mode("request")
assert app.test_cli_runner().invoke(args=["jobs", "tick"]).exit_code == 0
work.enqueue("ready")
note("stored", everything=everything())
"""


def test_a_database_of_0_1_0_opens_whole_and_its_work_goes_on(each_project, released):
    project = each_project
    project.write(SOURCE)
    assert project.python("-c", FILL, env=released).wait(60) == 0

    assert project.app.everything() == project.notes("stored")[0].everything
    assert project.app.app.extensions["jobs"].database.stored_format() == FORMAT
    ready, later, follower, resumed, failed, done = project.jobs.runs.list()
    assert done.result == (date(2030, 1, 31), Decimal("1.50"))
    assert (failed.state, follower.name) == ("failed", "follower")
    project.worker()
    assert (later.retry(), resumed.retry()) == (True, True)
    results = [run.wait(30).result for run in (ready, later, resumed, follower)]
    assert results == ["ready", "later", 50, "follows"]


def test_a_file_of_0_1_0_can_be_transferred(project, released, postgres_url):
    project.write(SOURCE)
    assert project.python("-c", FILL, env=released).wait(60) == 0
    source = project.url.removeprefix("sqlite:///")
    project.write(SOURCE, JOBS_DATABASE_URL=postgres_url)

    assert project.flask("jobs", "transfer", source).wait(60) == 0
    assert project.app.everything() == project.notes("stored")[0].everything


def test_a_process_of_0_1_0_goes_on_through_the_migration(each_project, released):
    project = each_project
    project.write(SOURCE)
    old = project.worker(env=released)
    sender = project.python(
        "-c",
        "from app import *; work.enqueue(1); wait_for('upgraded'); work.enqueue(3)",
        env=released,
    )
    project.wait("work", value=1, is_old=True)

    assert project.app.work.enqueue(2).wait(30).result == 2
    project.open("upgraded")
    project.wait("work", value=3, is_old=True)
    doctor = project.flask("jobs", "doctor", "--json")
    assert (doctor.wait(), sender.wait()) == (0, 0)
    [problem] = json.loads(doctor.output)["problems"]
    assert problem["fault"] == "old_worker"
    assert f":{old.pid}:" in problem["text"]

    project.worker()
    runs = project.app.work.enqueue_many([(number,) for number in range(100, 400)])
    assert [run.wait(30).result for run in runs] == list(range(100, 400))
    values = sorted(note.value for note in project.notes("work"))
    assert values == [1, 2, 3, *range(100, 400)]
    assert old.output == ""


def test_a_worker_of_0_1_0_leaves_alone_a_run_that_needs_format_2(each_project, released):
    project = each_project
    project.write(SOURCE)
    client = project.app.app.extensions["jobs"]
    newer = [job.enqueue() for job in (project.app.work, *project.app.ROOMY)]
    shapes = [
        (run.id, client.catalog.jobs[run.job].parameters.needing_format(run.record.shape, 2))
        for run in newer
    ]
    client.database.write(lambda db: db.update("runs", ("id", "shape"), shapes))

    old = project.worker(env=released)
    assert project.app.work.enqueue("plain").wait(30).state == "succeeded"
    assert [run.refresh().state for run in newer] == ["queued"] * 4
    assert "too old a Flask-Jobs" in why_waiting(client, newer[0].record).text
    new = project.worker()
    wait_until(lambda: all(run.refresh().state == "succeeded" for run in newer))
    assert all(f":{new.pid}:" in run.record.worker for run in newer)
    assert old.output == ""
