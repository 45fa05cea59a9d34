"""A secret among the arguments that code and config give a schedule is never stored."""

import os
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner

from flask_jobs import InvalidValue, JobScheduler, load_config
from flask_jobs.model.values.declared import Declared
from flask_jobs.monitoring.serializers import Presenter
from flask_jobs.schedules.sync import sync_schedules
from flask_jobs.secrets import MASK
from flask_jobs.secrets.cli import secrets
from tests.admin.visitor import Visitor
from tests.support import driver

OLD, NEW = "zq81xw" + "-old", "zq81xw" + "-new"


@dataclass
class Login:
    word: str


class Release:
    """A process whose job `feed` has these decorators. No name in it suggests a secret."""

    def __init__(self, make_app, url, clock, declarations, config):
        self.jobs, self.calls, self.fails = JobScheduler(), [], False

        def feed(source=None, limit: int = 0, login: Login | None = None):
            self.calls.append((source, limit) if login is None else (login, limit))
            if self.fails:
                raise OSError(f"{source} was refused")

        self.jobs.job(feed)
        for options in map(dict, declarations):
            event = options.pop("on", None)
            (self.jobs.on(event, **options) if event else self.jobs.daily(**options))(feed)
        self.app = make_app(url, self.jobs, JOBS_MODE="off")
        if config:
            load_config(self.app, config)
        self.app.register_blueprint(self.jobs.blueprint)
        self.jobs.admin_guard(lambda: True)
        self.client = self.app.extensions["jobs"]
        self.client.database.clock = clock

    def tick(self):
        self.calls.clear()
        driver.tick(self.client)
        return self.calls

    def run_now(self, name="feed"):
        with self.app.app_context():
            return self.jobs.schedules.run_now(name)

    def stored(self):
        tables = ("schedules", "runs", "attempts", "messages", "releases", "marks")
        query = "SELECT * FROM flask_jobs.{}".format
        return repr(self.client.database.read(lambda db: [db.rows(query(t)) for t in tables]))


@pytest.fixture
def release(make_app, database_url, clock, monkeypatch):
    """`release(*declarations)` starts a process, and makes its app the current one."""
    contexts = []

    def release(*declarations, config=None):
        for number, value in enumerate(v for v in (OLD, NEW) if v in repr(declarations)):
            monkeypatch.setenv(f"SOURCE_{number}", value)
        made = Release(make_app, database_url, clock, declarations, config)
        contexts.append(made.app.app_context())
        contexts[-1].push()
        return made

    yield release
    for context in reversed(contexts):
        context.pop()


@pytest.fixture(params=["environment", "encrypted section"])
def with_secret(request, release, tmp_path, monkeypatch):
    """`with_secret(value)` starts a release whose schedule `feed` passes it."""
    monkeypatch.setenv("JOBS_KEYS_DIR", str(tmp_path / "keys"))

    def with_secret(value):
        if request.param == "environment":
            monkeypatch.setenv("FEED_TOKEN", value)
            return release({"args": [os.environ["FEED_TOKEN"]]})
        path = tmp_path / "config.toml"
        path.write_text(f'[JOBS_SCHEDULES]\nfeed = {{ cron = "0 0 * * *", args = ["{value}"] }}')
        assert CliRunner().invoke(secrets, ["encrypt", str(path), "JOBS_SCHEDULES"]).exit_code == 0
        return release(config=path)

    return with_secret


def test_a_secret_is_neither_stored_nor_shown_and_a_retry_gets_the_new_one(with_secret, clock):
    old = with_secret(OLD)
    old.tick()
    clock.now += timedelta(days=1)
    old.fails = True
    assert old.tick() == [(OLD, 0)]
    [run] = old.jobs.runs.list()
    assert (run.args, run.error) == ((OLD,), f"OSError: {MASK} was refused")
    before = old.jobs.schedules.pause("feed").record

    new = with_secret(NEW)
    assert new.jobs.runs.get(run.id).retry()
    assert new.tick() == [(NEW, 0)]
    [schedule] = new.jobs.schedules.list()
    assert (schedule.args, schedule.enabled) == ([NEW], False)
    assert schedule.record.release == before.release
    paths = ("/runs", f"/runs/{run.id}", "/schedules", "/schedules/feed")
    shown = [Visitor(new.app).open(twin + path).html for path in paths for twin in ("", "/api")]
    for command in (["show", run.id], ["next", "feed"]):
        shown.append(new.app.test_cli_runner().invoke(args=["jobs", *command]).output)
    assert "zq81xw" not in repr(shown) + new.stored()


