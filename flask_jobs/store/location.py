"""Chooses an app's jobs database from its config. Nothing is opened or created here."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from flask import Flask

from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.settings import read_setting
from flask_jobs.store.database import Database
from flask_jobs.store.sqlite import SQLite

_KEY = "JOBS_DATABASE_URL"
_POSTGRESQL = ("postgresql", "postgres")
_EXAMPLES = "'postgresql://user:password@host/shop' or 'sqlite:///jobs.sqlite3'"
_TEMPORARY_DISK = {
    "DYNO": "Heroku",
    "K_SERVICE": "Cloud Run or Knative",
    "GAE_APPLICATION": "App Engine",
    "AWS_LAMBDA_FUNCTION_NAME": "AWS Lambda",
    "ECS_CONTAINER_METADATA_URI_V4": "Amazon ECS",
    "CONTAINER_APP_NAME": "Azure Container Apps",
    "KUBERNETES_SERVICE_HOST": "Kubernetes",
    "FLY_APP_NAME": "Fly.io",
    "RENDER": "Render",
    "RAILWAY_PROJECT_ID": "Railway",
    "VERCEL": "Vercel",
}


def choose_database(app: Flask, *, auto_migrate: bool) -> Database:
    """The database for real work."""
    if url := read_setting(app.config, _KEY):
        return database_at(app, url, _KEY, auto_migrate=auto_migrate)
    url = read_setting(app.config, "SQLALCHEMY_DATABASE_URI")
    if _backend(url) in _POSTGRESQL:
        options = app.config.get("SQLALCHEMY_ENGINE_OPTIONS")
        return _postgresql(url, "SQLALCHEMY_DATABASE_URI", options, auto_migrate)
    for key, url in _urls_of(app):
        if url and _backend(url) != "sqlite":
            raise _needs_url(f"{key} names a database server, which other hosts may share")
    for variable, platform in _TEMPORARY_DISK.items():
        if os.environ.get(variable):
            raise _needs_url(f"{variable} is set, and on {platform} the disk is temporary")
    return SQLite(Path(app.instance_path, "jobs.sqlite3"), auto_migrate=auto_migrate)


def choose_test_database(app: Flask) -> Database:
    """The database for tests, which is never the real one."""
    if url := read_setting(app.config, "JOBS_TEST_DATABASE_URL"):
        return database_at(app, url, "JOBS_TEST_DATABASE_URL")
    return throwaway_database()


def throwaway_database() -> Database:
    folder = tempfile.mkdtemp(prefix="flask-jobs-")
    database = SQLite(Path(folder, "jobs.sqlite3"), durable=False)
    weakref.finalize(database, _remove, folder, os.getpid())
    return database


def database_at(app: Flask, url: Any, key: str, *, auto_migrate: bool = True) -> Database:
    """The database at `url`. A relative SQLite path starts in the instance folder."""
    if _backend(url) in _POSTGRESQL:
        return _postgresql(url, key, None, auto_migrate)
    if _backend(url) != "sqlite":
        # The value is not quoted, since it may hold a password.
        raise InvalidValue(key, f"this is not a SQLite or PostgreSQL URL, such as {_EXAMPLES}.")
    path, _, query = str(url).partition(":///")[2].partition("?")
    options = dict(parse_qsl(query))
    path = unquote(path.removeprefix("file:") if "uri" in options else path)
    if path in ("", ":memory:") or options.get("mode") == "memory":
        raise InvalidValue(
            key, "name a file, such as 'sqlite:///jobs.sqlite3'. Memory is not kept."
        )
    return SQLite(Path(app.instance_path, path), auto_migrate=auto_migrate)


def _postgresql(url: Any, key: str, options: Any, auto_migrate: bool) -> Database:
    # Imported here, so that an app on SQLite does not pay for loading SQLAlchemy.
    import sqlalchemy as sa

    from flask_jobs.store.postgres import PostgreSQL

    try:
        parsed = sa.make_url(url)
    except (ValueError, sa.exc.ArgumentError):
        raise InvalidValue(key, f"this is not a URL such as {_EXAMPLES}.") from None
    return PostgreSQL(parsed, options, auto_migrate=auto_migrate)


def _urls_of(app: Flask) -> Iterator[tuple[str, object]]:
    """The app's own databases under Flask-SQLAlchemy or its Lite, each with its config key."""
    yield "SQLALCHEMY_DATABASE_URI", read_setting(app.config, "SQLALCHEMY_DATABASE_URI")
    for key in ("SQLALCHEMY_BINDS", "SQLALCHEMY_ENGINES"):
        for engine in (app.config.get(key) or {}).values():
            yield key, engine.get("url") if isinstance(engine, Mapping) else engine


def _backend(url: object) -> str:
    return str(url).partition(":")[0].partition("+")[0].lower()


def _needs_url(reason: str) -> InvalidValue:
    return InvalidValue(
        _KEY,
        f"it must be set, because {reason}, so a local file could lose or repeat runs. Give a "
        "PostgreSQL URL, or 'sqlite:///jobs.sqlite3' if there is one host and its disk is kept.",
    )


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
