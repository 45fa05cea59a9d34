"""The rule for choosing an app's jobs database."""

from contextlib import nullcontext

import pytest
import sqlalchemy as sa
from flask import Flask

from flask_jobs import JobScheduler
from flask_jobs.database import location
from flask_jobs.model.errors import InvalidValue


@pytest.fixture(autouse=True)
def _on_no_platform(monkeypatch):
    for variable in location._TEMPORARY_DISK:
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def choose(tmp_path):
    def choose(**config):
        app = Flask("shop", instance_path=str(tmp_path))
        app.config.update(config)
        JobScheduler(app)
        return app.extensions["jobs"].database

    return choose


@pytest.mark.parametrize("own", [None, "", "sqlite:///shop.db", "sqlite+pysqlite://"])
def test_the_default_is_a_file_in_the_instance_folder_made_on_first_use(choose, tmp_path, own):
    assert choose(SQLALCHEMY_DATABASE_URI=own).label == str(tmp_path / "jobs.sqlite3")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1/shop",
        "postgres://me:hunter2@127.0.0.1/shop",
        "postgresql+psycopg2://me:hunter2@127.0.0.1/shop?sslmode=require",
        "postgresql+asyncpg://me:hunter2@127.0.0.1/shop",
        " PostgreSQL://me:hunter2@127.0.0.1/shop\r\n",
        sa.make_url("postgresql://me:hunter2@127.0.0.1/shop"),
    ],
)
@pytest.mark.parametrize("key", ["JOBS_DATABASE_URL", "SQLALCHEMY_DATABASE_URI"])
def test_postgresql_is_known_however_it_is_spelt_and_hides_its_password(choose, key, url):
    assert choose(**{key: url}).label == "postgresql://me:***@127.0.0.1/shop"


def test_the_apps_connection_options_apply(choose, postgres_url):
    options = {"connect_args": {"application_name": "shop"}, "pool_size": 50}
    database = choose(SQLALCHEMY_DATABASE_URI=postgres_url, SQLALCHEMY_ENGINE_OPTIONS=options)
    assert database.read(lambda db: db.value("SHOW application_name")) == "shop"
    database.close()


def test_an_explicit_url_beats_all_else(choose, tmp_path, monkeypatch):
    monkeypatch.setenv("DYNO", "web.1")
    database = choose(
        JOBS_DATABASE_URL="sqlite:///my%20jobs.db", SQLALCHEMY_DATABASE_URI="mysql://127.0.0.1/shop"
    )
    assert database.label == str(tmp_path / "my jobs.db")


@pytest.mark.parametrize(
    "config",
    [
        {"SQLALCHEMY_DATABASE_URI": "mysql+pymysql://me:hunter2@127.0.0.1/shop"},
        {"SQLALCHEMY_DATABASE_URI": "host=127.0.0.1 password=hunter2"},
        {"SQLALCHEMY_BINDS": {"shop": "postgresql://me:hunter2@127.0.0.1/shop"}},
        {"SQLALCHEMY_BINDS": {"shop": {"url": "mysql://me:hunter2@127.0.0.1/shop"}}},
        {"SQLALCHEMY_ENGINES": {"shop": "postgresql://me:hunter2@127.0.0.1/shop"}},
    ],
)
def test_an_app_on_another_server_must_choose(choose, config):
    with pytest.raises(InvalidValue, match=r"JOBS_DATABASE_URL.*must be set") as refusal:
        choose(**config)
    assert "hunter2" not in str(refusal.value)


def test_an_app_on_mariadb_is_told_what_works_there(choose):
    with pytest.raises(InvalidValue, match=r"MariaDB.*session= works through an outbox"):
        choose(SQLALCHEMY_DATABASE_URI="mariadb+pymysql://127.0.0.1/shop")


@pytest.mark.parametrize("variable", ["DYNO", "K_SERVICE", "KUBERNETES_SERVICE_HOST"])
def test_a_temporary_disk_needs_a_url_or_the_apps_postgresql(choose, monkeypatch, variable):
    monkeypatch.setenv(variable, "yes")
    with pytest.raises(InvalidValue, match=f"{variable} is set"):
        choose()
    assert choose(SQLALCHEMY_DATABASE_URI="postgres://127.0.0.1/shop").kind == "postgresql"


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@127.0.0.1",
        "jobs.sqlite3",
        "sqlite://",
        "sqlite:///:memory:",
        "sqlite:///file:jobs?mode=memory&uri=true",
        "postgresql:hunter2",
        "postgresql://me:hunter2@127.0.0.1:port/shop",
    ],
)
def test_a_url_that_cannot_serve_is_refused_without_being_quoted(choose, url):
    with pytest.raises(InvalidValue, match="JOBS_DATABASE_URL") as refusal:
        choose(JOBS_DATABASE_URL=url)
    assert "hunter2" not in str(refusal.value)


def test_sqlites_own_uri_form_names_the_same_file(choose, tmp_path):
    database = choose(JOBS_DATABASE_URL="sqlite:///file:jobs.db?uri=true")
    assert database.label == str(tmp_path / "jobs.db")


def test_tests_never_get_the_real_database(choose, tmp_path):
    real = {"TESTING": True, "JOBS_DATABASE_URL": "postgresql://127.0.0.1/shop"}
    first, second = choose(**real), choose(**real)
    assert (first.kind, first.label != second.label) == ("sqlite", True)
    assert choose(**real, JOBS_TEST_DATABASE_URL="sqlite:///t.db").label == str(tmp_path / "t.db")


def test_a_new_file_goes_beside_the_apps_own_and_an_existing_one_is_kept(choose, tmp_path):
    own = {"SQLALCHEMY_DATABASE_URI": f"sqlite:///{tmp_path}/data/shop.db"}
    assert choose(**own).label == str(tmp_path / "data" / "jobs.sqlite3")
    (tmp_path / "jobs.sqlite3").touch()
    assert choose(**own).label == str(tmp_path / "jobs.sqlite3")


def test_on_azure_app_service_only_a_new_file_is_refused(choose, tmp_path, monkeypatch):
    monkeypatch.setenv("WEBSITE_SITE_NAME", "shop")
    with pytest.raises(InvalidValue, match="Azure App Service"):
        choose()
    (tmp_path / "jobs.sqlite3").touch()
    assert choose().kind == "sqlite"


@pytest.mark.parametrize(
    ("folder", "is_refused"),
    [("2", True), ("20300131090000", True), ("v1.4", True), ("a769c91d", True), ("shop", False)],
)
def test_a_release_folder_is_known_by_its_number(choose, tmp_path, folder, is_refused):
    own = f"sqlite:///{tmp_path}/releases/{folder}/shop.db"
    with pytest.raises(InvalidValue, match="one release") if is_refused else nullcontext():
        assert choose(SQLALCHEMY_DATABASE_URI=own).kind == "sqlite"


def test_namespaces_share_a_database_and_no_run(make_app, database_url, drain):
    apps = {}
    for namespace in (None, "blog", "wiki"):
        apps[namespace] = make_app(database_url, jobs := JobScheduler(), JOBS_NAMESPACE=namespace)
        with apps[namespace].app_context():
            jobs.job(repr).enqueue(namespace)
            drain(apps[namespace])
            assert [run.result for run in jobs.runs.list()] == [repr(namespace)]


def test_a_namespace_that_cannot_be_part_of_a_name_is_refused(choose):
    with pytest.raises(InvalidValue, match="JOBS_NAMESPACE"):
        choose(JOBS_NAMESPACE="shop; DROP TABLE orders")
