"""Which signals a change calls for, and sending them safely."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from blinker import Signal
from flask import Flask, current_app, has_app_context

from flask_jobs import instrumentation, shared_loop, signals
from flask_jobs.log import logger
from flask_jobs.model.runs import MessageRecord, RunRecord, Stage
from flask_jobs.model.values.annotations import read_signature

_BY_STAGE: dict[str, tuple[Signal, ...]] = {
    Stage.READY: (signals.job_retrying,),
    Stage.LATER: (signals.job_retrying,),
    Stage.SUCCEEDED: (signals.job_succeeded, signals.job_finished),
    Stage.FAILED: (signals.job_failed, signals.job_finished),
    Stage.CANCELLED: (signals.job_cancelled, signals.job_finished),
}
_OF_STORED_RUNS = {signals.job_enqueued, signals.slot_skipped}.union(*_BY_STAGE.values())


class RunSignal(NamedTuple):
    """A signal to send about a run."""

    signal: Signal
    run: RunRecord
    message: MessageRecord | None = None


def signals_for(changed: Sequence[RunRecord], new: Sequence[RunRecord] = ()) -> list[RunSignal]:
    """The signals, among those that have receivers, for runs that have just been stored."""
    found: list[RunSignal] = []
    if not any(signal.receivers for signal in _OF_STORED_RUNS):
        return found
    for run in changed:
        # A run that waits, that its prerequisites released, or that was handed back, is no retry.
        if run.finished_at or (run.started_at and run.at_step is None):
            found += [RunSignal(s, run) for s in _BY_STAGE.get(run.stage, ()) if s.receivers]
    if signals.slot_skipped.receivers:
        found += [RunSignal(signals.slot_skipped, r) for r in (*changed, *new) if r.is_skipped_slot]
    for run in new:
        if run.stage != Stage.SKIPPED:
            ending = _BY_STAGE[run.stage] if run.finished_at else ()
            found += [RunSignal(s, run) for s in (signals.job_enqueued, *ending) if s.receivers]
    return found


def name_of(signal: Signal) -> str:
    """The name by which an app imports it."""
    return getattr(signal, "name", "").replace("-", "_")


def send_signal(app: Flask, signal: Signal, /, **arguments: Any) -> None:
    """Call each receiver in an app context. One that fails is logged, and harms nothing."""
    if signal.is_muted or not signal.receivers:
        return
    is_current = has_app_context() and current_app._get_current_object() is app  # type: ignore[attr-defined]
    for receiver in signal.receivers_for(app):
        try:
            with instrumentation.resumed(), nullcontext() if is_current else app.app_context():
                if inspect.iscoroutine(result := receiver(app, **_wanted(receiver, arguments))):
                    _finish(app, result)
        except (Exception, SystemExit):
            logger.exception("The receiver %r of %s failed.", receiver, name_of(signal))


def _finish(app: Flask, receiving: Coroutine[Any, Any, Any]) -> None:
    """An async receiver runs on the jobs' loop, and so can share their clients."""

    async def receive(context: AbstractContextManager[object]) -> None:
        try:
            with context:
                await receiving
        except (Exception, SystemExit):
            logger.exception("The receiver %r failed.", receiving)

    if shared_loop.is_current():  # An async job has called `enqueue`, and cannot wait here.
        asyncio.create_task(receive(app.app_context()))  # noqa: RUF006  The loop keeps its tasks.
    else:
        shared_loop.get().run_unless_blocked(receive(nullcontext()))


def _wanted(receiver: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Where a signal has several keywords, a receiver may take only those that it needs."""
    if len(arguments) < 2:
        return arguments
    parameters = read_signature(receiver).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters}
