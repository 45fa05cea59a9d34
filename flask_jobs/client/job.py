"""What a decorator returns: the function, which can now also be enqueued."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack
from uuid import UUID

from flask_jobs.client.definition import Definition
from flask_jobs.client.enqueuing import Call, Order, enqueue
from flask_jobs.client.registry import Registry
from flask_jobs.client.run import Run
from flask_jobs.model import limits, values
from flask_jobs.model.errors import InvalidArguments, InvalidValue
from flask_jobs.model.options import RUN_OPTIONS
from flask_jobs.timing import Duration

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_PLAIN = Order()


class RunKeywords(TypedDict, total=False):
    """What `using()` accepts."""

    delay: Duration | None
    at: datetime | None
    queue: str | None
    priority: int | None
    category: str | None
    key: str | int | UUID | None
    keep: Duration | None
    meta: dict[str, Any] | None
    name: str | None
    unique: bool
    after: Run | Iterable[Run] | None
    session: Any
    site: str | None


class Job(Generic[P, R]):
    """A registered job. Calling it calls the function directly, here and now."""

    def __init__(self, registry: Registry, definition: Definition, order: Order = _PLAIN) -> None:
        functools.update_wrapper(self, definition.target, updated=())
        self._registry = registry
        self._definition = definition
        self._order = order

    def __repr__(self) -> str:
        return f"<Job {self.name}>"

    @property
    def name(self) -> str:
        return self._definition.name

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._order is not _PLAIN:
            raise TypeError(f"using() is for runs. Write {self.name}.using(...).enqueue(...).")
        return self._definition.call(args, kwargs)  # type: ignore[no-any-return]

    def using(self, **options: Unpack[RunKeywords]) -> "Job[P, R]":
        """This job with options for the runs that it enqueues. The job itself is not changed."""
        return Job(self._registry, self._definition, amended(self._order, options))

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Run:
        """Store a run of this job with these arguments."""
        try:
            return self._enqueue([(args, kwargs)])[0]
        except InvalidArguments as error:
            takes = self._definition.parameters.narrow(kwargs)
            if stray := (kwargs.keys() - takes.keys()) & RunKeywords.__annotations__.keys():
                error.add_note(f"Options go before the call: using({min(stray)}=...).enqueue(...).")
            raise

    def enqueue_many(self, calls: Iterable[Sequence[Any]]) -> list[Run]:
        """Store one run for each tuple of arguments: all of them, or none."""
        if self._order.options.name:
            raise InvalidValue("name", "it belongs to one run, so it cannot go with enqueue_many.")
        return self._enqueue(map(_positional, calls))

    def _enqueue(self, calls: Iterable[Call]) -> list[Run]:
        client = self._registry.client()
        return enqueue(client, client.catalog.job(self._definition.name), self._order, calls)


def amended(order: Order, keywords: RunKeywords) -> Order:
    given = values.without_none(
        values.parse_fields(keywords, RUN_OPTIONS | {"after": _runs, "session": lambda s: s})
    )
    if "at" in given and "delay" in given:
        raise InvalidValue("at", "give either at or delay, not both.")
    if "at" in given or "delay" in given:
        given = {"at": None, "delay": None} | given
    return Order(
        after=given.pop("after", order.after),
        session=given.pop("session", order.session),
        options=replace(order.options, **given),
    )


def _runs(value: Any) -> tuple[Run, ...]:
    found = tuple(value) if isinstance(value, Iterable) else (value,)
    if not all(isinstance(run, Run) for run in found):
        raise ValueError("give the runs that enqueue returned, as in after=[first, second].")
    if len(found) > limits.DEPENDENCIES:
        raise ValueError(f"{len(found):,} runs is over the limit of {limits.DEPENDENCIES:,}.")
    return found


def _positional(args: object) -> Call:
    if not isinstance(args, tuple | list):
        raise InvalidArguments(
            f"enqueue_many takes a tuple of arguments for each run, as in [(1,), (2,)], "
            f"not a value of type {type(args).__name__}."
        )
    return args, {}
