"""The child process of an isolated attempt: it loads the app, runs one job, and answers."""

import importlib
import json
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

from flask_jobs import clock, instrumentation
from flask_jobs.client.after_commit import send_run_signals
from flask_jobs.client.client import Client
from flask_jobs.execution import stop_signals, thread
from flask_jobs.execution.claim import Claim
from flask_jobs.execution.isolation.origin import HINT, Address
from flask_jobs.execution.isolation.process import kill_group
from flask_jobs.execution.log_capture import capture_logs
from flask_jobs.execution.reports import REPORT_EVERY
from flask_jobs.model.errors import DatabaseError
from flask_jobs.model.runs import Ending, Outcome, RunRecord
from flask_jobs.model.values.text import describe_error
from flask_jobs.store import claims

_ANSWER = (
    "ending",
    "result",
    "error",
    "traceback",
    "retry_in",
    "at_step",
    "depth",
    "is_forgiven",
    "starts_over",
)

is_child = False


def main(request: dict[str, Any]) -> None:
    global is_child
    is_child = True
    # The pipes are moved aside, so that the job's own reading and printing cannot touch them.
    requests, answers = os.dup(0), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if hasattr(os, "register_at_fork"):
        # The worker learns of this process's death when the pipe closes, so no fork may hold it.
        os.register_at_fork(after_in_child=answers.close)
    _die_with_parent(requests)
    sys.argv[:] = request["argv"]
    # A service manager signals every process. How long the job may go on is the worker's decision.
    stop_signals.take_over(lambda: None)

    def send(value: object) -> None:
        with send_lock:
            print(json.dumps(value), file=answers, flush=True)

    send_lock = threading.Lock()
    run = RunRecord(**request["run"])
    try:
        client = _load(
            Address(**request["address"]), request["module"], request["database"], run.job
        )
    except (Exception, SystemExit) as error:  # noqa: BLE001  It becomes the run's error.
        summary, traceback = describe_error(error)
        reason = f"isolated=True could not load the app in a new process ({summary}). {HINT}"
        outcome = Outcome(run, Ending.FAILED, error=reason, traceback=traceback)
        is_logged = False
    else:
        claim = Claim(client, run)
        claim.claimed_at = request["claimed_at"]  # All processes share that clock.
        claim.outer_span = request["span"]
        claim.may_wait, claim.on_change = request["may_wait"], lambda: send(_news_of(claim))
        outcome, is_logged = _execute(claim), True
    with suppress(OSError, ValueError):  # A closed stdout must not cost the job its outcome.
        sys.stdout.flush()
    send({field: getattr(outcome, field) for field in _ANSWER} | {"is_logged": is_logged})


def _news_of(claim: Claim) -> list[Any]:
    """The runs that the job waits for, and the seconds that its timed steps have left."""
    return [claim.awaited, [at - clock.monotonic() for at in claim.step_deadlines.copy()]]


def _load(address: Address, module: str, database: str, job: str) -> Client:
    client: Client = address.load().extensions["jobs"]
    if client.database.label != database:
        raise RuntimeError(f"the app that it found uses {client.database.label}, not {database}")
    if job not in client.catalog.jobs:  # The worker imported it after it had made the app.
        importlib.import_module(module)
    client.catalog.job(job)
    return client


def _execute(claim: Claim) -> Outcome:
    capture_logs()
    ended = threading.Event()

    def keep_reporting() -> None:
        last_moved_at = claim.moved_at
        while not ended.wait(REPORT_EVERY):
            _store_report(claim)
            if claim.moved_at != last_moved_at:
                last_moved_at = claim.moved_at
                claim.on_change()  # Any line from here tells the worker that the job is live.
        _store_report(claim)

    reporter = threading.Thread(target=keep_reporting, daemon=True)
    reporter.start()
    outcome = thread.execute(claim)
    ended.set()
    reporter.join()
    return outcome


@instrumentation.suppressed()
def _store_report(claim: Claim) -> None:
    if report := claim.pending_report():
        with suppress(DatabaseError):  # It stays pending, and the worker logs the outage.
            claim.client.database.write(claims.save_reports, [report])
            send_run_signals(claim.client, claim.confirm_report(report))


def _die_with_parent(requests: int) -> None:
    """Kill this process group once the worker's end of the pipe has closed."""
    if sys.platform == "linux":
        import fcntl

        # The kernel can do it even while the job is in C code that lets no other thread run.
        fcntl.fcntl(requests, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(requests, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(requests, fcntl.F_SETFL, fcntl.fcntl(requests, fcntl.F_GETFL) | os.O_ASYNC)

    def watch() -> None:
        os.read(requests, 1)
        kill_group(os.getpid())

    threading.Thread(target=watch, daemon=True).start()
