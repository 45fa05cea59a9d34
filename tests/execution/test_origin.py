import pytest
from flask import Flask

from flask_jobs import JobScheduler
from flask_jobs.execution import process
from flask_jobs.execution.origin import find_address


class Config: ...


def create_app(config_class=Config, shop=None):
    JobScheduler(app := Flask("shop"))
    return app


def call_that_makes(app):
    address = find_address(app, None, __name__)
    return address and address.expression


def test_a_factorys_defaults_need_not_be_literal():
    assert call_that_makes(create_app()) == "create_app()"
    assert call_that_makes(create_app(shop="eu")) == "create_app(shop='eu')"
    assert call_that_makes(create_app(object)) is None


def test_the_factorys_arguments_are_not_examined_for_an_app_with_no_isolated_job():
    class Shop:
        def __repr__(self):
            examined.append(self)
            return "Shop()"

    examined = []
    app = create_app(shop=Shop())
    assert examined == []
    assert (call_that_makes(app), len(examined)) == (None, 1)


@pytest.mark.parametrize(
    ("host", "python"), [("pythonservice.exe", "Scripts/python.exe"), ("uwsgi", "bin/python3")]
)
def test_a_child_is_started_with_python_and_not_with_its_host(tmp_path, monkeypatch, host, python):
    (tmp_path / python).parent.mkdir()
    (tmp_path / python).touch()
    monkeypatch.setattr("sys.prefix", str(tmp_path))
    monkeypatch.setattr("sys.executable", str(tmp_path / host))
    assert process._python() == str(tmp_path / python)
