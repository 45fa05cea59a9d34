"""What a function can be called with, when other decorators lie between it and ours."""

import inspect
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from flask_jobs.model.annotations import read_signature

_STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def signature_of(function: Callable[..., Any]) -> Signature:
    """Unlike `inspect.signature`, this allows for a wrapper that supplies or takes arguments."""
    if inspect.ismethod(function):
        return without_first(signature_of(function.__func__))
    is_wrapper = inspect.isfunction(function) and not hasattr(function, "__signature__")
    if not (is_wrapper and (wrapped := getattr(function, "__wrapped__", None))):
        return read_signature(function)
    return _passed_through(read_signature(function, follow_wrapped=False), signature_of(wrapped))


def without_first(signature: Signature) -> Signature:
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
