import dataclasses
import inspect
import json
import re
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import pytest

import flask_jobs
from flask_jobs import admin, secrets, testing
from flask_jobs.client.run_options import RunKeywords
from flask_jobs.client.runs import Runs
from flask_jobs.model.schedule_fields import ScheduleKeywords
from flask_jobs.model.settings import Settings
from flask_jobs.schedules.api import Schedules
from flask_jobs.secrets.cli import secrets as secrets_command
from flask_jobs.testing import JobTester
from tests.support import manual
from tests.support.processes import PROJECT_ROOT, child_environment
from tests.support.waiting import wait_until

PAGES = sorted(str(page.relative_to(PROJECT_ROOT)) for page in PROJECT_ROOT.glob("docs/**/*.md"))
HOW_TO = [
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
    names = {"__name__": __name__}
    exec(manual.blocks("docs/index.md")[0][2], names)
    tester = JobTester(names["app"])
    with names["app"].app_context():
        for language, _, code in manual.blocks(f"docs/{page}.md"):
            if language == "python":
                exec(code, names)
        tester.advance("32d" if page in ("scheduling", "steps") else "1h")
        assert names["jobs"].runs.list(state="failed") == tester.enqueued() == []
    assert names["app"].extensions["jobs"].catalog.jobs
    tester.close()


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
