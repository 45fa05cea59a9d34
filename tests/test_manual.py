import dataclasses
import inspect
import json
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

import pytest

import flask_jobs
from flask_jobs import Fail, admin, current_run, secrets, testing
from flask_jobs.client.run_options import RunKeywords
from flask_jobs.client.runs import Runs
from flask_jobs.database import transaction
from flask_jobs.model.schedule_fields import ScheduleKeywords
from flask_jobs.model.settings import Settings
from flask_jobs.schedules.api import Schedules
from flask_jobs.secrets.cli import secrets as secrets_command
from flask_jobs.store import pauses
from flask_jobs.testing import JobTester
from flask_jobs.worker.maintenance import Pruner
from tests.support import manual
from tests.support.processes import PROJECT_ROOT, child_environment
from tests.support.waiting import wait_until

PAGES = sorted(str(page.relative_to(PROJECT_ROOT)) for page in PROJECT_ROOT.glob("docs/**/*.md"))
HOW_TO = [
    *("scheduling", "enqueuing", "retries", "progress", "events", "steps", "limits"),
    *("reference/schedules", "reference/events"),
]
HOW_TO_IN_0_2_0 = [
    *("scheduling", "changing-schedules", "enqueuing", "progress", "retries", "cancelling"),
    *("events", "queues", "limits", "steps", "batches"),
]


def read(page):
    return (PROJECT_ROOT / page).read_text()


