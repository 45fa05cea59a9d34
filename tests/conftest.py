"""Fixtures for real databases, brokers, servers and processes."""

import gc
import shutil
import signal
from contextlib import ExitStack, closing

import pytest
from flask import Flask

from flask_jobs import JobScheduler
from flask_jobs.masking import masker
from tests.support.processes import PROJECT_ROOT, PYTHON_PATH, Process
from tests.support.servers import ServerProcess
from tests.support.services import MariaDB, PgBouncer, PostgreSQL, Redis

pytest_plugins = [
    "tests.support.apps",
    "tests.support.released",
    "tests.support.reporting",
    "tests.support.shops",
]


def pytest_configure():
    PYTHON_PATH.append(PROJECT_ROOT / "tests" / "support" / "startup")
    # A shell ignores SIGINT in its background jobs, and the servers under test would inherit that.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    def is_repeat(item):
        kind = getattr(item, "callspec", None) and item.callspec.params.get("database_url")
        return kind == "postgresql" and item.get_closest_marker("sqlite_only")

    items[:] = [item for item in items if not is_repeat(item)]


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk all that the test modules have imported.
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL server that tests share, and so must not stop."""
    with PostgreSQL() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with MariaDB() as server:
        yield server


@pytest.fixture
def own_postgres():
    """A PostgreSQL server that the test may stop and start."""
    with PostgreSQL() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """An empty PostgreSQL database."""
    url = postgres.create_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def pgbouncer_url(postgres, postgres_url):
    """The database of `postgres_url`, behind PgBouncer in transaction mode."""
    with PgBouncer(postgres) as pooler:
        yield pooler.url_for(postgres_url)


@pytest.fixture
def redis_url():
    """An empty Redis server."""
    with Redis() as server:
        yield server.url()


def _with_tables(url):
    app = Flask("template")
    app.config["JOBS_DATABASE_URL"] = url
    JobScheduler(app)
    with closing(app.extensions["jobs"].database) as database:
        database.prepare()
    return url


@pytest.fixture(scope="session")
def _sqlite_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "jobs.sqlite3"
    _with_tables(f"sqlite:///{path}")
    return path


@pytest.fixture(scope="session")
def _postgres_template(postgres):
    return _with_tables(postgres.create_database())


@pytest.fixture
def _postgres_url_with_tables(postgres, _postgres_template):
    url = postgres.create_database(like=_postgres_template)
    yield url
    postgres.drop_database(url)


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """A database of each kind, with no jobs in it.

    Making the tables takes longer than most tests, so they are there already, unless the test has
    the mark `without_tables`.
    """
    is_empty = request.node.get_closest_marker("without_tables")
    if request.param == "postgresql":
        return request.getfixturevalue("postgres_url" if is_empty else "_postgres_url_with_tables")
    if not is_empty:
        shutil.copy(request.getfixturevalue("_sqlite_template"), tmp_path)
    return f"sqlite:///{tmp_path / 'jobs.sqlite3'}"


@pytest.fixture
def _start_process(request, tmp_path, tmp_path_factory):
    # The reporting plugin shows their output if the test fails.
    processes = request.node.spawned_processes = []
    logs = tmp_path_factory.mktemp("output")

    def start(kind, *arguments, cwd=tmp_path, **options):
        process = kind(*arguments, cwd=cwd, log=logs / f"{len(processes)}.log", **options)
        processes.append(cleanup.enter_context(process))
        return process

    with ExitStack() as cleanup:
        yield start


@pytest.fixture
def spawn(_start_process):
    """`spawn(command, env=, cwd=tmp_path)` returns a `Process` that ends with the test."""
    return lambda command, **options: _start_process(Process, command, **options)


@pytest.fixture
def serve(_start_process):
    """`serve(launch, *arguments, module="app", workers=1, env=)` spawns a `ServerProcess`."""
    return lambda *arguments, **options: _start_process(ServerProcess, *arguments, **options)


@pytest.fixture(autouse=True)
def _no_known_secrets(monkeypatch):
    """No test sees what another has decrypted."""
    for name in ("_spellings", "_decrypted", "_never_masked"):
        monkeypatch.setattr(masker, name, set())
