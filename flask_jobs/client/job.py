"""What a decorator returns: the function, which can now also be enqueued."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar, Unpack

from flask_jobs.client.client import current_client
from flask_jobs.client.enqueuing import CheckedCall, check_call, enqueue
from flask_jobs.client.queues import Queues, Until
from flask_jobs.client.run import Run
from flask_jobs.client.run_options import RUN_OPTIONS, RunKeywords, RunOptions
from flask_jobs.model.errors import InvalidArguments, InvalidValue
from flask_jobs.registry.definition import Definition
from flask_jobs.registry.registry import Registry
from flask_jobs.shared_loop import off_the_loop

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_NO_OPTIONS = RunOptions()


class Job(Generic[P, R]):
    """A registered job. Calling it calls the function directly, here and now."""

    def __init__(
        self, registry: Registry, definition: Definition, options: RunOptions = _NO_OPTIONS
    ) -> None:
        functools.update_wrapper(self, definition.target, updated=())
        self._registry = registry
        self._definition = definition
        self._options = options

    def __repr__(self) -> str:
        return f"<Job {self.name}>"

    @property
    def name(self) -> str:
        return self._definition.name

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._options is not _NO_OPTIONS:
            raise TypeError(f"using() is for runs. Write {self.name}.using(...).enqueue(...).")
        return self._definition.call(args, kwargs)  # type: ignore[no-any-return]

    def using(self, **options: Unpack[RunKeywords]) -> "Job[P, R]":
        """This job with options for the runs that it enqueues. The job itself is not changed."""
        return Job(self._registry, self._definition, self._options.updated(options))

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Run:
        """Store a run of this job with these arguments."""
        return self._enqueue([self._check(args, kwargs)])[0]

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> "Prepared[R]":
        """A call for `current_run.gather`. It is checked now, and not enqueued yet."""
        return Prepared(self, self._check(args, kwargs))

    async def enqueue_async(self, /, *args: P.args, **kwargs: P.kwargs) -> Run:
        """`enqueue`, without blocking the event loop."""
        return await off_the_loop(self.enqueue, *args, **kwargs)

    def enqueue_many(self, calls: Iterable[Sequence[Any]]) -> list[Run]:
        """Store one run for each tuple of arguments: all of them, or none."""
        for option in ("name", "once"):
            if getattr(self._options, option):
                problem = "it belongs to one run, so it cannot go with enqueue_many."
                raise InvalidValue(option, problem)
        return self._enqueue(self._check(_positional(args), {}) for args in calls)

    def pause(self, *, until: Until = None) -> bool:
        """Keep its runs, or those of the key in `using`, from starting. False if no change."""
        client = current_client(self._registry)
        return Queues(client).pause_job(client.catalog.job(self.name), self._only_key(), until)

    def resume(self) -> bool:
        client = current_client(self._registry)
        return Queues(client).resume_job(client.catalog.job(self.name), self._only_key())

    def _only_key(self) -> str:
        for option in RUN_OPTIONS.keys() - {"key"}:
            if getattr(self._options, option) != getattr(_NO_OPTIONS, option):
                raise InvalidValue(option, "a pause is of a whole job, or of one key of it.")
        if self._options is not _NO_OPTIONS and not self._options.key:
            raise InvalidValue("key", "there is none. To pause the whole job, leave out using().")
        return self._options.key or ""

    def _check(self, args: Sequence[Any], kwargs: dict[str, Any]) -> CheckedCall:
        try:
            return check_call(self._definition, args, kwargs)
        except InvalidArguments as error:
            takes = self._definition.parameters.narrow(kwargs)
            if stray := (kwargs.keys() - takes.keys()) & RunKeywords.__annotations__.keys():
                error.add_note(f"Options go before the call: using({min(stray)}=...).enqueue(...).")
            raise

    def _enqueue(self, calls: Iterable[CheckedCall]) -> list[Run]:
        client = current_client(self._registry)
        return enqueue(client, client.catalog.counterpart(self._definition), self._options, calls)


@dataclass(frozen=True, slots=True)
class Prepared(Generic[R]):
    """What `Job.prepare` returns."""

    job: Job[..., R]
    call: CheckedCall

    @property
    def options(self) -> RunOptions:
        return self.job._options

    def enqueue(self) -> Run:
        return self.job._enqueue([self.call])[0]


def _positional(args: object) -> Sequence[Any]:
    if not isinstance(args, tuple | list):
        raise InvalidArguments(
            f"enqueue_many takes a tuple of arguments for each run, as in [(1,), (2,)], "
            f"not a value of type {type(args).__name__}."
        )
    return args
