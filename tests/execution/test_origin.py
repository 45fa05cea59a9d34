from flask import Flask

from flask_jobs import JobScheduler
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
