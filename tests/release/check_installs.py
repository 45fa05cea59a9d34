"""Builds the package and uses it from new virtual environments. `make release-check` runs this.

It needs a package index, so it is not part of `make test`. The git install takes the last commit.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from urllib.error import HTTPError
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from tests.support import manual
from tests.support.processes import PROJECT_ROOT, child_environment, free_port, is_listening
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(900)

PROJECT = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = ("celery", "metrics", "otel", "postgres", "secrets", "sentry")


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def newest_python():
    """`NEWEST_PYTHON`, or the latest `python3.N` on PATH that runs."""
    names = [
        os.environ.get("NEWEST_PYTHON", ""),
        *(f"python3.{minor}" for minor in range(20, 10, -1)),
    ]
    for path in filter(None, map(shutil.which, names)):
        if subprocess.run([path, "-c", "import ensurepip"], capture_output=True).returncode == 0:
            return path
    return sys.executable


def environment(folder, *requirements, python=sys.executable):
    call(python, "-m", "venv", folder / "venv")
    call(folder / "venv/bin/pip", "install", *requirements)
    return folder / "venv/bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, so that a file which that lacks is missed."""
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--outdir", folder, PROJECT_ROOT)
    assert len(list(folder.glob("*.tar.gz"))) == 1
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_quickstart_works_under_gunicorn_with_no_extras(source, wheel, tmp_path, spawn):
    if source == "wheel":
        programs = environment(tmp_path, wheel, "gunicorn", python=newest_python())
    else:
        programs = environment(tmp_path, f"git+{PROJECT_ROOT.as_uri()}", "gunicorn")
    manual.write_files("README.md", tmp_path)
    env, port = {"FLASK_SECRET_KEY": "only for tests", "PYTHONPATH": ""}, free_port()
    site = f"http://127.0.0.1:{port}"
    spawn([programs / "gunicorn", "app:app", "-w", "2", "-b", f"127.0.0.1:{port}"], env=env)
    wait_until(lambda: is_listening(port))
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())

    def fetch(path):
        with browser.open(site + path, timeout=30) as response:
            return response.read().decode()

    def flask(*arguments):
        return call(programs / "flask", *arguments, cwd=tmp_path, env=child_environment(env))

    enqueue = "from app import purge_sessions; print(purge_sessions.enqueue(7).id)"
    run_id = call(programs / "python", "-c", enqueue, cwd=tmp_path, env=child_environment(env))
    run_id = run_id.strip()
    wait_until(lambda: "over 7 days old" in flask("jobs", "show", run_id))

    with pytest.raises(HTTPError, match="403"):
        fetch("/admin/jobs/")
    link = re.search(r"/admin/jobs/\S+", flask("jobs", "admin-link"))[0]
    fetch(link)
    overview = fetch("/admin/jobs/")
    assert "purge_sessions" in overview
    assets = re.findall(r'(?:href|src)="([^"]+\.(?:css|js)[^"]*)"', overview)
    assert len(assets) >= 2
    assert all(map(fetch, assets))
    assert "over 7 days old" in fetch(f"/admin/jobs/runs/{run_id}")


def test_the_lowest_declared_versions_pass_the_tests(wheel, tmp_path):
    extras = PROJECT["optional-dependencies"]
    declared = PROJECT["dependencies"] + [line for extra in EXTRAS for line in extras[extra]]
    lowest = [line.replace(">=", "==") for line in declared]
    tools = ["pytest", "pytest-flask", "pytest-timeout", "pytest-xdist", "hypothesis", "redis"]
    tools += ["Flask-Login", "Flask-SQLAlchemy", "Flask-WTF", "gunicorn", "psycopg2-binary"]
    tools += ["gevent", "PyMySQL", "Flask-Babel", "opentelemetry-sdk"]
    programs = environment(tmp_path, wheel, *lowest, *tools)
    suites = ["timing", "model", "client", "secrets", "admin", "tracers", "hosts/test_celery.py"]
    report = call(
        *(programs / "python", "-m", "pytest", "-q", "-n2", "-p", "no:cacheprovider"),
        *(f"tests/{suite}" for suite in suites),
        *("-k", "not test_a_pool_that_spawns"),  # Only a later Celery can be asked to.
        "--ignore=tests/tracers/test_instrumented_drivers.py",  # They need a later OpenTelemetry.
        cwd=PROJECT_ROOT,
        env=child_environment({"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}),
    )
    assert " passed" in report
