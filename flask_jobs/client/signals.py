"""Which signals a change calls for, and sending them safely."""

import asyncio
import contextvars
import inspect
import sys
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import nullcontext
from typing import Any, NamedTuple

from blinker import Signal
from flask import Flask, current_app, has_app_context

from flask_jobs import signals
from flask_jobs.log import logger
from flask_jobs.model.runs import MessageRecord, RunRecord, Stage

_BY_STAGE: dict[str, tuple[Signal, ...]] = {
    Stage.READY: (signals.job_retrying,),
    Stage.LATER: (signals.job_retrying,),
    Stage.SUCCEEDED: (signals.job_succeeded, signals.job_finished),
    Stage.FAILED: (signals.job_failed, signals.job_finished),
    Stage.CANCELLED: (signals.job_cancelled, signals.job_finished),
}


class RunSignal(NamedTuple):
    """A signal to send about a run."""

    signal: Signal
    run: RunRecord
    message: MessageRecord | None = None


def signals_for(changed: Sequence[RunRecord], new: Sequence[RunRecord] = ()) -> list[RunSignal]:
    """The signals, among those that have receivers, for runs that have just been stored."""
    found = []
    for run in changed:
        # A run that its parents have released, or that was handed back unstarted, is no retry.
        if run.finished_at or run.started_at:
            found += [RunSignal(s, run) for s in _BY_STAGE.get(run.stage, ()) if s.receivers]
    if signals.slot_skipped.receivers:
        found += [RunSignal(signals.slot_skipped, r) for r in (*changed, *new) if r.is_skipped_slot]
    for run in new:
        if run.stage != Stage.SKIPPED:
            ending = _BY_STAGE[run.stage] if run.finished_at else ()
            found += [RunSignal(s, run) for s in (signals.job_enqueued, *ending) if s.receivers]
    return found


def send_signal(app: Flask, signal: Signal, /, **arguments: Any) -> None:
    """Call each receiver in an app context. One that fails is logged, and harms nothing."""
    if signal.is_muted or not signal.receivers:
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
