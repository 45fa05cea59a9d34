"""Which signals a change calls for, and sending them safely."""

import asyncio
import contextvars
import inspect
import logging
import sys
from collections.abc import Callable
from concurrent import futures
from contextlib import nullcontext
from typing import Any

from blinker import Signal
from flask import Flask, current_app, has_app_context

from flask_jobs import signals
from flask_jobs.model.runs import RunRecord, Stage

logger = logging.getLogger("flask_jobs")

_BY_STAGE: dict[str, tuple[Signal, ...]] = {
    Stage.READY: (signals.job_retrying,),
    Stage.LATER: (signals.job_retrying,),
    Stage.SUCCEEDED: (signals.job_succeeded, signals.job_finished),
    Stage.FAILED: (signals.job_failed, signals.job_finished),
    Stage.CANCELLED: (signals.job_cancelled, signals.job_finished),
}


def signals_for(run: RunRecord, *, new: bool = False) -> tuple[Signal, ...]:
    """The signals for a run that has just been stored at its present stage."""
    found = _BY_STAGE.get(run.stage, ())
    if new and run.stage != Stage.SKIPPED:
        return (signals.job_enqueued, *(found if run.finished_at else ()))
    # A run that its parents have released, or that was handed back unstarted, is no retry.
    return found if run.finished_at or run.started_at else ()


def send(app: Flask, signal: Signal, arguments: dict[str, Any]) -> None:
    if signal.is_muted:
        return
    is_current = has_app_context() and current_app._get_current_object() is app  # type: ignore[attr-defined]
    for receiver in signal.receivers_for(app):
        try:
            with nullcontext() if is_current else app.app_context():
                if inspect.iscoroutine(result := receiver(app, **_wanted(receiver, arguments))):
                    outside_a_loop(asyncio.run, result)
        except (Exception, SystemExit):
            logger.exception("The receiver %r of %s failed.", receiver, getattr(signal, "name", ""))


def outside_a_loop(function: Callable[..., Any], *args: Any) -> Any:
    """Call what may start a loop of its own, which takes another thread if this one has a loop."""
    if not _has_running_loop():
        return function(*args)
    # Under gevent, only its own pool has real threads.
    with sys.modules.get("gevent.threadpool", futures).ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, function, *args).result()


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _wanted(receiver: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Where a signal has several keywords, a receiver may take only those that it needs."""
    if len(arguments) < 2:
        return arguments
    parameters = inspect.signature(receiver).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters}
