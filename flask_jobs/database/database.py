"""Transactions on the jobs database, whichever kind it is.

Statements are written once, in PostgreSQL's dialect with `:name` parameters. Each kind of database
translates a statement on first use and hands it straight to its driver.
"""

import random
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, ParamSpec, Protocol, TypeVar

from flask_jobs import clock
from flask_jobs.database import migrations
from flask_jobs.database.transaction import Transaction
from flask_jobs.model.errors import DatabaseError

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection

P = ParamSpec("P")
T = TypeVar("T")

PATIENCE = 15.0
"""Seconds that a transaction waits for a lock before it gives up."""


class Guard(Protocol):
    """Refuses a database that this app should not be using."""

    def check(self, database: "Database") -> None:
        """Called before every transaction, so it must remember a good answer."""

    def forget(self) -> None:
        """The database may be another one from now on."""


class Database(ABC):
    """A jobs database. It connects, and makes or migrates its tables, on first use."""

    label: str
    """Names it in messages, without a password."""
    driver_errors: tuple[type[BaseException], ...]
    kind: ClassVar[str]

    def __init__(self, *, namespace: str | None, auto_migrate: bool) -> None:
        self.namespace = namespace
        self.schema = f"flask_jobs_{namespace}" if namespace else "flask_jobs"
        """PostgreSQL's schema for the tables, and the start of their names on SQLite."""
        self.auto_migrate = auto_migrate
        self.clock: Callable[[], float] | None = None
        """Stands in for the database's clock, in tests."""
        self.is_listening = False
        """Whether other processes can wake this one."""
        self.guard: Guard | None = None
        self.on_prepared: Callable[[], None] = lambda: None
        """Called on first use, and again whenever the database may have been replaced."""
        self.before_upgrade: Callable[[int], None] = lambda stored_format: None
        self.generation = 0
        """Goes up whenever the database may have become another one."""
        self._prepared = False

    def read(
        self, work: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """`work(transaction, ...)` in a transaction that no writer can block."""
        self.prepare_once()
        return self._retry(lambda: self._transact(False, work, args, kwargs))

    def write(
        self, work: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """`work(transaction, ...)`, committed durably. After a lock conflict it is called again."""
        self.prepare_once()
        return self._retry(lambda: self._transact(True, work, args, kwargs))

    def write_within(self, seconds: float | None, work: Callable[[Transaction], T]) -> T:
        """Like `write`, but it tries for only so long to get the lock."""
        self.prepare_once()
        return self._retry(lambda: self._transact(True, work, (), {}), seconds)

    def write_statement(self, work: Callable[[Transaction], T]) -> T:
        """Like `write`, for one statement that is safe to repeat and does not use `db.now`.

        It commits by itself, which takes one round trip to a server in place of three.
        """
        self.prepare_once()
        return self._retry(lambda: self._execute(work))

    def peek(self, work: Callable[[Transaction], T]) -> T:
        """Like `read`, but in the database as it is: nothing is made, migrated or checked."""
        self._check_location()
        return self._retry(lambda: self._transact(False, work, (), {}))

    def write_unguarded(self, work: Callable[[Transaction], T]) -> T:
        """Like `write`, for the `guard` itself and for an operator who overrules it."""
        return self._retry(lambda: self._transact(True, work, (), {}))

    def prepare(self, *, migrate: bool = False) -> None:
        """Make sure that the tables are of a version that this release can use."""
        label, may_migrate = self.label, migrate or self.auto_migrate
        is_due = self.peek(lambda db: migrations.is_due(db, label, may_migrate))
        self._after_accepting()
        if is_due:
            self.write_unguarded(lambda db: migrations.apply(db, label, self.before_upgrade))
        if self.guard:
            self.guard.forget()
        self.on_prepared()
        self._prepared = True

    def prepare_once(self) -> None:
        self._check_location()
        if not self._prepared:
            self.prepare()
        if self.guard:
            self.guard.check(self)

    def stored_format(self) -> int:
        """The format of the tables, or 0 if there are none."""
        return self.peek(lambda db: migrations.stored_version(db, self.label))

    def within(self, connection: "Connection", work: Callable[[Transaction], T]) -> T:
        """`work` inside the transaction that the app has open on this same database."""
        errors: tuple[type[BaseException], ...]
        errors = (*self.driver_errors, connection.dialect.loaded_dbapi.Error)
        try:
            return work(self._borrow(connection))
        except errors as error:
            raise self._explain_to_app(error, connection) from error

    def _retry(self, attempt: Callable[[], T], patience: float | None = None) -> T:
        patience = patience or PATIENCE
        deadline, pause = clock.monotonic() + patience, 0.0002
        while True:
            began = clock.monotonic()
            try:
                return attempt()
            except self.driver_errors as error:
                if not self._is_conflict(error):
                    self._forget()  # It may come back as another database.
                    raise self._explain(error) from error
                if clock.monotonic() > deadline:
                    raise DatabaseError(
                        f"The jobs database {self.label} stayed locked for {patience:.0f} s: "
                        "another connection is holding a transaction open."
                    ) from error
            # Waiting here, not in the driver, lets gevent switch, and gives each writer a turn.
            # A try that waited for a lock held up those behind it, so it now pauses for as long.
            clock.sleep(pause * random.random() + min(clock.monotonic() - began, 0.2))
            pause = min(2 * pause, 0.008)
            self._check_location()

    def _forget(self) -> None:
        self._prepared = False
        self.generation += 1

    def _check_location(self) -> None:  # noqa: B027
        """Let go of connections that lead to the wrong place, or belong to another process."""

    def _after_accepting(self) -> None:  # noqa: B027
        """Change the database's settings. Only now, so that a refused one stays untouched."""

    def _explain_to_app(self, error: BaseException, connection: "Connection") -> Exception:
        return self._explain(error)

    def flush(self) -> None:  # noqa: B027
        """Leave the database whole in its one file, if it has one."""

    def give_space_back(self) -> None:  # noqa: B027
        """Shrink a file that is mostly empty. A server looks after its own."""

    def find_damage(self) -> str | None:
        """Read all of a file, and describe the first fault in it."""
        return None

    def app_schema(self) -> str | None:
        """The schema in which the app's own tables are, if the database has schemas."""
        return None

    def wake_workers(self) -> None:  # noqa: B027
        """Wake those of other processes, where that is possible. It never raises."""

    def listen(self, wake: Callable[[], None], stop: threading.Event) -> None:  # noqa: B027
        """Until `stop`, call `wake` when another process stores work. A database need not."""

    @abstractmethod
    def is_at(self, url: "URL") -> bool:
        """Whether `url` names this database."""

    @abstractmethod
    def close(self) -> None:
        """Close idle connections. A later call opens new ones."""

    @abstractmethod
    def _transact(
        self, writes: bool, work: Callable[..., T], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> T: ...

    @abstractmethod
    def _execute(self, work: Callable[[Transaction], T]) -> T:
        """Like `_transact`, with no BEGIN or COMMIT."""

    @abstractmethod
    def _borrow(self, connection: "Connection") -> Transaction: ...

    @abstractmethod
    def _is_conflict(self, error: BaseException) -> bool:
        """Whether trying again can do no harm, and may work."""

    @abstractmethod
    def _explain(self, error: BaseException) -> DatabaseError: ...
