"""`using(session=)`: a step whose writes to the app's database happen exactly once.

1. The function writes, and a marker with the step's result is added to the same transaction.
2. The step is stored as `committing`, under the claim check. A worker that has lost the run stops
   here, and rolls back.
3. The session commits.
4. The step is stored as succeeded.

Whoever finds a step `committing` waits for that transaction to end, and then goes by the marker.
"""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn

import sqlalchemy as sa
from sqlalchemy.orm import ORMExecuteState, Session

from flask_jobs.client.outbox import app_transaction, moving
from flask_jobs.database.location import engines_of
from flask_jobs.database.transaction import Transaction
from flask_jobs.execution import uncommitted
from flask_jobs.execution.claim import Claim
from flask_jobs.execution.workflows import steps
from flask_jobs.execution.workflows.journal import WorkflowError, persist
from flask_jobs.execution.workflows.steps import Step
from flask_jobs.model import limits
from flask_jobs.model.errors import DatabaseError, InvalidValue, JobsError, SchemaError
from flask_jobs.model.steps import StepRecord, StepState
from flask_jobs.model.values.text import first_line
from flask_jobs.store import app_tables, markers, runs
from flask_jobs.store import steps as stored_steps
from flask_jobs.store.markers import Marker

_OWNER, _IS_WATCHED = "flask_jobs.step", "flask_jobs.is_watched"
"""Keys of `Session.info`."""
_COMMITS = "its function commits. Leave the commit to the step, or call flush()."
_caller: ContextVar["SessionStep | None"] = ContextVar("flask_jobs.session_step", default=None)


@contextmanager
def committing(given: Any) -> Iterator[None]:
    """What such a step does around its function outside a run."""
    session = app_transaction.session_of(given)
    with _rolled_back_on_error(session):
        yield
        session.commit()


class SessionStep(Step):
    _engine: sa.Engine | None = None
    """That of its database, while the function runs."""
    _refusal: WorkflowError | None = None

    async def finish_async(self, call: Callable[[], Any]) -> StepRecord:
        """The whole step is on one thread, since a session may go by the thread."""
        loop, timeout = asyncio.get_running_loop(), self._options.timeout

        def call_on_the_loop() -> Any:
            limited = asyncio.wait_for(call(), timeout.total_seconds() if timeout else None)
            return asyncio.run_coroutine_threadsafe(limited, loop).result()

        is_async = inspect.iscoroutinefunction(self._function)
        on_a_thread = asyncio.to_thread(self.finish, call_on_the_loop if is_async else call)
        return await steps.to_its_end(on_a_thread)

    def _work(self, call: Callable[[], Any]) -> str | None:
        claim, marker_id = self._journal.claim, steps.key_of(self.record)
        self._running.has_session = True
        with self._owning_the_session() as session:
            if found := self._settle_doubt(marker_id):
                return found.result
            engine = (connection := self._join()).engine
            if has_markers := moving.must_survive_a_crash(claim.client, engine):
                label = app_tables.label_of(engine)
                self.record = self.record._replace(marker=marker_id, marker_database=label)
                if found := self._find_marker(session, connection, marker_id):
                    return found.result
            _end_transaction(session)  # The function gets one of its own.
            with self._watching(engine):
                result = self._encode(self._call(call))
                session.flush()
            if len(self._journal.executing) == 1 and uncommitted.has_writes_beside(session):
                self._refuse("its function has written through another session, with no commit.")
            if not has_markers:
                session.commit()
                return result
            return self._commit(session, engine, Marker(marker_id, result)).result

    @contextmanager
    def _owning_the_session(self) -> Iterator[Session]:
        try:
            session = app_transaction.session_of(self._options.session)
        except InvalidValue as error:
            self._journal.refuse(str(error))
        if session.info.setdefault(_OWNER, self) is not self:
            self._refuse_sharing()
        token = _caller.set(self)
        try:
            _watch(session)
            if uncommitted.has_writes_in(session):
                self._refuse("was reached with writes in its session. Commit or roll back first.")
            with _rolled_back_on_error(session):
                _end_transaction(session)  # What the job has read must not decide the database.
                yield session
        finally:
            _caller.reset(token)
            del session.info[_OWNER]

    @contextmanager
    def _watching(self, engine: sa.Engine) -> Iterator[None]:
        self._engine = engine
        try:
            yield
        finally:
            self._engine = None
            if self._refusal:  # The function may have swallowed it, or another step has met it.
                raise self._refusal

    def _join(self) -> sa.Connection:
        try:
            return app_transaction.join(self._options.session).connection
        except InvalidValue as error:
            self._refuse(f"cannot commit its writes as one. {error}")

    def _settle_doubt(self, marker_id: str) -> Marker | None:
        """This waits through an outage, since a failure must not become final on a guess."""
        if self.record.state != StepState.COMMITTING:
            return None
        engine = app_transaction.engine_of(self._options.session)
        return self._journal.persist(partial(settled_marker, engine, marker_id))

    def _find_marker(
        self, session: Session, connection: sa.Connection, marker_id: str
    ) -> Marker | None:
        """There may be one whatever the step's state is, after a restore of the jobs database."""
        client, engine = self._journal.claim.client, connection.engine
        moving.look_after(client, engine)
        try:
            markers.TABLE.ensure(connection, may_create=client.settings.auto_migrate)
            found = markers.get(connection, marker_id)
        except SchemaError as error:
            self._journal.refuse(str(error))
        except sa.exc.DBAPIError:
            markers.TABLE.forget(engine)  # The table may have been dropped.
            raise
        session.commit()
        if connection.in_transaction():
            self._refuse("has a session that cannot commit: its connection is in a transaction.")
        return found

    def _commit(self, session: Session, engine: sa.Engine, marker: Marker) -> Marker:
        journal, database = self._journal, self._journal.claim.client.database
        announced = self.record._replace(
            state=StepState.COMMITTING.value, started_at=self.record.started_at or self._began_at
        )
        try:
            markers.add(connection := self._join(), marker)
            if database.kind == "sqlite" and database.is_at(engine.url):  # It has the only lock.
                journal.write(partial(stored_steps.save, step=announced), within=connection)
            else:
                journal.save(announced)
            session.commit()
        except Exception:  # The commit may have gone through all the same.
            session.rollback()
            if not (found := self._journal.persist(partial(settled_marker, engine, marker.id))):
                raise
            return found
        return marker

    def _refuse_sharing(self) -> NoReturn:
        self._refuse(
            "shares its session with code that runs beside it. Give each step that runs side by "
            "side a session of its own."
        )

    def _refuse(self, problem: str) -> NoReturn:
        self._refusal = WorkflowError(f"The step {self.record.name!r} has session=, and {problem}")
        self._journal.unwind(self._refusal)


