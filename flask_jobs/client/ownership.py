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

from flask_jobs.compat import call_site
from flask_jobs.database import default_file
from flask_jobs.database.database import Database
from flask_jobs.database.location import app_file
from flask_jobs.database.sqlite import SQLite
from flask_jobs.database.transaction import Transaction
from flask_jobs.model.errors import WrongDatabase
from flask_jobs.model.values import codec
from flask_jobs.registry.registry import Registry
from flask_jobs.store import key_values, transfer

_KEY = "owner"
_MAKER = "jobs.made_in"


@dataclass(frozen=True)
class Owner:
    modules: list[str]
    """Those that the app is named after. A web server and a worker script may each have one."""
    makers: list[str]
    """Those that make the app and keep it. They tell apart two apps that share a factory."""
    jobs: dict[str, str]
    """The module of each job."""
    tables: dict[str, str]
    """The "schema" or "file" that the app's own tables are in. It tells staging from production."""

    def is_same_app(self, other: "Owner") -> bool:
        if any(self.tables.get(kind, name) != name for kind, name in other.tables.items()):
            return False
        has_same_name = _overlap(self.modules, other.modules)
        if _agree(self.jobs, other.jobs):
            return has_same_name or bool(self.jobs.keys() & other.jobs.keys())
        # A job has moved to another module, unless this is another app's job of the same name.
        is_made_elsewhere = self.makers and other.makers and not _overlap(self.makers, other.makers)
        return has_same_name and not is_made_elsewhere

    def joined_by(self, other: "Owner") -> "Owner":
        return Owner(
            list(dict.fromkeys(self.modules + other.modules)),
            list(dict.fromkeys(self.makers + other.makers)),
            self.jobs | other.jobs,
            other.tables or self.tables,
        )

    def __str__(self) -> str:
        module, maker = self.modules[0], (self.makers or self.modules)[0]
        made_in = f" (made in {maker!r})" if maker != module else ""
        where = "".join(f" in the {kind} {name!r}" for kind, name in self.tables.items())
        return f"{module!r}{made_in}{where}"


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
        if self._checked_version is None:
            _refuse_to_leave_work_behind(self._app, self._registry, database)
        if isinstance(database, SQLite):
            _refuse_to_repeat_work(database)
            default_file.note(self._app, database.path)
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
    app.extensions[_MAKER] = call_site.name_of_running_module()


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


def _refuse_to_leave_work_behind(app: Flask, registry: Registry, database: Database) -> None:
    """The default follows the app's own database, to PostgreSQL or to another folder."""
    if (former := _former_file_with_work(app, database)) is None:
        return
    command = "transfer"
    if isinstance(database, SQLite):
        with closing(SQLite(former, namespace=database.namespace)) as other:
            owner = other.peek(_stored_owner)
        if owner and not owner.is_same_app(_describe(app, registry, database)):
            return  # Two apps of one folder have their files in different places.
        command = f"restore {former}"
    raise WrongDatabase(
        f"The app's jobs have moved with its database to {database.label}, but {former} still has "
        f"unfinished runs or edited schedules. Run `flask jobs {command}` to bring them along, or "
        "delete that file to start without them. If a second copy of the app is still using it, "
        "give this one a JOBS_NAMESPACE."
    )


def _former_file_with_work(app: Flask, database: Database) -> Path | None:
    """None too once `database` has been used, since the work can then no longer be moved."""
    path = default_file.last_used(app, default_file.file_name(database.namespace))
    if database.label == str(path) or not (path.is_file() and database.peek(transfer.is_unused)):
        return None
    with closing(SQLite(path, namespace=database.namespace)) as former:
        return path if former.stored_format() and former.peek(transfer.has_work) else None


def _describe(app: Flask, registry: Registry, database: Database) -> Owner:
    jobs = {
        name: _module_name(getattr(inspect.unwrap(job.target), "__module__", None) or "")
        for name, job in registry.definitions.items()
    }
    maker = app.extensions[_MAKER]
    # A server or the `flask` command may have called the factory. Those are no part of the app.
    keeps_app = any(value is app for value in list(_globals_of(maker).values()))
    makers = [name] if (name := _module_name(maker)) in jobs.values() or keeps_app else []
    return Owner([_module_name(app.import_name)], makers, jobs, _own_tables(app, database))


def _globals_of(module: str) -> dict[str, object]:
    return vars(sys.modules[module]) if module in sys.modules else {}


def _own_tables(app: Flask, database: Database) -> dict[str, str]:
    if not isinstance(database, SQLite):
        return {"schema": schema} if (schema := database.app_schema()) else {}
    # The instance folder is one project's own. In any other, several may keep their data.
    is_shared = database.path != default_file.in_instance_folder(app, database.path.name)
    file = app_file(app)
    return {"file": Path(file).name} if file and is_shared else {}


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


def _overlap(one: list[str], other: list[str]) -> bool:
    return any(_is_same_module(a, b) for a in one for b in other)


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