def run_in(folder, *command, **env):
    return subprocess.run(
        [sys.executable, "-m", *command],
        cwd=folder,
        env=child_environment(env),
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("page", HOW_TO)
def test_the_examples_of_a_page_run_and_their_jobs_succeed(page):
    run_examples(page, PROJECT_ROOT)


@pytest.mark.parametrize("page", HOW_TO_IN_0_2_0)
def test_the_examples_of_the_last_releases_manual_still_work(page, released):
    run_examples(page, released("0.2.0")["PYTHONPATH"])


def run_examples(page, root):
    names = {"__name__": __name__}
    exec(manual.blocks("docs/index.md", root)[0][2], names)
    tester = JobTester(names["app"])
    with names["app"].app_context():
        for language, _, code in manual.blocks(f"docs/{page}.md", root):
            if language == "python":
                exec(code, names)
        tester.advance("32d" if page in ("scheduling", "steps", "reference/schedules") else "1h")
        assert names["jobs"].runs.list(state="failed") == tester.enqueued() == []
    assert names["app"].extensions["jobs"].catalog.jobs
    tester.close()


class Provider:
    def __init__(self):
        self.calls, self.streams = [], 0

    def request(self, method, path):
        self.calls.append(path)
        status = 429 if self.calls.count(path) == 1 and path == "/busy" else 200
        return SimpleNamespace(status_code=status, headers={"Retry-After": "30"})

    def stream(self, question):
        self.streams += 1
        yield "Four"
        if self.streams == 1:
            raise OSError("the stream broke")
        yield "teen"


class Chat(list):
    is_down = False

    def post(self, text):
        if self.is_down:
            raise OSError("the chat is down")
        self.append(text)


@pytest.fixture
def recipes(shop, jobs, clock, drain):
    """All that docs/recipes.md defines, and `after(**time)`, which does what is then due."""

    def after(**time):
        clock.now += timedelta(**time)
        drain()

    shop.config["JOBS_MODE"] = "off"
    shop.register_blueprint(jobs.blueprint)
    names = {"__name__": __name__, "app": shop, "jobs": jobs}
    names |= {"provider": Provider(), "chat": Chat()}
    for _, _, code in manual.blocks("docs/recipes.md"):
        exec(code, names)
    return SimpleNamespace(**names, after=after)


def test_recipe_three_jobs_share_a_providers_concurrency(recipes, claim):
    for tenant in range(7):
        for job in (recipes.pull, recipes.push, recipes.remove):
            recipes.for_tenant(job, tenant).enqueue("/contacts")
    started = Counter(run.key for _ in range(3) for run in claim(50))
    assert (started.total(), max(started.values())) == (10, 2)


@pytest.mark.sqlite_only
def test_recipe_three_jobs_share_a_providers_rate(recipes):
    for job in (recipes.pull, recipes.push, recipes.remove):
        recipes.for_tenant(job, 42).enqueue_many([("/contacts",)] * 170)
    recipes.after()
    assert len(recipes.provider.calls) == 500
    recipes.after(seconds=61)
    assert len(recipes.provider.calls) == 510


def test_recipe_a_429_holds_one_tenant_until_retry_after(recipes):
    first, *_ = recipes.for_tenant(recipes.pull, 1).enqueue_many([("/busy",)] * 41)
    recipes.for_tenant(recipes.pull, 2).enqueue("/quiet")
    for seconds in (0, 29):
        recipes.after(seconds=seconds)
        assert sorted(recipes.provider.calls) == ["/busy", "/quiet"]
    recipes.after(seconds=1)
    assert recipes.jobs.runs.count(job="pull", state="succeeded") == 42
    assert first.refresh().attempts == 1


def test_recipe_a_webhook_is_handled_once(recipes):
    def is_duplicate(event):
        return recipes.app.test_client().post("/webhook", json={"id": event}).json["duplicate"]

    with ThreadPoolExecutor() as at_once:
        assert sorted(at_once.map(is_duplicate, ["evt_1"] * 3)) == [False, True, True]
    recipes.after(days=6)
    assert [is_duplicate("evt_1"), is_duplicate("evt_2")] == [True, False]
    assert recipes.jobs.runs.count(job="handle_event") == 2


def test_recipe_a_customers_week_is_backfilled(recipes, clock):
    clock.now += timedelta(days=1)
    recipes.subscribe(42)
    runs = recipes.redo_reports(42, "2030-01-01", "2030-01-08")
    recipes.after()
    assert [run.refresh().result for run in runs] == [f"42: 0{day} Jan" for day in range(1, 8)]


def test_recipe_nothing_is_left_of_an_erased_customer(recipes, jobs):
    def stored():
        query = "SELECT * FROM flask_jobs.{}".format
        return repr(database.read(lambda db: [db.rows(query(name)) for name in transaction.TABLES]))

    @jobs.job
    def child(tenant):
        raise Fail(f"no such {tenant}")

    @jobs.job
    def flow(tenant):
        current_run.log(f"for {current_run.step('who', str, tenant)}")
        current_run.gather("parts", [child.prepare(tenant)])
        current_run.wait_for("never")

    database = recipes.app.extensions["jobs"].database
    for tenant in ("acme", "globex"):
        recipes.subscribe(tenant)
        recipes.redo_reports(tenant, "2030-01-01", "2030-01-03")
        recipes.for_tenant(flow, tenant).enqueue(tenant).notify("unread", tenant)
    recipes.for_tenant(recipes.pull, "acme").enqueue("/busy")
    recipes.push.using(key="acme").pause()
    recipes.after()
    others = jobs.runs.count(meta={"tenant": "globex"})
    assert "acme" in stored()

    recipes.erase.using(meta={"tenant": None}).enqueue("acme")
    for _ in range(2):
        recipes.after(seconds=40)
    for prune in (Pruner().prune, pauses.prune):
        database.write(prune)
    assert "acme" not in stored()
    assert jobs.runs.count(meta={"tenant": "globex"}) == others > 3


@pytest.mark.sqlite_only
def test_recipe_the_chat_hears_once_of_a_storm_and_of_an_outage(recipes, jobs):
    @jobs.job
    def broken():
        raise Fail("no")

    jobs.schedules.pause("watch_health")
    broken.enqueue_many([()] * 200)
    recipes.chat.is_down = True
    for minutes in (0, 1):
        recipes.after(minutes=minutes)
    recipes.chat.is_down = False
    recipes.after(minutes=10)
    assert recipes.chat == ["200 runs have failed since 12:00 UTC."]

    jobs.schedules.resume("watch_health")
    for _ in range(3):
        recipes.after(minutes=1)
    assert recipes.chat[1:] == ["No worker is live."]  # The test's own has no heartbeat.


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("is_approved", "sent"), [(True, ["Fourteen"]), (False, [])])
def test_recipe_an_answer_is_streamed_and_sent_if_approved(recipes, is_approved, sent):
    recipes.jobs.schedules.pause("watch_health")
    run = recipes.answer.enqueue("7 + 7?")
    for minutes in (0, 10):
        recipes.after(minutes=minutes)
    assert recipes.chat == []
    run.notify("approved", is_approved)
    recipes.after()
    with recipes.app.test_request_context():
        status = recipes.app.test_client().get(run.status_url()).json
    streamed = [(m["attempt"], m["data"].get("text", m["kind"])) for m in status["messages"]]
    assert streamed == [(1, "Four"), (2, "Four"), (2, "teen"), (2, "needs approval")]
    assert (status["state"], recipes.chat) == ("succeeded", sent)


