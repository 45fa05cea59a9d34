"""What each release stored opens whole. Its own code makes the data."""

import re
import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal

import pytest

from flask_jobs import DatabaseError
from flask_jobs.database.migrations import FORMAT
from flask_jobs.store import pauses, stats
from tests.support.released import COMMITS
from tests.support.waiting import wait_until

pytestmark = pytest.mark.without_tables

SOURCE = """
    from datetime import date
    from decimal import Decimal
    from importlib.util import find_spec

    IS_OLD = not find_spec("flask_jobs.lifecycle")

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

    @jobs.on("paid")
    def listener(value):
        return value

    @jobs.job(rate="1/h")
    def rated(): ...

    def everything():
        runs = [
            [run.id, run.job, run.state, run.args, run.result, run.error, run.attempts, run.meta,
             run.name, run.progress, run.run_at, run.finished_at, run.history(),
             [[m.id, m.at, m.kind, m.level, m.text, m.data] for m in run.messages()]]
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
rated.enqueue()
jobs.switch_mode("request")
assert app.test_cli_runner().invoke(args=["jobs", "tick"]).exit_code == 0
work.enqueue("ready")
note("stored", everything=everything())
"""


@pytest.mark.parametrize("version", COMMITS)
def test_a_database_opens_whole_and_its_work_goes_on(each_project, released, version):
    project = each_project
    project.write(SOURCE)
    assert project.python("-c", FILL, env=released(version)).wait(60) == 0

    assert project.app.everything() == project.notes("stored")[0].everything
    database = project.app.app.extensions["jobs"].database
    assert database.stored_format() == FORMAT
    database.write(stats.fold)
    assert database.read(stats.total).ended == {"succeeded": 2, "failed": 1}
    ready, later, follower, resumed, failed, done = project.jobs.runs.list(job="work")
    assert done.result == (date(2030, 1, 31), Decimal("1.50"))
    assert (failed.state, follower.name) == ("failed", "follower")
    over_the_rate = project.app.rated.enqueue()
    [heard] = project.jobs.emit("paid", value="heard")
    project.worker()
    assert (later.retry(), resumed.retry()) == (True, True)
    results = [run.wait(30).result for run in (ready, later, resumed, follower, heard)]
    assert results == ["ready", "later", 50, "follows", "heard"]
    assert over_the_rate.refresh().state == "queued"


FEEDS = """
    @jobs.daily(args=[os.environ["FEED_US"]], kwargs={"limit": 1})
    @jobs.daily(args=[os.environ["FEED_EU"]], kwargs={"limit": 1})
    def feed(source, limit):
        return source[::-1], limit
"""

EDIT_FEEDS = """
from app import *
jobs.schedules.run_now("feed")
jobs.schedules.save("feed-2", args=[os.environ["FEED_US"], 5], kwargs={}, enabled=False)
"""


@pytest.mark.parametrize("version", COMMITS)
def test_schedules_give_up_the_secrets_that_they_stored(project, released, version, monkeypatch):
    project.write(FEEDS)
    before = {"FEED_EU": "eu-before", "FEED_US": "us-before"}
    assert project.python("-c", EDIT_FEEDS, env=released(version) | before).wait(60) == 0
    monkeypatch.setenv("FEED_EU", "eu-after")
    monkeypatch.setenv("FEED_US", "us-after")

    eu, us = project.jobs.schedules.list()
    assert (eu.args, eu.enabled, us.args, us.enabled) == (
        ["eu-after"],
        True,
        ["us-after", 5],
        False,
    )
    assert not re.search("before|after", repr([eu.record, us.record]))
    [stored] = project.jobs.runs.list()
    fresh = project.jobs.schedules.run_now(us)
    assert project.app.app.test_cli_runner().invoke(args=["jobs", "tick"]).exit_code == 0
    assert stored.refresh().result == ("eu-before"[::-1], 1)
    assert fresh.refresh().result == ("us-after"[::-1], 5)


