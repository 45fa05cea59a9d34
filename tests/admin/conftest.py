from types import SimpleNamespace

import pytest

from flask_jobs import Fail
from tests.admin.visitor import Visitor


@pytest.fixture
def site(make_app, jobs, tmp_path):
    """An app on SQLite with the blueprint and no guard, for what no database affects.

    No context is pushed, so that each request has its own `g`.
    """
    app = make_app(f"sqlite:///{tmp_path / 'jobs.sqlite3'}", JOBS_MODE="off")
    app.register_blueprint(jobs.blueprint)
    return app


@pytest.fixture
def admin(shop, jobs):
    """An operator at the pages of `shop`."""
    shop.config["JOBS_MODE"] = "off"
    shop.register_blueprint(jobs.blueprint)
    jobs.admin_guard(lambda: True)
    return Visitor(shop)


@pytest.fixture
def work(jobs):
    @jobs.job
    def greet(name="you"):
        return f"Hello, {name}"

    @jobs.job
    def refuse(why="no"):
        raise Fail(why)

    @jobs.daily(at="03:00", title="Tidy up")
    def tidy():
        pass

    return SimpleNamespace(greet=greet, refuse=refuse, tidy=tidy)
