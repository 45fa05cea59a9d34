"""An app that names no jobs database finds its own, however it is started, and never another's."""

import sys
from textwrap import dedent

import pytest

from tests.support.processes import FLASK
from tests.support.servers import Launch

APP = """
import os, sys
from flask import Flask
from flask_jobs import JobScheduler

app = Flask({name})
app.config.from_prefixed_env()
jobs = JobScheduler(app)

@jobs.job
def delete_user(user_id: int): ...

@app.get("/")
def count():
    delete_user.using(delay="1d").enqueue(1)
    return str(len(jobs.runs.list()))

@app.cli.command("count")
def count_command():
    print("runs:", count())

if __name__ == "__main__":
    print("runs:", count())
"""

WITH_SCHEMA = """
import sqlalchemy as sa
from flask_sqlalchemy import SQLAlchemy

db = SQLAlchemy(app)
with app.app_context():
    @sa.event.listens_for(db.engine, "connect", insert=True)
    def set_search_path(connection, record):
        connection.cursor().execute(f"SET search_path = {os.environ['SCHEMA']}")
        connection.commit()
"""


def write(file, source=APP, name="__name__"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(dedent(source).replace("{name}", name))
    return file


@pytest.fixture
def python(spawn):
    """Runs to the end, and returns all output."""

    def python(*arguments, code=0, **options):
        process = spawn([sys.executable, *arguments], **options)
        assert process.wait(60) == code, process.output
        return process.output

    return python


@pytest.fixture
def flask(python):
    return lambda app, *arguments, **options: python(
        *FLASK[1:], "--app", app, *arguments, **options
    )


@pytest.fixture(params=["sqlite", "postgresql"])
def env(request):
    """The environment of an app whose jobs database is found by default."""
    if request.param == "sqlite":
        return {}
    return {"FLASK_SQLALCHEMY_DATABASE_URI": request.getfixturevalue("postgres_url")}


def test_a_second_app_is_refused_until_it_has_a_namespace(tmp_path, flask, env):
    write(tmp_path / "shop.py"), write(tmp_path / "blog.py")
    flask("shop", "count", env=env)

    refusal = flask("blog", "jobs", "tick", env=env, code=1)
    assert "belongs to the app 'shop'" in refusal
    assert "JOBS_NAMESPACE" in refusal
    assert "flask jobs adopt" in refusal
    own = env | {"FLASK_JOBS_NAMESPACE": " My-Blog "}
    assert "runs: 1" in flask("blog", "count", env=own)
    flask("blog", "jobs", "run", "delete_user", "7", env=own)
    assert "runs: 2" in flask("shop", "count", env=env)


def test_two_packages_with_the_same_file_names_are_two_apps(tmp_path, flask):
    for package in ("shop", "blog"):
        write(tmp_path / package / "app.py")
        (tmp_path / package / "__init__.py").touch()
    flask("shop.app", "count")
    assert "belongs to the app 'shop.app'" in flask("blog.app", "count", code=1)


def test_after_a_rename_one_command_goes_on(tmp_path, flask):
    write(tmp_path / "app.py")
    flask("app", "count")
    (tmp_path / "app.py").rename(tmp_path / "shop.py")
    flask("shop", "count", code=1)
    flask("shop", "jobs", "adopt")
    assert "runs: 2" in flask("shop", "count")


def test_a_sender_and_an_app_that_names_the_file_may_share_it(tmp_path, flask):
    write(tmp_path / "shop.py"), write(tmp_path / "blog.py")
    write(tmp_path / "sender.py", APP.partition("@jobs.job")[0])
    flask("sender", "jobs", "send", "mail", "first")
    flask("shop", "count")
    flask("sender", "jobs", "send", "mail", "second")
    on_purpose = {"FLASK_JOBS_DATABASE_URL": "sqlite:///jobs.sqlite3"}
    assert "runs: 4" in flask("blog", "count", env=on_purpose)


@pytest.mark.parametrize("by", ["url", "listener"])
def test_staging_and_production_in_one_database_are_two_apps(
    tmp_path, flask, postgres, postgres_url, by
):
    postgres.execute("CREATE SCHEMA live; CREATE SCHEMA staging", postgres_url.rpartition("/")[2])
    write(tmp_path / "shop.py", APP + WITH_SCHEMA * (by == "listener"))

    def env(schema):
        query = f"?options=-csearch_path%3D{schema}" * (by == "url")
        return {"FLASK_SQLALCHEMY_DATABASE_URI": postgres_url + query, "SCHEMA": schema}

    flask("shop", "count", env=env("live"))
    assert "in the schema 'live'" in flask("shop", "count", env=env("staging"), code=1)
    assert "runs: 2" in flask("shop", "count", env=env("live"))


def test_one_app_is_itself_however_it_is_started(tmp_path, python, flask, serve, postgres_url):
    env = {"FLASK_SQLALCHEMY_DATABASE_URI": postgres_url}
    one, other = tmp_path / "one", tmp_path / "other"
    write(one / "app.py")
    write(other / "app.py"), (other / "__init__.py").touch()
    write(
        one / "worker.py",
        """
        from flask import Flask
        from app import count, jobs

        worker = Flask(__name__)
        worker.config.from_prefixed_env()
        jobs.init_app(worker)
        jobs.job(print)
        with worker.app_context():
            print("runs:", count())
    """,
    )

    assert "runs: 1" in python(one / "app.py", env=env)
    assert "runs: 2" in python("-m", "app", env=env, cwd=one)
    assert "runs: 3" in flask("app", "count", env=env, cwd=other)
    assert "runs: 4" in python("worker.py", env=env, cwd=one)
    assert serve("gunicorn-sync", env=env, cwd=one).get() == "5"
    by_file = Launch("uwsgi", "uwsgi --http-socket 127.0.0.1:{port} --wsgi-file app.py")
    assert serve(by_file, "--callable", "app", env=env, cwd=one).get() == "6"


@pytest.mark.parametrize("name", ["__name__", "'My shop'"])
def test_the_file_does_not_depend_on_the_working_directory(tmp_path, python, flask, name):
    script = write(tmp_path / "project" / "app.py", name=name)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    file = tmp_path / "project" / "instance" / "jobs.sqlite3"

    assert python(script, cwd=elsewhere) == f"Made a new, empty jobs database: {file}\nruns: 1\n"
    assert python(script) == "runs: 2\n"
    assert flask("app", "count", cwd=script.parent) == "runs: 3\n"
    assert not list(elsewhere.iterdir())


def test_a_file_that_0_1_0_made_in_the_working_directory_is_kept(tmp_path, python, released):
    script = write(tmp_path / "project" / "app.py")
    python(script, env=released("0.1.0"))
    assert python(script).endswith("can go once all is well.\nruns: 2\n")


def test_each_release_finds_the_file_beside_the_apps_own_or_is_refused(tmp_path, flask):
    first, second = (write(tmp_path / "releases" / n / "app.py").parent for n in "12")
    (current := tmp_path / "current").symlink_to(first)
    assert "JOBS_DATABASE_URL: it must be set" in flask("app", "count", cwd=current, code=1)
    relative = {"FLASK_JOBS_DATABASE_URL": "sqlite:///jobs.sqlite3"}
    assert "Give a full path" in flask("app", "count", cwd=current, env=relative, code=1)

    env = {"FLASK_SQLALCHEMY_DATABASE_URI": f"sqlite:///{tmp_path}/shared/shop.db"}
    assert f"{tmp_path}/shared/jobs.sqlite3" in flask("app", "count", cwd=current, env=env)
    assert flask("app", "count", cwd=second, env=env) == "runs: 2\n"


def test_an_instance_folder_that_is_a_link_to_a_shared_one_will_do(tmp_path, flask):
    release = write(tmp_path / "releases" / "20300131" / "app.py").parent
    (tmp_path / "shared").mkdir()
    (release / "instance").symlink_to(tmp_path / "shared")
    assert "runs: 1" in flask("app", "count", cwd=release)


def test_a_move_to_postgresql_stops_until_the_transfer(tmp_path, flask, postgres_url):
    write(tmp_path / "app.py")
    before = {"FLASK_SQLALCHEMY_DATABASE_URI": f"sqlite:///{tmp_path}/data/shop.db"}
    after = {"FLASK_SQLALCHEMY_DATABASE_URI": postgres_url}
    flask("app", "count", env=before)

    for command in (["count"], ["jobs", "tick"], ["jobs", "doctor"]):
        assert "flask jobs transfer" in flask("app", *command, env=after, code=1)
    flask("app", "jobs", "transfer", env=after)
    assert flask("app", "count", env=after) == "runs: 2\n"
    assert "would run twice" in flask("app", "jobs", "tick", env=before, code=1)


@pytest.mark.parametrize(("command", "code"), [("enqueue", 1), ("run", 0)])
def test_only_work_that_is_left_stops_the_move(tmp_path, flask, postgres_url, command, code):
    write(tmp_path / "app.py")
    flask("app", "jobs", command, "delete_user", "1")
    output = flask("app", "count", env={"FLASK_SQLALCHEMY_DATABASE_URI": postgres_url}, code=code)
    assert ("flask jobs transfer" if code else "runs: 1") in output


def test_two_apps_that_one_factory_makes_are_two(tmp_path, flask):
    write(tmp_path / "factory.py", "import flask\ndef make(): return flask.Flask(__name__)")
    for name in ("shop", "blog"):
        write(tmp_path / f"{name}.py", APP.replace("Flask({name})", "__import__('factory').make()"))
    assert "runs: 1" in flask("shop", "count", cwd=tmp_path)
    assert "(made in 'shop')" in flask("blog", "count", cwd=tmp_path, code=1)


def test_a_job_in_another_module_is_a_move_only_where_the_same_file_makes_the_app(tmp_path, flask):
    write(tmp_path / "factory.py", "import flask\ndef make(): return flask.Flask(__name__)")

    def write_app(name, tasks):
        write(tmp_path / f"{tasks}.py", "def delete_user(user_id): ...")
        source = APP.replace("Flask({name})", "__import__('factory').make()")
        declared = f"import {tasks}\ndelete_user = jobs.job({tasks}.delete_user)"
        source = source.replace("@jobs.job\ndef delete_user(user_id: int): ...", declared)
        write(tmp_path / f"{name}.py", source)
        return name

    assert "runs: 1" in flask(write_app("shop", "tasks"), "count")
    assert "runs: 2" in flask(write_app("shop", "shop_tasks"), "count")
    assert "(made in 'shop')" in flask(write_app("blog", "blog_tasks"), "count", code=1)


def test_two_projects_with_their_own_files_in_one_folder_are_two_apps(tmp_path, flask):
    def count(name, **options):
        env = {"FLASK_SQLALCHEMY_DATABASE_URI": f"sqlite:///{tmp_path}/{name}.db"}
        return flask(
            "app", "count", cwd=write(tmp_path / name / "app.py").parent, env=env, **options
        )

    count("shop")
    assert "belongs to the app 'app' in the file 'shop.db'" in count("blog", code=1)


def test_a_move_to_another_folder_stops_until_the_jobs_are_brought_along(tmp_path, flask):
    write(tmp_path / "app.py")
    before, after = (
        {"FLASK_SQLALCHEMY_DATABASE_URI": f"sqlite:///{tmp_path}/{folder}/shop.db"}
        for folder in ("old", "new")
    )
    flask("app", "count", env=before)

    former = tmp_path / "old" / "jobs.sqlite3"
    assert f"flask jobs restore {former}" in flask("app", "count", env=after, code=1)
    flask("app", "jobs", "restore", former, env=after)
    assert flask("app", "count", env=after) == "runs: 2\n"


def test_an_app_keeps_its_file_when_started_in_another_apps_folder(tmp_path, python):
    shop, blog = (write(tmp_path / name / "app.py") for name in ("shop", "blog"))
    python(shop, cwd=shop.parent)
    assert "runs: 1" in python(blog, cwd=shop.parent)
    assert "runs: 2" in python(blog, cwd=blog.parent)


def test_a_later_release_knows_the_file_that_a_move_would_leave(tmp_path, flask, postgres_url):
    first, second = (write(tmp_path / name / "app.py").parent for name in ("first", "second"))
    key = "FLASK_SQLALCHEMY_DATABASE_URI"
    for folder in (first, second):
        flask("app", "count", cwd=folder, env={key: f"sqlite:///{tmp_path}/shop.db"})
    assert "jobs transfer" in flask("app", "count", cwd=second, env={key: postgres_url}, code=1)
