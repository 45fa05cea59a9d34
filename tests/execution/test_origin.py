"""What an isolated job's process is told to load. `test_isolation.py` has the real servers."""

import functools
import sys

import pytest
from click.testing import CliRunner
from flask import Flask, current_app
from flask.cli import FlaskGroup

from flask_jobs import JobScheduler
from flask_jobs.execution.isolation import process
from flask_jobs.execution.isolation.origin import find_address


def create_app(region="eu"):
    region = f"{region}-west"  # What the variable holds is no longer what the caller gave.
    app = Flask("shop")
    app.config.update(REGION=region, JOBS_MODE="off")
    JobScheduler(app)
    return app


def drop_tables(): ...


def address_of(app):
    return find_address(app, None, __name__)


@pytest.mark.parametrize(
    ("argument", "region"),
    [
        (f"{__name__}:create_app('us')", "us-west"),
        (f"{__name__}:create_app", "eu-west"),
        (f"--app={__name__}:create_app", "eu-west"),
    ],
)
def test_a_factory_is_called_as_the_servers_command_line_says(monkeypatch, argument, region):
    monkeypatch.setattr(sys, "argv", ["server", "--bind", "localhost:8000", argument])
    app = create_app(region.removesuffix("-west"))
    assert address_of(app).load().config["REGION"] == region


@pytest.mark.parametrize("arguments", [[], [f"{__name__}:drop_tables"]])
def test_a_call_that_the_command_line_does_not_name_is_not_made_up(monkeypatch, arguments):
    monkeypatch.setattr(sys, "argv", ["script.py", *arguments])
    assert address_of(create_app("US".lower())) is None


def create_plain_app():
    JobScheduler(app := Flask("shop"))
    return app


def test_a_call_with_literal_arguments_is_repeated_as_it_is_written():
    module, hidden = sys.modules[__name__], functools.partial(create_plain_app)
    apps = [create_app(), create_app("us"), module.create_app(region="as"), hidden()]
    assert [address_of(app).expression for app in apps] == [
        "create_app()",
        "create_app('us')",
        "create_app(region='as')",
        "create_plain_app()",
    ]


def test_a_call_that_looks_as_if_it_had_no_arguments_is_not_repeated_without_them():
    create_app = functools.partial(globals()["create_app"], "us")
    assert address_of(create_app()) is None


def test_a_flask_group_says_how_it_made_its_app_and_nothing_of_another(monkeypatch):
    monkeypatch.setenv("FLASK_RUN_FROM_CLI", "true")  # The group sets it, and never removes it.
    group, found = FlaskGroup(create_app=create_app, load_dotenv=False, set_debug_flag=False), []

    @group.command()
    def work():
        found.extend(map(address_of, [current_app._get_current_object(), create_app("US".lower())]))

    CliRunner().invoke(group, ["work"], catch_exceptions=False)
    own, other = found
    assert (own.load().config["REGION"], other) == ("eu-west", None)


@pytest.mark.parametrize(
    ("host", "python"), [("pythonservice.exe", "Scripts/python.exe"), ("uwsgi", "bin/python3")]
)
def test_a_child_is_started_with_python_and_not_with_its_host(tmp_path, monkeypatch, host, python):
    (tmp_path / python).parent.mkdir()
    (tmp_path / python).touch()
    monkeypatch.setattr("sys.prefix", str(tmp_path))
    monkeypatch.setattr("sys.executable", str(tmp_path / host))
    assert process._python() == str(tmp_path / python)
