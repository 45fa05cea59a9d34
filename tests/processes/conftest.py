"""A `Project` for each test: see `tests.support.project`."""

from contextlib import closing

import pytest

from tests.support.project import Project


@pytest.fixture
def make_project(tmp_path, spawn, serve):
    """`with make_project(url) as project` gives one on that database."""
    return lambda url: closing(Project(tmp_path, url, spawn, serve))


@pytest.fixture
def project(make_project, tmp_path):
    """A project on SQLite, for what does not depend on the database."""
    with make_project(f"sqlite:///{tmp_path / 'jobs.sqlite3'}") as project:
        yield project


@pytest.fixture
def postgres_project(make_project, _postgres_url_with_tables):
    """For races between statements. On SQLite there are none, and the simulator has the rest."""
    with make_project(_postgres_url_with_tables) as project:
        yield project


@pytest.fixture
def each_project(database_url, make_project):
    """A project on each kind of database."""
    with make_project(database_url) as project:
        yield project
