"""A project folder, a keys folder of its own, and the commands to run in it."""

import os
import shutil
import subprocess

import pytest
from click.testing import CliRunner
from flask import Flask

from flask_jobs.secrets import env_loading, load_config
from flask_jobs.secrets.cli import secrets as secrets_command
from tests.secrets.samples import ENV, TOML
from tests.support.programs import MissingProgram


@pytest.fixture(autouse=True)
def _environment(monkeypatch):
    """Undo what `load_env` does to the process."""
    before = dict(os.environ)
    monkeypatch.setattr(env_loading, "_paths", [])
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture(autouse=True)
def keys(tmp_path, monkeypatch, _environment):
    """The keys folder. No test sees the real one."""
    monkeypatch.setenv("JOBS_KEYS_DIR", str(tmp_path / "keys"))
    monkeypatch.delenv("JOBS_CONFIG_KEY", raising=False)
    return tmp_path / "keys"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def config(project):
    """A plain config.toml."""
    path = project / "config.toml"
    path.write_text(TOML)
    return path


@pytest.fixture
def encrypted(config, secrets):
    """The same, with section `db` encrypted to the container `production`."""
    secrets("keygen", "production")
    secrets("encrypt", config, "db", "--key", "production")
    return config


@pytest.fixture
def env_file(project, secrets):
    """A .env with SECRET_KEY and DB_PASSWORD encrypted to the container `production`."""
    path = project / ".env"
    path.write_text(ENV)
    secrets("keygen", "production")
    secrets("encrypt", path, "SECRET_KEY", "DB_PASSWORD", "--key", "production")
    return path


@pytest.fixture
def secrets():
    """Run `flask secrets`, check how it ended, and return what it printed."""

    def run(*arguments, stdin=None, fails=False):
        result = CliRunner().invoke(
            secrets_command, list(map(str, arguments)), input=stdin, catch_exceptions=False
        )
        assert (result.exit_code != 0) == fails, result.output
        return result.output

    return run


@pytest.fixture
def site(project):
    return Flask("site", root_path=str(project))


@pytest.fixture
def load(project):
    """Load a file into a new app, and return the whole mapping."""
    return lambda path: load_config(Flask("site", root_path=str(project)), path)


@pytest.fixture
def ssh_key(tmp_path):
    """Make an SSH key pair, and return the private key's file."""
    if not shutil.which("ssh-keygen"):
        raise MissingProgram("Install ssh-keygen with: sudo apt-get install openssh-client")

    def make(kind, *options, passphrase=""):
        path = tmp_path / f"id_{kind}"
        command = ["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-C", "ada@laptop", "-f", path]
        subprocess.run([*command, *options], check=True)
        return path

    return make
