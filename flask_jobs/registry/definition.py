"""A job whose code is in this process, as its decorators declare it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from flask_jobs.model import validators
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.options import JobOptions
from flask_jobs.model.parameters import Parameters
from flask_jobs.model.schedules import Fields
from flask_jobs.timing import Trigger


@dataclass(frozen=True, slots=True)
class Declaration:
    """A schedule as code or config gives it."""

    fields: Fields
    custom: Trigger | None = None
    place: str = ""
    """The line of the app that made it."""
    apps_made: int = 0
    """How many apps had been set up by then."""

    def repeats(self, earlier: "Declaration") -> bool:
        """Whether an app factory has come to the same line again."""
        return self.place == earlier.place and self.apps_made != earlier.apps_made


@dataclass(frozen=True, slots=True)
class Definition(JobInfo):
    target: Callable[..., Any]
    """The function, bound method or class that was decorated."""
    given: Fields = field(default_factory=dict)
    """The options that the decorators set. A `Catalog` lays them over an app's defaults."""
    declarations: tuple[Declaration, ...] = ()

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
        is_plain = not inspect.ismethod(function)
        takes_self = next(iter(inspect.signature(function).parameters), None) == "self" and is_plain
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
            parameters=Parameters.of(function, skip_self=takes_self),
            options=JobOptions(),
            target=target,
        )

    @property
    def consumes(self) -> list[str]:
        """The queues whose messages it takes."""
        return [alias.removeprefix("@") for alias in self.aliases if alias.startswith("@")]

    @property
    def place(self) -> str:
        function = inspect.unwrap(_function_of(self.target))
        if code := getattr(function, "__code__", None):
            return f"{code.co_filename}:{code.co_firstlineno}"
        return repr(self.target)

    @property
    def module_globals(self) -> object:
        return getattr(inspect.unwrap(_function_of(self.target)), "__globals__", None)

    def call(self, args: Any, kwargs: Any) -> Any:
        if isinstance(self.target, type):
            return self.target().do_work(*args, **kwargs)
        return self.target(*args, **kwargs)

    def schedules(self) -> dict[str, Declaration]:
        """Its schedules by name: the job's own, then with `-2` and so on, innermost first."""
        return {
            self.name if number == 1 else f"{self.name}-{number}": declaration
            for number, declaration in enumerate(self.declarations, start=1)
        }


def _function_of(target: Any) -> Any:
    return getattr(target, "do_work", None) if inspect.isclass(target) else target
