"""A job whose code is in this process, as its decorators declare it."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from inspect import Parameter, Signature
from typing import Any, Self

from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.options import JobOptions
from flask_jobs.model.schedules import Fields
from flask_jobs.model.values import validators
from flask_jobs.model.values.annotations import read_signature
from flask_jobs.model.values.parameters import Parameters
from flask_jobs.timing import Trigger


@dataclass(frozen=True, slots=True)
class Declaration:
    """A schedule as code or config gives it."""

    fields: Fields
    custom: Trigger | None = None
    name: str | None = None
    """Its `schedule_name`."""


@dataclass(frozen=True, slots=True)
class Definition(JobInfo):
    """Each decorator makes a part of one, and `merge` puts the parts together."""

    target: Callable[..., Any]
    """The function, bound method or class that was decorated."""
    is_async: bool = False
    given: Fields = field(default_factory=dict)
    """The options that the decorators set. A `Catalog` lays them over an app's defaults."""
    declarations: tuple[Declaration, ...] = ()
    adds_to: str = ""
    """The name that the job had before this part."""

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
        signature, is_plain = _signature_of(function), not inspect.ismethod(function)
        takes_self = next(iter(read_signature(function).parameters), None) == "self" and is_plain
        if takes_self and not inspect.isclass(target):
            raise TypeError(
                f"{target!r} needs an instance. Register a bound method, as in "
                "jobs.job(mailer.send), or decorate a class that has a do_work method."
            )
        name = name or getattr(target, "__name__", None)
        if name in (None, "<lambda>"):
            raise InvalidValue("name", f"{target!r} has no name of its own. Give it one.")
        name = validators.parse_value("name", name, validators.name)
        return cls(
            name=name,
            adds_to=name,
            aliases=(),
            parameters=Parameters(
                _without_first(signature) if takes_self else signature, _globals_of(target)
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
        """Where its code is written."""
        code = getattr(_innermost(self.target), "__code__", None)
        return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(self.target)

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

    def repeats(self, other: Self, *, for_another_app: bool) -> bool:
        """Whether the other's source was run again, by a second import or for another app."""
        if self.name != other.name or self.place != other.place:
            return False
        if _globals_of(self.target) is not _globals_of(other.target):
            return True
        says_the_same = (self.given, self.declarations) == (other.given, other.declarations)
        return for_another_app and (self.target != other.target or says_the_same)

    def has_code_of(self, other: Self) -> bool:
        """Whether calling it does the same. A module that is imported again makes equal jobs."""
        if self.target == other.target:
            return True
        is_named = inspect.isfunction(self.target) or inspect.isclass(self.target)
        return is_named and "<locals>" not in self.target.__qualname__ and self.place == other.place

    def base_in(self, jobs: dict[str, "Definition"]) -> "Definition | None":
        """The job that this part adds to."""
        base = jobs.get(self.adds_to)
        return base if base and base.target == self.target else None

    def take_base(self, jobs: dict[str, "Definition"]) -> "Definition":
        """This part with the job that it adds to, which is removed from `jobs`."""
        if (base := self.base_in(jobs)) is None:
            return self
        del jobs[base.name]
        return replace(
            self,
            aliases=tuple(dict.fromkeys(base.aliases + self.aliases)),
            given=base.given | self.given,
            declarations=base.declarations + self.declarations,
        )


def merge(declared: Iterable[object]) -> dict[str, Definition]:
    """The whole jobs that the parts among these make up, by name."""
    jobs: dict[str, Definition] = {}
    for part in declared:
        if isinstance(part, Definition):
            jobs[part.name] = part.take_base(jobs)
    return jobs


def numbered(job: str, number: int) -> str:
    return job if number == 1 else f"{job}-{number}"


def _function_of(target: Any) -> Any:
    return getattr(target, "do_work", None) if inspect.isclass(target) else target


def _innermost(target: Any) -> Any:
    """The function inside a class, a partial or a wrapper."""
    function = _function_of(target)
    return inspect.unwrap(function.func if isinstance(function, functools.partial) else function)


def _globals_of(target: Any) -> dict[str, Any] | None:
    return getattr(_innermost(target), "__globals__", None)


# What a function can be called with, when other decorators lie between it and ours.

_STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def _signature_of(function: Callable[..., Any]) -> Signature:
    """Unlike `inspect.signature`, this allows for a wrapper that supplies or takes arguments."""
    if inspect.ismethod(function):
        return _without_first(_signature_of(function.__func__))
    is_wrapper = inspect.isfunction(function) and not hasattr(function, "__signature__")
    if not (is_wrapper and (wrapped := getattr(function, "__wrapped__", None))):
        return read_signature(function)
    return _passed_through(read_signature(function, follow_wrapped=False), _signature_of(wrapped))


def _without_first(signature: Signature) -> Signature:
    """For a method, whose first parameter is the instance."""
    parameters = list(signature.parameters.values())
    if parameters and parameters[0].kind not in _STARRED:
        del parameters[0]
    return signature.replace(parameters=parameters)


def _passed_through(outer: Signature, inner: Signature) -> Signature:
    """The wrapper's own parameters, and those that its `*args` and `**kwargs` stand for.

    The wrapper may supply any of the latter, so none of them is required.
    """
    own = [p for p in outer.parameters.values() if p.kind not in _STARRED]
    kinds = {p.kind for p in outer.parameters.values()}
    takes_args, takes_kwargs = (kind in kinds for kind in _STARRED)
    taken = sum(p.kind < Parameter.VAR_POSITIONAL for p in own)
    passed = []
    for position, parameter in enumerate(inner.parameters.values()):
        kind, is_filled = parameter.kind, position < taken
        if parameter.name in (p.name for p in own):
            continue
        if kind <= Parameter.VAR_POSITIONAL and takes_args:
            if kind is Parameter.VAR_POSITIONAL or not is_filled:
                passed.append(_optional(parameter))
        elif kind is Parameter.POSITIONAL_OR_KEYWORD and takes_kwargs:
            passed.append(_optional(parameter).replace(kind=Parameter.KEYWORD_ONLY))
        elif kind >= Parameter.KEYWORD_ONLY and takes_kwargs:
            passed.append(_optional(parameter))
    if any(p.kind is Parameter.POSITIONAL_ONLY for p in passed):
        own = [p.replace(kind=p.POSITIONAL_ONLY) if p.kind < p.VAR_POSITIONAL else p for p in own]
    return inner.replace(parameters=sorted([*own, *passed], key=lambda p: p.kind))


def _optional(parameter: Parameter) -> Parameter:
    is_required = parameter.default is Parameter.empty and parameter.kind not in _STARRED
    return parameter.replace(default=...) if is_required else parameter