@pytest.mark.sqlite_only
def test_recipe_a_test_runs_one_job_for_a_week_and_fails_with_it(recipes, jobs):
    with closing(JobTester(recipes.app)) as tester:
        recipes.test_a_week_of_reports(tester)
        assert jobs.runs.count(job="watch_health", state="succeeded") == 0
        jobs.schedules.save("no tenant", job="daily_report", every="1d")
        with pytest.raises(KeyError, match="tenant"):
            recipes.test_a_week_of_reports(tester)


def test_every_example_is_valid_python():
    for page in PAGES:
        for _, _, code in manual.blocks(page):
            assert compile(code, page, "exec")


def test_the_tutorials_app_and_test_work(tmp_path, serve):
    manual.write_files("docs/tutorial.md", tmp_path)
    assert "1 passed" in run_in(tmp_path, "pytest", "-q").stdout

    server = serve("flask-run", env={"FLASK_SECRET_KEY": "only for tests"})
    server.wait_until_listening()
    with build_opener(ProxyHandler({})).open(f"{server.url}/exports/1000", data=b"") as response:
        link = json.load(response)["status"]
    wait_until(lambda: json.loads(server.get(link))["state"] == "succeeded")
    assert json.loads(server.get(link))["progress"]["percent"] == 100


@pytest.mark.parametrize(("number", "name"), [(0, ".env"), (1, "config.toml")])
def test_the_examples_of_secrets_work(tmp_path, number, name):
    page, keys = read("docs/secrets.md"), tmp_path / "keys"
    config = tmp_path / name
    config.write_text(re.search(rf'title="{name}"\n(.*?)```', page, re.S)[1])
    _, _, code = manual.blocks("docs/secrets.md")[number]
    (tmp_path / "shop.py").write_text(f"{code}print(app.config['DATABASE_URL'])")

    command = re.search(rf"^flask secrets encrypt {name} [^#\n]*", page, re.M)[0]
    run_in(tmp_path, *command.split(), JOBS_KEYS_DIR=keys)

    assert "hunter2" not in config.read_text()
    assert ":hunter2@" in run_in(tmp_path, "shop", JOBS_KEYS_DIR=keys).stdout


def test_a_type_checker_catches_a_wrong_argument_to_enqueue(tmp_path):
    (tmp_path / "shop.py").write_text("""\
from flask_jobs import JobScheduler
jobs = JobScheduler()
@jobs.job
def bare(order_id: int) -> str: return ""
@jobs.job(queue="mail")
@jobs.hourly(minute=5, args=[1])
async def stacked(order_id: int) -> None: ...
class Task:
    def do_work(self, order_id: int) -> None: ...
task = jobs.every("1h", args=[1])(Task)
text: str = bare(1)
bare.enqueue(1), stacked.using(delay="1m").enqueue(order_id=1), task.enqueue(1)
bare.enqueue("1")  # wrong
stacked.using(priority=1).enqueue()  # wrong
task.enqueue(order=1)  # wrong
bare.using(dealy=1)  # wrong
jobs.daily(catchup="all")  # wrong
""")
    report = run_in(PROJECT_ROOT, "mypy", tmp_path / "shop.py").stdout  # With the linter's cache.
    assert set(re.findall(r"shop.py:(\d+): error", report)) == {"13", "14", "15", "16", "17"}


def test_everything_public_is_in_the_reference():
    reference = "".join(read(page) for page in PAGES if "reference" in page) + read(
        "docs/testing.md"
    )
    kinds = [getattr(flask_jobs, name) for name in ("JobScheduler", "Job", "Run", "Schedule")]
    kinds += [Runs, Schedules, JobTester, type(flask_jobs.current_run)]
    public = {
        *(name for module in (flask_jobs, admin, secrets, testing) for name in module.__all__),
        *(name for kind in kinds for name, _ in inspect.getmembers(kind) if name[0] != "_"),
        *(f"JOBS_{field.name.upper()}" for field in dataclasses.fields(Settings)),
        *RunKeywords.__annotations__,
        *ScheduleKeywords.__annotations__,
    }
    assert {name for name in public if not re.search(rf"[`.]{name}[`(]", reference)} == set()


def test_every_command_for_secrets_is_in_the_reference():
    listed = re.findall(r"^\| `(\w+)", read("docs/reference/secrets-cli.md"), re.M)
    assert set(listed) == set(secrets_command.commands)


def test_the_readmes_links_lead_somewhere():
    links = re.findall(r"\]\((docs/[^)#]+)", read("README.md"))
    assert links
    assert [link for link in links if not (PROJECT_ROOT / link).exists()] == []