def test_a_file_is_backed_up_before_its_upgrade_and_can_be_restored_or_transferred(
    project, released, postgres_url
):
    project.write(SOURCE)
    assert project.python("-c", FILL, env=released("0.1.0")).wait(60) == 0
    stored, backup = project.notes("stored")[0].everything, project.folder / "jobs.sqlite3.format-1"
    project.app.work.enqueue("after the upgrade")
    with closing(sqlite3.connect(backup)) as old:
        assert old.execute("SELECT version FROM flask_jobs_version").fetchall() == [(1,)]
    assert project.flask("jobs", "restore", backup).wait(60) == 0
    assert project.app.everything() == stored

    project.write(SOURCE, JOBS_DATABASE_URL=postgres_url)
    assert project.flask("jobs", "transfer", backup).wait(60) == 0
    assert project.app.everything() == stored


OLD_SENDER = """
from app import *
work.enqueue(1)
wait_for("upgraded")
for use in (lambda: work.enqueue(3), jobs.runs.list, jobs.schedules.list):
    database = app.extensions["jobs"].database
    database._prepared = True  # As in a process that has not yet met an error.
    try:
        use()
    except DatabaseError:
        note("refused")
"""


@pytest.mark.parametrize(("version", "end"), [("0.1.0", "terminate"), ("0.2.0", "kill")])
def test_the_upgrade_waits_for_older_workers_and_then_shuts_older_processes_out(
    each_project, released, version, end
):
    project = each_project
    project.write(SOURCE, JOBS_LEASE="1h")
    old = project.worker(env=released(version))
    sender = project.python("-c", OLD_SENDER, env=released(version))
    project.wait("work", value=1, is_old=True)

    new = project.worker()
    new.wait_for_output(f":{old.pid}:")
    with pytest.raises(DatabaseError, match="a worker of an older Flask-Jobs"):
        project.app.work.enqueue(2)
    assert project.app.app.test_client().get("/").status_code == 200
    database = project.app.app.extensions["jobs"].database
    assert (database.stored_format(), old.output) == (list(COMMITS).index(version) + 1, "")

    getattr(old, end)()
    wait_until(lambda: database.stored_format() == FORMAT)
    assert project.app.work.enqueue(2).wait(30).result == 2
    project.open("upgraded")
    assert (sender.wait(), len(project.notes("refused"))) == (0, 3)
    assert project.jobs.runs.count(job="work") == 2


WORKFLOWS = """
    import sqlalchemy as sa
    from dataclasses import dataclass
    from sqlalchemy.orm import Session

    jobs.use_outbox(shop := sa.create_engine(app.config["SHOP"]))

    @dataclass
    class Parcel:
        grams: int

    @jobs.job
    def weigh(parcel: Parcel):
        return parcel.grams

    @jobs.job
    def part(of, number):
        note("part", of=of)
        if of == "retried" and "OLD" in os.environ:
            raise Fail("not yet")
        return number

    @jobs.job
    def flow(kind):
        current_run.step("first", note, "first", kind=kind)
        if kind == "declined":
            try:
                current_run.step("charge", decline)
            except Fail:
                current_run.step("release", int)
            return current_run.wait_for("go")
        if kind == "nap":
            return current_run.wait("nap", "1h")
        if kind in ("answer", "timed answer", "answer in outbox"):
            return current_run.wait_for("go", "1h" if kind == "timed answer" else None)
        return sum(current_run.gather("parts", calls(kind)).results())

    def decline():
        note("charge")
        raise Fail("no")

    def calls(kind):
        for number in range(5):
            if (kind, number) == ("cut off", 4) and "OLD" in os.environ:
                os._exit(0)
            is_late = number > 2 and kind in ("gather", "cancelled")
            yield part.using(delay="1h" if is_late else 0).prepare(kind, number)

    @jobs.on("paid")
    def listener(value):
        return value

    @jobs.hourly(expect_within="1ms", end="2100-01-01")
    def expected(): ...

    @jobs.job(rate="1/h")
    def rated(): ...

    @jobs.job(aliases=["former"])
    def renamed(): ...
"""

