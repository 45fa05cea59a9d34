"""What a job's signature accepts, in a form that other processes can read.

A run carries the *shape* of its call, such as `2,dry_run`: how many arguments are positional
and which are named. A worker claims only shapes that its own code accepts, so in a rolling deploy
a call that uses a new parameter waits for the new code.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any, NamedTuple, Self

from flask_jobs.model.errors import InvalidArguments
from flask_jobs.model.values import hints
from flask_jobs.model.values.annotations import Annotations

ANY_SHAPE = "*"
"""The shape of an event's run, whose keywords the worker narrows to those its code names."""

_OTHER_KEYWORDS = "**"
_HOSTS_MARK = ";on "
_KINDS = {
    kind.name: kind
    for kind in (
        Parameter.POSITIONAL_ONLY,
        Parameter.POSITIONAL_OR_KEYWORD,
        Parameter.VAR_POSITIONAL,
        Parameter.KEYWORD_ONLY,
        Parameter.VAR_KEYWORD,
    )
}


class Parameters:
    """The names, kinds and types of a job's parameters."""

    def __init__(self, signature: Signature, namespace: dict[str, Any] | None = None) -> None:
        """`namespace` is where the names in its annotations are looked up."""
        self.signature = signature
        self.annotations = Annotations(signature, namespace)
        parameters = signature.parameters.values()
        self.positional = [p.name for p in parameters if p.kind < Parameter.VAR_POSITIONAL]
        self._named = {
            p.name
            for p in parameters
            if p.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        }
        self._takes_any_keyword = any(p.kind is Parameter.VAR_KEYWORD for p in parameters)
        self._accepted: dict[str, bool] = {ANY_SHAPE: True}

    @classmethod
    def from_outline(cls, outline: list[list[Any]], types: Mapping[str, list[str]]) -> Self:
        parameters = [
            Parameter(
                name,
                _KINDS[kind],
                default=... if optional else Parameter.empty,
                annotation=hints.from_simple_names(types.get(name, [])),
            )
            for name, kind, optional in outline
        ]
        return cls(Signature(parameters))

    def outline(self) -> list[list[Any]]:
        """JSON values from which `from_outline` rebuilds this, defaults apart."""
        return [
            [p.name, p.kind.name, p.default is not p.empty]
            for p in self.signature.parameters.values()
        ]

    def shape(self, count: int, keywords: Collection[str]) -> str:
        """The shape of a call. What only `*args` or `**kwargs` takes is summed up."""
        shape = str(min(count, len(self.positional) + 1))
        if not keywords:
            return shape
        names = {name if name in self._named else _OTHER_KEYWORDS for name in keywords}
        return ",".join([shape, *sorted(names)])

    def accepts(self, shape: str) -> bool:
        if shape not in self._accepted:
            count, *keywords = shape.split(",")
            misfit = self._misfit([None] * int(count), dict.fromkeys(keywords))
            self._accepted[shape] = misfit is None
        return self._accepted[shape]

    def check(self, job: str, args: Sequence[object], kwargs: Mapping[str, object]) -> str:
        """The shape of a call that fits; an error for one that does not."""
        shape = self.shape(len(args), kwargs)
        if not self.accepts(shape):
            raise self._refusal(job, self._misfit(args, kwargs))
        return shape

    def check_part(self, job: str, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        """An error for arguments that no further keywords could make into a call that fits."""
        try:
            self.signature.bind_partial(*args, **kwargs)
        except TypeError as error:
            raise self._refusal(job, error) from None

    def narrow(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """Those of an event's keywords that the job takes."""
        return {k: v for k, v in data.items() if self._takes_any_keyword or k in self._named}

    def names(self, keyword: str) -> bool:
        return keyword in self._named

    def _refusal(self, job: str, cause: TypeError | None) -> InvalidArguments:
        names = ", ".join(self.signature.parameters)
        return InvalidArguments(f"{job}({names}) cannot be called so: {cause}.")

    def _misfit(self, args: Sequence[object], kwargs: Mapping[str, object]) -> TypeError | None:
        try:
            self.signature.bind(*args, **kwargs)
        except TypeError as error:
            return error
        return None


class Shape(NamedTuple):
    call: str
    hosts: tuple[str, ...]
    """Those that the run itself is for."""
    declared: frozenset[str]
    """The arguments that a worker must declare, since the run does not hold them."""


@functools.lru_cache(maxsize=1024)
def split_shape(shape: str) -> Shape:
    first, *declared = shape.split("\n")
    call, _, hosts = first.partition(_HOSTS_MARK)
    return Shape(call, tuple(hosts.split()), frozenset(declared))


def with_hosts(shape: str, hosts: Sequence[str] | None) -> str:
    """Hosts are part of the shape, so that the runs for each have lanes of their own."""
    return f"{shape}{_HOSTS_MARK}{' '.join(hosts)}" if hosts else shape
