"""A job whose code is in this process, as its decorators declare it."""

import functools
import inspect
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from flask_jobs.model import validators
from flask_jobs.model.annotations import read_signature
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.options import JobOptions
from flask_jobs.model.parameters import Parameters
from flask_jobs.model.schedules import Fields
from flask_jobs.registry.call_site import CallSite
from flask_jobs.registry.signatures import signature_of, without_first
from flask_jobs.timing import Trigger


@dataclass(frozen=True, slots=True)
class Declaration:
    """A schedule as code or config gives it."""

    fields: Fields
    custom: Trigger | None = None
    name: str | None = None
    """Its `schedule_name`."""
    site: CallSite = field(default_factory=CallSite)

    def repeats(self, earlier: "Declaration") -> bool:
        """Whether it is made again for another app, and so takes the earlier one's place."""
        is_same = (self.fields, self.name) == (earlier.fields, earlier.name)
        return self.site.repeats(earlier.site) or (
            is_same and self.site.is_same_line_for_another_app(earlier.site)
        )


@dataclass(frozen=True, slots=True)
class Definition(JobInfo):
    target: Callable[..., Any]
    """The function, bound method or class that was decorated."""
    is_async: bool = False
    given: Fields = field(default_factory=dict)
    """The options that the decorators set. A `Catalog` lays them over an app's defaults."""
    declarations: tuple[Declaration, ...] = ()
    apps_made: int = 0
    """How many apps had been set up when it was last decorated."""

    @classmethod
    def of(cls, target: Any, name: str | None) -> Self:
        function = _function_of(target)
        if not callable(function):
            raise TypeError(
                f"{target!r} cannot be a job. Give a function, a bound method, "
                "or a class with a do_work method."
            )
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{target!r} is a generator: calling it would not run its body.")
        signature, is_plain = signature_of(function), not inspect.ismethod(function)
        takes_self = next(iter(read_signature(function).parameters), None) == "self" and is_plain
        if takes_self and not inspect.isclass(target):
            raise TypeError(
                f"{target!r} needs an instance. Register a bound method, as in "
                "jobs.job(mailer.send), or decorate a class that has a do_work method."
            )
        name = name or getattr(target, "__name__", None)
        if name in (None, "<lambda>"):
            raise InvalidValue("name", f"{target!r} has no name of its own. Give it one.")
        return cls(
            name=validators.parse_value("name", name, validators.name),
            aliases=(),
            parameters=Parameters(
                without_first(signature) if takes_self else signature, _globals_of(function)
            ),
            options=JobOptions(),
            target=target,
            is_async=inspect.iscoroutinefunction(function),
        )

    @property
    def consumes(self) -> list[str]:
        """The queues whose messages it takes."""
        return [alias.removeprefix("@") for alias in self.aliases if alias.startswith("@")]

    @property
    def doc(self) -> str:
        target = self.target.func if isinstance(self.target, functools.partial) else self.target
        return inspect.cleandoc(target.__doc__ or _function_of(target).__doc__ or "")

    @property
    def place(self) -> str:
        function = inspect.unwrap(_function_of(self.target))
        if code := getattr(function, "__code__", None):
            return f"{code.co_filename}:{code.co_firstlineno}"
        return repr(self.target)

    @property
    def module_globals(self) -> object:
        return _globals_of(_function_of(self.target))

    @property
    def wraps_generator(self) -> bool:
        return inspect.isgeneratorfunction(inspect.unwrap(_function_of(self.target)))

    @property
    def uses_loop(self) -> bool:
        """Whether its runs are tasks on the worker's event loop, and take no thread."""
        return self.is_async and not self.options.isolated

    def call(self, args: Any, kwargs: Any) -> Any:
        if isinstance(self.target, type):
            return self.target().do_work(*args, **kwargs)
        return self.target(*args, **kwargs)

    def schedule_names(self) -> list[str]:
        """The names that its declarations get in a new database."""
        unnamed = (numbered(self.name, number) for number in itertools.count(1))
        return [declaration.name or next(unnamed) for declaration in self.declarations]


def numbered(job: str, number: int) -> str:
    return job if number == 1 else f"{job}-{number}"


def _function_of(target: Any) -> Any:
    return getattr(target, "do_work", None) if inspect.isclass(target) else target


def _globals_of(function: Any) -> dict[str, Any] | None:
    inner = function.func if isinstance(function, functools.partial) else function
    return getattr(inspect.unwrap(inner), "__globals__", None)
