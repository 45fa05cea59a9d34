"""Chooses an app's jobs database from its config. Nothing is opened or created here."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict
from urllib.parse import parse_qsl, unquote

from flask import Flask, current_app, has_app_context

from flask_jobs.database import default_file, disks
from flask_jobs.database.database import Database
from flask_jobs.database.sqlite import SQLite, backups
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.settings import Settings, read_setting

if TYPE_CHECKING:
    from sqlalchemy import Engine

_KEY = "JOBS_DATABASE_URL"
_POSTGRESQL = ("postgresql", "postgres")
_EXAMPLES = "'postgresql://user:password@host/shop' or 'sqlite:///jobs.sqlite3'"
_KEPT_FILE = "'sqlite:////var/lib/shop/jobs.sqlite3'"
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


class _Keywords(TypedDict):
    """What both kinds of `Database` are made with."""

    namespace: str | None
    auto_migrate: bool


def choose_database(app: Flask, settings: Settings) -> Database:
    """The database for real work."""
    keywords: _Keywords = {
        "namespace": settings.namespace,
        "auto_migrate": settings.auto_migrate,
    }
    if url := read_setting(app.config, _KEY):
        return _database_at(app, url, _KEY, keywords)
    url = read_setting(app.config, "SQLALCHEMY_DATABASE_URI")
    if _backend(url) in _POSTGRESQL:
        options = app.config.get("SQLALCHEMY_ENGINE_OPTIONS") or {}
        return _postgresql(app, url, "SQLALCHEMY_DATABASE_URI", options, keywords)
    for key, url in _urls_of(app):
        if _backend(url) in ("mysql", "mariadb"):
            raise InvalidValue(
                _KEY,
                f"it must be set in app.config, because {key} names MySQL or MariaDB, and jobs are "
                "stored in SQLite or PostgreSQL. Your own data stays where it is, and session= "
                "works through an outbox table there. On one host, give a file on a disk that is "
                f"kept, such as {_KEPT_FILE}. On several, give a PostgreSQL URL.",
            )
        if url and _backend(url) != "sqlite":
            raise _needs_url(f"{key} names a database server, which other hosts may share")
    for variable, platform in _TEMPORARY_DISK.items():
        if os.environ.get(variable):
            raise _needs_url(f"{variable} is set, and on {platform} the disk is temporary")
    path = default_file.choose(app, default_file.file_name(settings.namespace), app_file(app))
    if not path.exists() and (reason := default_file.why_a_new_one_is_unsafe(path)):
        raise _needs_url(reason)
    if not path.exists() and disks.container_would_lose(app, path):
        raise InvalidValue(
            _KEY,
            f"it must be set, or a volume mounted at {path.parent}. That folder is on the "
            f"container's own disk, so {path.name} and its runs would be lost with the container. "
            "Give a PostgreSQL URL, or a file on a volume. For development, set FLASK_DEBUG=1.",
        )
    database = backups.before_upgrades(SQLite(path, **keywords))
    database.on_created = lambda: default_file.log_creation(path)
    return database


def app_file(app: Flask) -> str | None:
    """The SQLite file of the app's own main database, as its URL names it."""
    return next((_sqlite_file(url) for _, url in _urls_of(app) if url), None)


def is_chosen_by_default(app: Flask) -> bool:
    return not read_setting(app.config, _KEY)


def choose_test_database(app: Flask) -> Database:
    """The database for tests, which is never the real one."""
    key = "JOBS_TEST_DATABASE_URL"
    if url := read_setting(app.config, key):
        return _database_at(app, url, key, {"namespace": None, "auto_migrate": True}, durable=False)
    return throwaway_database()


def engines_of(app: Flask) -> list["Engine"]:
    """The app's own engines: those of Flask-SQLAlchemy or its Lite, then any others it used."""
    if "jobs.app_engines" not in app.extensions and (extension := app.extensions.get("sqlalchemy")):
        with _context_of(app):
            by_key = getattr(extension, "engines", {})
        main_first = sorted(by_key, key=lambda key: key not in (None, "default"))
        # A test may have put a connection in an engine's place. Both have `.engine`.
        app.extensions["jobs.app_engines"] = [by_key[key].engine for key in main_first]
    known = (app.extensions.get(key, ()) for key in ("jobs.app_engines", "jobs.other_engines"))
    return list(dict.fromkeys(chain(*known)))


def is_lasting(engine: "Engine") -> bool:
    """False for a database in memory, of which a crash leaves nothing to be consistent with."""
    url = engine.url
    is_memory = url.database in (None, "", ":memory:") or url.query.get("mode") == "memory"
    return not (url.get_backend_name() == "sqlite" and is_memory)


def remember_engine(app: Flask, engine: "Engine") -> None:
    """Add to `engines_of`, for as long as the app keeps the engine."""
    app.extensions.setdefault("jobs.other_engines", weakref.WeakSet()).add(engine)


def throwaway_database() -> Database:
    folder = tempfile.mkdtemp(prefix="flask-jobs-")
    database = SQLite(Path(folder, "jobs.sqlite3"), durable=False)
    weakref.finalize(database, _remove, folder, os.getpid())
    return database


def _database_at(
    app: Flask, url: Any, key: str, keywords: _Keywords, *, durable: bool = True
) -> Database:
    """The database at `url`. A relative SQLite path starts in the instance folder."""
    if _backend(url) in _POSTGRESQL:
        return _postgresql(app, url, key, {}, keywords)
    if _backend(url) != "sqlite":
        # The value is not quoted, since it may hold a password.
        raise InvalidValue(key, f"this is not a SQLite or PostgreSQL URL, such as {_EXAMPLES}.")
    if (file := _sqlite_file(url)) is None:
        raise InvalidValue(
            key, "name a file, such as 'sqlite:///jobs.sqlite3'. Memory is not kept."
        )
    path = default_file.in_instance_folder(app, file)
    is_new_and_relative = not (path.exists() or Path(file).is_absolute())
    if durable and is_new_and_relative and (reason := default_file.why_a_deploy_loses(path)):
        raise InvalidValue(key, f"{reason}. Give a full path, such as {_KEPT_FILE}.")
    return backups.before_upgrades(SQLite(path, durable=durable, **keywords))


def _context_of(app: Flask) -> AbstractContextManager[object]:
    """Leaving a second context would run the app's teardown in the middle of its request."""
    is_current = has_app_context() and current_app.extensions is app.extensions
    return nullcontext() if is_current else app.app_context()


def _sqlite_file(url: object) -> str | None:
    path, _, query = str(url).partition(":///")[2].partition("?")
    options = dict(parse_qsl(query))
    path = unquote(path.removeprefix("file:") if "uri" in options else path)
    return None if path in ("", ":memory:") or options.get("mode") == "memory" else path


def _postgresql(
    app: Flask, url: Any, key: str, options: Mapping[str, Any], keywords: _Keywords
) -> Database:
    # Imported here, so that an app on SQLite does not pay for loading SQLAlchemy.
    from sqlalchemy.exc import ArgumentError

    from flask_jobs.database.postgres import PostgreSQL
    from flask_jobs.database.postgres.connecting import Connector, parse_url

    try:
        connector = Connector(
            parse_url(url), options, lambda: engines_of(app), lambda: _context_of(app)
        )
        return PostgreSQL(connector, **keywords)
    except InvalidValue:
        raise
    except (ValueError, ArgumentError):
        raise InvalidValue(key, f"this is not a URL such as {_EXAMPLES}.") from None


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
        f"PostgreSQL URL, or a file on a disk that is kept, such as {_KEPT_FILE}, if there is "
        "one host.",
    )


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
