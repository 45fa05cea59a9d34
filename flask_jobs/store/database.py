"""Transactions on the jobs database, whichever kind it is.

Statements are written once, in PostgreSQL's dialect with `:name` parameters. Each kind of database
translates a statement on first use and hands it straight to its driver.
"""

import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, ParamSpec, TypeVar

from flask_jobs.model.errors import DatabaseError
from flask_jobs.store import migrations
from flask_jobs.store.transaction import Transaction

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection

P = ParamSpec("P")
T = TypeVar("T")

PATIENCE = 15.0
"""Seconds that a transaction waits for a lock before it gives up."""


class Database(ABC):
    """A jobs database. It connects, and makes or migrates its tables, on first use."""

    label: str
    """Names it in messages, without a password."""
    driver_errors: tuple[type[BaseException], ...]
    kind: ClassVar[str]

    def __init__(self, *, auto_migrate: bool) -> None:
        self.clock: Callable[[], float] | None = None
        """Stands in for the database's clock, in tests."""
        self.is_listening = False
        """Whether other processes can wake this one."""
        self._auto_migrate = auto_migrate
        self._prepared = False

    def read(
        self, work: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """`work(transaction, ...)` in a transaction that no writer can block."""
        return self._run(False, work, args, kwargs)

    def write(
        self, work: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """`work(transaction, ...)`, committed durably. After a lock conflict it is called again."""
        return self._run(True, work, args, kwargs)

    def prepare(self, *, migrate: bool = False) -> None:
        """Make sure that the tables are of a version that this release can use."""
        if self._retry(False, migrations.is_due, (self.label, migrate or self._auto_migrate), {}):
            self._retry(True, migrations.apply, (self.label,), {})
        self._prepared = True

    def stored_format(self) -> int:
        """The format of the tables, or 0 if there are none. Nothing is made or migrated."""
        return self._retry(False, migrations.stored_version, (self.label,), {})

    def finish_migrations(self) -> None:
        """Do their slow parts, or wait for another process that is doing them."""
        for version, migration in self.read(migrations.unfinished).items():
            for number, backfill in enumerate(migration.backfills):
                began = time.monotonic()
                while self.write(backfill.do_batch, f"backfill {version}.{number}"):
                    time.sleep(time.monotonic() - began)  # Leave others half of the time.
                    began = time.monotonic()
            for index in migration.indexes:
                while not self._build_index(index):
                    time.sleep(1)
            self.write(migrations.mark_finished, version)

    def prepare_once(self) -> None:
        self._check_location()
        if not self._prepared:
            self.prepare()

    def within(self, connection: "Connection", work: Callable[[Transaction], T]) -> T:
        """`work` inside the transaction that the app has open on this same database."""
        errors: tuple[type[BaseException], ...]
        errors = (*self.driver_errors, connection.dialect.loaded_dbapi.Error)
        try:
            return work(self._borrow(connection))
        except errors as error:
            raise self._explain(error) from error

    def _run(
        self, writes: bool, work: Callable[..., T], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> T:
        self.prepare_once()
        return self._retry(writes, work, args, kwargs)

    def _retry(
        self, writes: bool, work: Callable[..., T], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> T:
        deadline, pause = time.monotonic() + PATIENCE, 0.0002
        while True:
            began = time.monotonic()
            try:
                return self._transact(writes, work, args, kwargs)
            except self.driver_errors as error:
                if not self._is_conflict(error):
                    self._prepared = False  # It may come back as another database.
                    raise self._explain(error) from error
                if time.monotonic() > deadline:
                    raise DatabaseError(
                        f"The jobs database {self.label} stayed locked for {PATIENCE:.0f} s: "
                        "another connection is holding a transaction open."
                    ) from error
            # Waiting here, not in the driver, lets gevent switch, and gives each writer a turn.
            # A try that stood in a lock's queue has held others up, so they get as long again.
            time.sleep(pause * random.random() + min(time.monotonic() - began, 0.2))
            pause = min(2 * pause, 0.008)

    def _check_location(self) -> None:  # noqa: B027
        """Let go of connections that lead to the wrong place, or belong to another process."""

    def listen(self, wake: Callable[[], None], stop: threading.Event) -> None:  # noqa: B027
        """Until `stop`, call `wake` when another process stores work. A database need not."""

    @abstractmethod
    def is_at(self, url: "URL") -> bool:
        """Whether `url` names this database."""

    @abstractmethod
    def close(self) -> None:
        """Close idle connections. A later call opens new ones."""

    @abstractmethod
    def _build_index(self, index: migrations.Index) -> bool:
        """False if another process is building one."""

    @abstractmethod
    def _transact(
        self, writes: bool, work: Callable[..., T], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> T: ...

    @abstractmethod
    def _borrow(self, connection: "Connection") -> Transaction: ...

    @abstractmethod
    def _is_conflict(self, error: BaseException) -> bool:
        """Whether the transaction was surely not committed, and may work if tried again."""

    @abstractmethod
    def _explain(self, error: BaseException) -> DatabaseError: ...
