"""Keeps an app from using the wrong database, when it names none and one is found by default.

Such a database belongs to the first app that declares jobs and uses it. Apps are told apart by the
modules that make them and their jobs, since those are the same however an app is started.
"""

import inspect
import sys
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from flask import Flask

from flask_jobs import stack
from flask_jobs.model import codec
from flask_jobs.model.errors import WrongDatabase
from flask_jobs.registry.registry import Registry
from flask_jobs.store import default_file, key_values, transfer
from flask_jobs.store.database import Database
from flask_jobs.store.sqlite import SQLite
from flask_jobs.store.transaction import Transaction

_KEY = "owner"
_MAKER = "jobs.made_in"


@dataclass(frozen=True)
class Owner:
    modules: list[str]
    """Those that make the app. A web server and a worker script may each have one."""
    jobs: dict[str, str]
    """The module of each job."""
    own_jobs: dict[str, str]
    """Those declared in the file that makes the app. In another file, they mean another app."""
    schema: str | None
    """Where the app's own tables are, which tells staging from production in one database."""

    def is_same_app(self, other: "Owner") -> bool:
        if self.schema and other.schema and self.schema != other.schema:
            return False
        if not _agree(self.own_jobs, other.own_jobs):
            return False
        if any(_is_same_module(a, b) for a in self.modules for b in other.modules):
            return True
        return bool(self.jobs.keys() & other.jobs.keys()) and _agree(self.jobs, other.jobs)

    def joined_by(self, other: "Owner") -> "Owner":
        modules = list(dict.fromkeys(self.modules + other.modules))
        unmoved = {job: module for job, module in self.own_jobs.items() if job not in other.jobs}
        own_jobs = unmoved | other.own_jobs
        return Owner(modules, self.jobs | other.jobs, own_jobs, other.schema or self.schema)

    def __str__(self) -> str:
        name = next(iter(self.own_jobs.values()), self.modules[0])
        return repr(name) + (f" in the schema {self.schema!r}" if self.schema else "")


class DefaultDatabaseGuard:
    def __init__(self, app: Flask, registry: Registry) -> None:
        self._app = app
        self._registry = registry
        self._checked_version: int | None = None

    def forget(self) -> None:
        self._checked_version = None

    def check(self, database: Database) -> None:
        if (version := self._registry.version) == self._checked_version:
            return
        if isinstance(database, SQLite):
            _refuse_to_repeat_work(database)
            default_file.note(self._app, database.path)
        elif self._checked_version is None:
            _refuse_to_leave_work_behind(self._app, database)
        if self._registry.definitions:  # A sender has no jobs, and may use any database.
            me = _describe(self._app, self._registry, database)
            owner = database.peek(_stored_owner)
            if owner != _owner_after(owner, me, database):
                database.write_unguarded(
                    lambda db: _store(db, _owner_after(_locked_owner(db), me, database))
                )
        self._checked_version = version


def note_maker(app: Flask) -> None:
    """Note which module is making the app. Two apps may call one factory."""
    top = next((frame for frame in stack.callers() if frame.f_code.co_name == "<module>"), None)
    app.extensions[_MAKER] = top.f_globals.get("__name__", "") if top else ""


def adopt(app: Flask, registry: Registry, database: Database) -> None:
    """Make this app the owner, whoever was."""
    database.prepare()
    me = _describe(app, registry, database)
    database.write_unguarded(lambda db: _store(db, me))


def _owner_after(owner: Owner | None, me: Owner, database: Database) -> Owner:
    if owner and not owner.is_same_app(me):
        raise WrongDatabase(
            f"The jobs database {database.label} belongs to the app {owner}, and this is {me}. "
            "They would run each other's jobs. Give this app a JOBS_NAMESPACE of its own. If it is "
            "the same app after a rename, run `flask jobs adopt` once."
        )
    return owner.joined_by(me) if owner else me


def _refuse_to_repeat_work(database: SQLite) -> None:
    if target := database.peek(transfer.moved_to):
        raise WrongDatabase(
            f"The jobs of {database.label} were transferred to {target}, and would run twice. Set "
            "JOBS_DATABASE_URL to the database that this process should use."
        )


def _refuse_to_leave_work_behind(app: Flask, database: Database) -> None:
    path = default_file.last_used(app, default_file.file_name(database.namespace))
    if not path.is_file() or not database.peek(transfer.is_unused):
        return
    with closing(SQLite(path, namespace=database.namespace)) as former:
        if former.stored_format() and former.peek(transfer.has_work):
            raise WrongDatabase(
                f"The app's jobs have moved with its database to {database.label}, but {path} "
                "still has unfinished runs or edited schedules. Run `flask jobs transfer` to bring "
                "them along, or delete that file to start without them."
            )


def _describe(app: Flask, registry: Registry, database: Database) -> Owner:
    jobs = {
        name: _module_name(getattr(inspect.unwrap(job.target), "__module__", None) or "")
        for name, job in registry.definitions.items()
    }
    maker = _module_name(app.extensions[_MAKER])
    own_jobs = {job: module for job, module in jobs.items() if module == maker}
    return Owner([_module_name(app.import_name)], jobs, own_jobs, database.app_schema())


def _module_name(name: str) -> str:
    """The name that a module has when it is imported from the project's folder."""
    module = sys.modules.get(name)
    if not (file := getattr(module, "__file__", None)):
        return name
    path = Path(file).resolve()
    if not (spec := getattr(module, "__spec__", None)) or not _is_named_after(spec.name, path):
        return path.stem  # A script, or a server has made its name up.
    # If the project's folder has an __init__.py, `flask` puts that folder's name in front.
    parts = spec.name.split(".")
    depth = len(parts) - 1 if path.stem == "__init__" else len(parts) - 2
    is_project_folder = depth >= 0 and path.parents[depth] == Path.cwd().resolve()
    return ".".join(parts[1:] or ["__init__"]) if is_project_folder else str(spec.name)


def _is_named_after(name: str, path: Path) -> bool:
    return name.rpartition(".")[2] == (path.parent.name if path.stem == "__init__" else path.stem)


def _agree(one: dict[str, str], other: dict[str, str]) -> bool:
    """Whether each job that both have is in the same module."""
    return all(_is_same_module(one[job], other[job]) for job in one.keys() & other.keys())


def _is_same_module(one: str, other: str) -> bool:
    """`shop.tasks` is `tasks` to a process that starts inside the folder `shop`."""
    return f".{one}".endswith(f".{other}") or f".{other}".endswith(f".{one}")


def _stored_owner(db: Transaction) -> Owner | None:
    stored = codec.decode(key_values.get(db, _KEY))
    return Owner(**stored) if stored else None


def _locked_owner(db: Transaction) -> Owner | None:
    db.lock(_KEY)
    return _stored_owner(db)


def _store(db: Transaction, owner: Owner) -> None:
    key_values.put(db, _KEY, codec.encode(asdict(owner), "the app's jobs"))