@pytest.mark.sqlite_only
@pytest.mark.parametrize("way", ["page", "command", "code"])
def test_an_edit_of_one_argument_leaves_the_others_to_the_declaration(release, way):
    old = release({"kwargs": {"source": OLD, "limit": 1, "login": Login(OLD)}})
    if way == "page":
        admin = Visitor(old.app)
        page = admin.open("/schedules/feed")
        typed = page.fields("Save changes")["kwargs"].replace('"limit": 1', '"limit": 5')
        assert admin.press(page, "Save changes", kwargs=typed).status == 200
    elif way == "command":
        words = ["jobs", "schedule", "feed", f"source={MASK}", "limit=5", f"login={MASK}"]
        assert old.app.test_cli_runner().invoke(args=words).exit_code == 0
    else:
        old.jobs.schedules.save("feed", kwargs=old.jobs.schedules.get("feed").kwargs | {"limit": 5})
    assert OLD not in old.stored()

    new = release({"kwargs": {"source": NEW, "limit": 2, "login": Login(NEW)}})
    assert new.run_now().kwargs["source"] == NEW
    assert new.tick() == [(Login(NEW), 5)]


@pytest.mark.sqlite_only
def test_an_operator_cannot_move_a_declared_argument(release):
    admin = Visitor(release({"args": [OLD]}).app)
    moved = admin.post("/schedules/feed", json={"args": [], "kwargs": {"limit": MASK}})
    assert (moved.status_code, "type the real value" in moved.text) == (400, True)


@pytest.mark.sqlite_only
def test_an_event_adds_its_data_to_the_declared_arguments(release):
    only = release({"on": "sold", "kwargs": {"login": Login(OLD), "limit": 1}})
    only.jobs.emit("sold", limit=7)
    assert only.tick() == [(Login(OLD), 7)]
    assert OLD not in only.stored()


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("added", "name", "call"),
    [
        ([{"args": [OLD]}, {"args": [NEW], "at": "03:00"}], "feed-2", (NEW, 0)),
        ([{"kwargs": {"source": NEW}}], "feed", (NEW, 0)),
    ],
)
def test_an_old_worker_leaves_the_runs_whose_arguments_it_lacks(release, added, name, call):
    old = release({"args": [OLD]})
    old.tick()
    new = release(*added)
    heartbeat = driver.heartbeat(new.client, "worker", 1)
    heartbeat.beat()
    new.client.database.write(sync_schedules, new.client.catalog, is_worker=True)
    run = new.run_now(name)
    assert Presenter(new.client).waiting(run).text.startswith("It is ready")
    assert old.tick() == []
    assert new.tick() == [call]
    heartbeat.sign_off()


@pytest.mark.sqlite_only
def test_a_waiting_run_follows_its_schedule_to_a_new_name_and_back(release):
    unnamed = [{"args": [OLD]}, {"args": [NEW]}]
    release(*unnamed).run_now("feed-2")
    named = release(unnamed[0], unnamed[1] | {"schedule_name": "eu"})
    assert named.tick() == [(NEW, 0)]

    run, rolled_back = named.run_now("eu"), release(*unnamed)
    assert rolled_back.jobs.runs.get(run.id).args == (NEW,)
    assert rolled_back.tick() == [(NEW, 0)]
    heartbeat = driver.heartbeat(rolled_back.client, "worker", 1)
    heartbeat.beat()
    assert "declares" not in Presenter(named.client).waiting(named.run_now("eu")).text
    heartbeat.sign_off()