LEAVE_WORK_HALF_DONE = """
from app import *
from flask_jobs.client import outbox
from flask_jobs.execution import children
from flask_jobs.store import changes, fan_outs
from flask_jobs.worker.inline import InlineWorker

children._BATCH_RUNS, children._CHARACTERS_READ_AHEAD, fan_outs.BATCH = 1, 0, 1
client = app.extensions["jobs"]
worker = InlineWorker(client)

def start(kind):
    return flow.using(name=kind).enqueue(kind)

waiting = {kind: start(kind) for kind in ("nap", "answer", "timed answer", "answer in outbox")}
start("declined")
rated.using(key="spent").enqueue()
renamed.pause(), jobs.queues.pause("mail"), jobs.queues.pause("sms"), jobs.queues.resume("sms")
gathering = {kind: start(kind) for kind in ("gather", "cancelled", "retried")}
while worker.step() is not None:
    pass
jobs.schedules.pause("listener")
jobs.emit("paid", value="held")
weigh.using(name="typed", delay="1h").enqueue(Parcel(250))
part.using(name="however", after=gathering["cancelled"], when="finished").enqueue("", 7)
part.using(name="follower", after=waiting["nap"]).enqueue("", 8)

# From here on, no process gets to what should follow.
outbox.move_committed = lambda *arguments: False
with Session(shop) as session:
    weigh.using(name="in outbox", session=session, keep="1d").enqueue(Parcel(5))
    waiting["answer in outbox"].notify("go", "from the outbox", session=session)
    jobs.emit("paid", value="held in outbox", session=session)
    session.commit()
client.database.write(changes.cancel, [gathering["cancelled"].id])
client.database.write(changes.retry, [gathering["retried"].id])
fan_outs.lock_next = lambda db: None
worker.poll = lambda poll=worker.poll: poll()._replace(has_fan_outs=False)
start("unreleased")
while worker.step() is not None:
    pass
start("cut off")
worker.step()
sys.exit("The last run should have ended this process.")
"""


def test_runs_in_the_middle_of_every_wait_and_fan_out_go_on(each_project, released, tmp_path):
    project = each_project
    project.write(WORKFLOWS, SHOP=f"sqlite:///{tmp_path}/shop.db", JOBS_LEASE="2s")
    old = project.python("-c", LEAVE_WORK_HALF_DONE, env=released("0.2.0") | {"OLD": 1})
    assert old.wait(60) == 0
    jobs, find = project.jobs, project.jobs.runs.find
    assert (find("gather").progress, jobs.runs.count(parent=find("cut off"))) == ((3, 5), 0)
    for name in ("answer", "gather", "retried", "unreleased", "follower"):
        assert find(name).record.stage == "blocked"
    doctor = project.flask("jobs", "doctor", "--json")
    assert (doctor.wait(), '"held_events"' in doctor.output) == (1, True)

    stored = project.app.app.extensions["jobs"].database.read(pauses.get)
    assert [(p.name, p.aliases) for p in stored.active] == [("mail", ""), ("renamed", "former")]
    assert stored.resumed_at("sms", ["part"])

    project.worker()
    spent, fresh = (project.app.rated.using(key=key).enqueue() for key in ("spent", "fresh"))
    assert (fresh.wait(30).state, spent.refresh().state) == ("succeeded", "queued")
    spent.cancel()
    for name in ("answer", "timed answer", "declined"):
        assert find(name).notify("go", name)
    assert (find("nap").end_wait(), find("typed").retry()) == (True, True)
    assert jobs.runs.retry_all(parent=find("gather"), state="later") == 2
    jobs.schedules.resume("listener")
    wait_until(lambda: find("in outbox"))
    expected = {
        **{name: name for name in ("answer", "timed answer", "declined")},
        **dict.fromkeys(["gather", "retried", "unreleased", "cut off"], 10),
        "nap": None,
        "answer in outbox": "from the outbox",
        "however": 7,
        "follower": 8,
        "typed": 250,
        "in outbox": 5,
    }
    assert {name: find(name).wait(30).result for name in expected} == expected
    wait_until(lambda: not jobs.runs.count(state="queued") + jobs.runs.count(state="running"))
    assert jobs.runs.count(parent=find("cancelled"), state="cancelled") == 2
    assert [run.result for run in jobs.runs.list(job="listener")] == ["held in outbox", "held"]
    assert len(project.notes("first")) == jobs.runs.count(job="flow")
    assert [len(project.notes("part", of=of)) for of in ("gather", "unreleased", "cut off")] == [
        5
    ] * 3
    assert len(project.notes("charge")) == 1
    assert jobs.schedules.get("expected").record.is_expected
