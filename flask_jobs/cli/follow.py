"""Follows a run to its end, with a progress bar and its messages."""

import logging
import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any, NoReturn

import click

from flask_jobs import clock
from flask_jobs.cli import terminal
from flask_jobs.cli.group import Exit
from flask_jobs.cli.terminal import log_to_stderr
from flask_jobs.client.client import Client
from flask_jobs.client.run import Run
from flask_jobs.model.runs import Stage, State
from flask_jobs.model.values import validators
from flask_jobs.monitoring import formatting, reports
from flask_jobs.monitoring.safe_values import plain
from flask_jobs.monitoring.serializers import Presenter
from flask_jobs.monitoring.why_waiting import could_take_it_here, has_late_worker, has_worker
from flask_jobs.worker.options import WorkerOptions
from flask_jobs.worker.worker import Worker

_NOT_READY = (Stage.LATER, Stage.BLOCKED)
_POLL = 0.1
_EXPLAIN_AFTER = 2.0
_GIVE_UP_AFTER = 10.0
"""Seconds that a run may stay ready while neither a worker nor this process takes it."""


def _seconds(context: click.Context, option: click.Parameter, text: str | None) -> float:
    if text is None:
        return math.inf
    return float(
        validators.parse_value("timeout", text, validators.positive_duration).total_seconds()
    )


timeout_option = click.option(
    "--timeout", callback=_seconds, help="Stop following after this long, such as 5m."
)


def follow(
    client: Client, run: Run, *, timeout: float, as_json: bool, may_execute: bool = False
) -> NoReturn:
    """Show the run as it goes on stderr, then its outcome on stdout, and exit by that outcome."""
    display = _Display(client, run)
    terminal.note(plain(f"Following run {run.id} of {run.job}."))
    was_interrupted = False
    with ExitStack() as execution:
        try:
            _watch(client, run, display, timeout, execution if may_execute else None)
        except KeyboardInterrupt:
            was_interrupted = True
        display.clear()
    display.update()
    display.clear()
    _print_outcome(client, run, as_json)
    if not run.finished:
        raise click.exceptions.Exit(Exit.INTERRUPTED if was_interrupted else Exit.UNFINISHED)
    raise click.exceptions.Exit(0 if run.state == State.SUCCEEDED else Exit.FAILED)


def _watch(
    client: Client, run: Run, display: "_Display", timeout: float, execution: ExitStack | None
) -> None:
    began = ready_since = clock.monotonic()
    untaken_since = math.inf
    is_here = False
    while True:
        display.update()
        now = clock.monotonic()
        if run.finished or now - began > timeout:
            return
        stage = run.record.stage
        if stage != Stage.READY:
            ready_since = now
        is_ours = execution is not None and not has_worker(client, run.record)
        # Until a dead worker's lease ends, its runs may be keeping this one at a limit.
        is_untaken = is_ours and stage == Stage.READY and not has_late_worker(client)
        untaken_since = min(untaken_since, now) if is_untaken else math.inf
        if execution and is_ours:
            # One attempt is made here. A retry may be hours away, and is left to a worker.
            if stage in _NOT_READY or now - untaken_since > _GIVE_UP_AFTER:
                return
            # If it is running, this process takes it over once its worker is given up on.
            if not is_here and could_take_it_here(client, run.record):
                display.note("No live worker can take it, so this process does.")
                execution.enter_context(_executing(client, run))
                is_here = True
        elif stage in _NOT_READY or now - ready_since > _EXPLAIN_AFTER:
            display.explain()
        clock.sleep(_POLL)


@contextmanager
def _executing(client: Client, run: Run) -> Iterator[None]:
    """Execute this run, on another thread. Leaving early interrupts it: it is queued again."""
    # The log of a failure has its error and traceback.
    log_to_stderr(logging.CRITICAL if Presenter(client).is_sensitive(run) else logging.WARNING)
    worker = Worker(client, WorkerOptions("command", threads=1, only_run=run.id))
    thread = threading.Thread(target=worker.run, name="jobs-command", daemon=True)
    with _stdout_to_stderr():
        thread.start()
        try:
            yield
        finally:
            # Once the attempt is over, its signals' receivers get time to finish.
            is_over = run.record.stage not in (Stage.READY, Stage.RUNNING)
            worker.stop(None if is_over else 0)
            thread.join()
            worker.sign_off()


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """What the job prints, or a program that it starts, is not this command's result."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _print_outcome(client: Client, run: Run, as_json: bool) -> None:
    report = reports.run(client, run)
    if as_json:
        terminal.print_json(report)
        return
    shown = report["run"]
    took = f" in {formatting.span(shown['seconds'])}" if shown["seconds"] is not None else ""
    state = f"{shown['state']}{took}" if run.finished else f"is still {shown['state']}"
    terminal.say(f"Run {run.id} {state}.")
    if shown["result"] is not None:
        terminal.say(f"Result: {formatting.one_line(shown['result'])}")
    if shown["error"] and run.state != State.SUCCEEDED:
        terminal.say(shown["error"])
    if report["waiting"]:
        terminal.say(report["waiting"]["text"])
    if not run.finished:
        terminal.say(f"To cancel it: flask jobs cancel {run.id}")


class _Display:
    """Messages scroll by, with a progress bar beneath them if stderr is a terminal."""

    def __init__(self, client: Client, run: Run) -> None:
        self._client = client
        self._run = run
        self._presenter = Presenter(client)
        self._last_message = 0
        self._bar = ""
        self._last_tenth: float | None = None
        self._explained: object = None

    def update(self) -> None:
        run = self._run.refresh()
        if messages := run.messages(after=self._last_message):
            self._last_message = messages[-1].id
        for shown in self._presenter.messages(run, messages):
            self.note(formatting.message(shown, self._client.settings.timezone))
        if progress := self._presenter.run(run)["progress"]:
            self._draw(progress)

    def explain(self) -> None:
        """Say why it waits, once for each wait."""
        run = self._run
        wait = (run.record.stage, run.attempts, run.record.at_step)
        if wait != self._explained and (reason := self._presenter.waiting(run)):
            self._explained = wait
            if error := self._presenter.run(run)["error"]:
                self.note(f"Attempt {run.attempts} failed: {error}")
            self.note(reason.text)

    def note(self, text: str) -> None:
        self.clear()
        terminal.note(text)

    def clear(self) -> None:
        if self._bar:
            click.echo(f"\r{' ' * len(self._bar)}\r", nl=False, err=True)
            self._bar = ""

    def _draw(self, progress: dict[str, Any]) -> None:
        bar = formatting.progress_bar(progress)
        if not sys.stderr.isatty():
            if (tenth := (progress["percent"] or 0) // 10) != self._last_tenth:
                self._last_tenth = tenth
                terminal.note(bar)
        elif bar != self._bar:
            self.clear()
            click.echo(bar, nl=False, err=True)
            self._bar = bar