def settle(claim: Claim, step: StepRecord, *, may_undo: bool) -> None:
    """For a listener: store whether a step did commit, although its run ended without knowing."""
    engines = engines_of(claim.client.app)
    engine = next((e for e in engines if app_tables.label_of(e) == step.marker_database), None)
    if engine is None and not may_undo:
        return
    if engine is None:
        raise JobsError(
            f"Only {step.marker_database} tells whether the step {step.name!r} of run {step.run} "
            "has committed. Call jobs.use_outbox(engine) where you make that engine."
        )
    marker = persist(claim, partial(settled_marker, engine, step.marker or ""))

    def store(db: Transaction) -> None:
        has_ended = any(run.finished_at for run in runs.lock(db, [step.run]))
        stored = stored_steps.latest(db, step.run, limits.STEPS)
        if has_ended and step in stored:  # Or a retry has taken over.
            settled = step._replace(state=StepState.INTERRUPTED.value)
            if marker:
                position = 1 + max(other.position or 0 for other in stored)
                settled = step._replace(position=position, error=None, traceback=None)
                settled = settled.finished(StepState.SUCCEEDED, db.now, marker.result)
            stored_steps.save(db, settled)

    persist(claim, partial(claim.client.database.write, store))


def settled_marker(engine: sa.Engine, marker_id: str) -> Marker | None:
    try:
        return markers.get_once_settled(engine, marker_id) if markers.TABLE.exists(engine) else None
    except sa.exc.SQLAlchemyError as error:
        label = app_tables.label_of(engine)
        raise DatabaseError(
            f"Cannot read a step's marker in {label}: {first_line(error)}"
        ) from error


@contextmanager
def _rolled_back_on_error(session: Session) -> Iterator[None]:
    try:
        yield
    except BaseException:
        session.rollback()
        raise


def _end_transaction(session: Session) -> None:
    if session.in_transaction():  # Or `commit` would begin one in order to end it.
        session.commit()


def _watch(session: Session) -> None:
    if not session.info.get(_IS_WATCHED):
        session.info[_IS_WATCHED] = True
        sa.event.listen(session, "do_orm_execute", _on_execute)
        sa.event.listen(session, "before_attach", lambda session, _: _owner_of(session))
        sa.event.listen(session, "after_soft_rollback", lambda session, _: _owner_of(session))
        sa.event.listen(session, "before_commit", _on_commit)
        sa.event.listen(session, "after_begin", _on_begin)


def _owner_of(session: Session) -> SessionStep | None:
    """The step that has the session now. Nobody else may use it meanwhile."""
    owner: SessionStep | None = session.info.get(_OWNER)
    if owner and owner is not _caller.get():
        owner._refuse_sharing()
    return owner


def _on_execute(state: ORMExecuteState) -> None:
    _owner_of(state.session)  # SQLAlchemy would take what this returns for the statement's result.


def _on_commit(session: Session) -> None:
    if (step := _owner_of(session)) and step._engine and not session.in_nested_transaction():
        step._refuse(_COMMITS)


def _on_begin(session: Session, transaction: object, connection: sa.Connection) -> None:
    if not ((step := _owner_of(session)) and step._engine):
        return
    if connection.engine is not step._engine:
        step._refuse(
            f"its function uses a second database, {app_tables.label_of(connection.engine)}. Use "
            "one in each step, and name a bind by a model, as in session=(db.session, Order)."
        )
    if connection.dialect.name == "sqlite":  # With no transaction around it, a savepoint commits.
        sa.event.listen(connection, "savepoint", lambda *_: app_tables.begin_on_sqlite(connection))
    sa.event.listen(connection, "commit", partial(_refuse_commit, step))
    sa.event.listen(connection, "before_cursor_execute", partial(_on_statement, step))


def _on_statement(
    step: SessionStep, connection: sa.Connection, _: object, sql: str, *__: Any
) -> None:
    if uncommitted.is_commit(sql):
        _refuse_commit(step, connection)


def _refuse_commit(step: SessionStep, connection: sa.Connection) -> None:
    """One that goes past the session."""
    if step._engine:
        connection.connection.rollback()  # After a commit that raises, SQLAlchemy sends none.
        step._refuse(_COMMITS)
