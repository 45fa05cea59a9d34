"""Copies a SQLite jobs database while it is in use, and puts such a copy back."""

import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from flask_jobs.database.sqlite import permissions
from flask_jobs.database.sqlite.database import SQLite
from flask_jobs.database.transaction import Transaction
from flask_jobs.log import logger
from flask_jobs.model.errors import DatabaseError, JobsError, NotFound


def back_up(database: SQLite, target: Path) -> None:
    """Write the database as it is at one moment. `target` changes only once the copy is whole."""
    if not database.path.is_file():
        raise NotFound(f"There is nothing to back up: {database.path} does not exist.")
    if target.exists() and not _is_earlier_backup(database, target):
        raise JobsError(f"{target} exists, and is not a backup of jobs. Name another file.")
    with _draft_of(target) as draft:
        database.execute_alone("VACUUM INTO ?", str(draft), writes=False)
        _check(database, draft, f"The copy of {database.path}")
        _sync(draft)
        _give_access(draft, target)
        draft.replace(target)


def before_upgrades(database: SQLite) -> SQLite:
    """Have the database back itself up before its tables get a new format."""
    found = weakref.proxy(database)  # A cycle would keep its connections open after its app.

    def back_up_format(stored: int) -> None:
        namespace = f".{found.namespace}" if found.namespace else ""
        target = Path(f"{found.path}{namespace}.format-{stored}")
        back_up(found, target)
        logger.warning(
            "The jobs database %s is being upgraded. Its backup, %s, can go once all is well.",
            found.path,
            target.name,
        )

    database.before_upgrade = back_up_format
    return database


def restore(database: SQLite, backup: Path, amend: Callable[[Transaction], None]) -> Path | None:
    """Put an amended backup in the database's place. Returns where the former file is kept."""
    path = database.path.resolve()
    if not backup.is_file():
        raise NotFound(f"There is no file {backup}.")
    if path.exists():
        _refuse_to_replace(database, backup)
    with _draft_of(path) as draft:
        # A copy of a whole folder has a WAL beside it, with the latest runs.
        for ending in ("", "-wal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{backup}{ending}", f"{draft}{ending}")
        _check(database, draft, str(backup))
        with closing(SQLite(draft, namespace=database.namespace, durable=False)) as copy:
            copy.write_unguarded(lambda db: db.rows("DELETE FROM flask_jobs.workers"))
            copy.write(amend)
            # In this mode it is taken for no WAL's owner, whatever lies beside it.
            copy.execute_alone("PRAGMA journal_mode = DELETE", writes=True)
        _sync(draft)
        _give_access(draft, path)
        database.close()
        kept = _keep(path) if path.exists() else None
        draft.replace(path)
    return kept


def _refuse_to_replace(database: SQLite, backup: Path) -> None:
    if backup.samefile(database.path):
        raise JobsError(f"{backup} is the jobs database itself. Name a backup of it.")
    with suppress(DatabaseError):  # It may be corrupt, which is what a restore is for.
        if database.peek(database.has_other_tables):
            raise JobsError(
                f"{database.path} also holds other tables, which a restore would roll back too. "
                "If you want that, stop the app and move the backup there."
            )


def _is_earlier_backup(database: SQLite, file: Path) -> bool:
    """A file that has ever been used as a jobs database is in WAL mode, and a backup is not."""
    if not file.is_file() or Path(f"{file}-wal").exists() or file.samefile(database.path):
        return False
    with suppress(DatabaseError), closing(_opened(database, file)) as other:
        mode = other.peek(lambda db: db.value("PRAGMA journal_mode"))
        return not file.stat().st_size or (mode != "wal" and other.stored_format() > 0)
    return False


def _check(database: SQLite, file: Path, name: str) -> None:
    with closing(_opened(database, file)) as copy:
        try:
            if not copy.stored_format():
                problem = "it has no tables for this app's jobs"
            elif damage := copy.find_damage():
                problem = f"it is damaged: {damage}"
            else:
                return
        except DatabaseError as error:
            problem = str(error.__cause__ or error).replace(str(file), name)
    raise DatabaseError(f"{name} cannot be used, so nothing was changed: {problem.rstrip('.')}.")


def _opened(database: SQLite, file: Path) -> SQLite:
    return SQLite(file, namespace=database.namespace, durable=False)


def _give_access(draft: Path, file: Path) -> None:
    """Whoever runs the command, the app must be able to use the file that the draft becomes."""
    if file.exists():
        permissions.give_to_users_of_file(file, draft)
    else:
        permissions.give_to_users_of(file.parent, draft)


def _keep(path: Path) -> Path:
    """Give the present file a second name, with its WAL."""
    descriptor, name = tempfile.mkstemp(
        prefix=f"{path.name}.before-{time.strftime('%Y%m%d-%H%M%S')}-", dir=path.parent
    )
    os.close(descriptor)
    kept = Path(name)
    kept.unlink()
    kept.hardlink_to(path)
    with suppress(FileNotFoundError):
        Path(f"{path}-wal").rename(f"{kept}-wal")
    Path(f"{path}-shm").unlink(missing_ok=True)
    return kept


@contextmanager
def _draft_of(file: Path) -> Iterator[Path]:
    """An empty file that only its owner can read, on the same disk. Errors become our own."""
    try:
        permissions.make_folder(file.parent)
        with tempfile.TemporaryDirectory(prefix=f".{file.name}.", dir=file.parent) as folder:
            draft = Path(folder, file.name)
            draft.touch(mode=0o600)
            yield draft
    except OSError as error:
        raise JobsError(f"Cannot write {file}: {error.strerror}.") from None


def _sync(file: Path) -> None:
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())