@pytest.mark.sqlite_only
def test_a_removed_schedule_says_that_its_arguments_are_gone(release, drain):
    run = release({"args": [OLD]}).run_now()
    new = release()
    assert new.tick() == []
    heartbeat = driver.heartbeat(new.client, "worker", 1)
    heartbeat.beat()
    assert "declares its schedule's arguments" in Presenter(new.client).waiting(run).text
    heartbeat.sign_off()
    drain(new.app)  # This worker takes every run.
    assert "no longer declares" in run.refresh().error
    with pytest.raises(InvalidValue, match="never stored"):
        new.jobs.schedules.save("feed", cron="0 5 * * *")
    assert new.jobs.schedules.save("feed", cron="0 5 * * *", args=["typed"]).args == ["typed"]


@pytest.mark.sqlite_only
def test_a_schedule_may_have_thousands_of_arguments(jobs, drain):
    jobs.daily(lambda *ids: sum(ids), name="total", sensitive=True, args=list(range(5000)))
    run = jobs.schedules.run_now("total")
    drain()
    assert run.refresh().result == sum(range(5000))


@pytest.mark.sqlite_only
def test_a_customer_who_replaces_another_gets_neither_their_run_nor_their_pause(release):
    before = release({"args": ["ann"]}, {"args": ["bob"]})
    before.run_now("feed-2")
    before.jobs.schedules.pause("feed-2")
    after = release({"args": ["ann"]}, {"args": ["cat"]})
    assert after.tick() == [("bob", 0)]
    enabled = [s.args for s in after.jobs.schedules.list() if s.enabled and not s.retired]
    assert enabled == [["ann"], ["cat"]]


@pytest.mark.sqlite_only
def test_a_waiting_run_gets_the_new_secret_and_keeps_its_other_arguments(release):
    release({"args": [OLD, 1]}).run_now()
    assert release({"args": [NEW, 2]}).tick() == [(NEW, 1)]


@pytest.mark.sqlite_only
def test_other_arguments_are_stored_and_shown_and_outlast_their_schedule(release, monkeypatch):
    monkeypatch.setenv("LEVEL", "1")
    monkeypatch.setenv("PWD", str(Path.cwd()))
    call = [f"{Path.cwd()}/europe", 1]
    run = release({"args": call}).run_now()
    without = release()
    assert Presenter(without.client).arguments(run)["args"] == call
    assert without.tick() == [tuple(call)]


@pytest.mark.sqlite_only
def test_a_name_or_a_setting_makes_a_secret_too(jobs, shop):
    shop.config["FEED_PIN"] = "4711"

    @jobs.daily(args=["4711", "hunter2-a", {"api_key": "hunter2-b"}, "redis://:hunter2-c@cache"])
    def feed(first, token, headers, url): ...

    assert jobs.schedules.get(feed).record.rule().args == list(map(Declared, range(4)))


@pytest.mark.sqlite_only
def test_an_edit_may_move_a_secret_but_not_copy_it_into_another_value(release, monkeypatch):
    monkeypatch.setenv("FEED_TOKEN", OLD)
    only = release({"args": [OLD]})
    only.jobs.schedules.save("feed", args=[], kwargs={"source": OLD})
    with pytest.raises(InvalidValue, match="would store a secret"):
        only.jobs.schedules.save("feed", kwargs={"source": {"first": OLD}})
    assert (only.run_now().kwargs, OLD in only.stored()) == ({"source": OLD}, False)


@pytest.mark.sqlite_only
def test_new_secrets_leave_each_schedule_with_its_own_pause(release, monkeypatch):
    def paused_after(*secrets):
        for number, secret in enumerate(secrets):
            monkeypatch.setenv(f"ACCOUNT_{number}", secret)
        schedules = release(*({"args": [secret]} for secret in secrets)).jobs.schedules
        return schedules, [s.args for s in schedules.list() if not (s.enabled or s.retired)]

    paused_after("first-a", "first-b")[0].pause("feed-2")
    assert paused_after("second-a", "second-b")[1] == [["second-b"]]
    assert paused_after("second-b")[1] == [["second-b"]]
