import json
import shlex

import pytest


class Cli:
    """Runs `flask jobs` commands in this process. An uncaught exception fails the test."""

    def __init__(self, app):
        self._app = app

    def __call__(self, line, *, code=0, **options):
        words = ["jobs", *(shlex.split(line) if isinstance(line, str) else line)]
        with self._app.app_context():
            result = self._app.test_cli_runner().invoke(
                args=words, catch_exceptions=False, **options
            )
        assert result.exit_code == code, result.output
        return result

    def json(self, line, **options):
        return json.loads(self(f"{line} --json", **options).stdout)


@pytest.fixture
def cli_for():
    return Cli


@pytest.fixture
def cli(shop):
    return Cli(shop)


@pytest.fixture
def database_url(tmp_path):
    """The commands only call the client, so one kind of database is enough."""
    return f"sqlite:///{tmp_path / 'jobs.sqlite3'}"
