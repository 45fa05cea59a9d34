"""The executor for `isolated=True`: a child process, which can be killed. It runs `child.py`."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from flask_jobs import clock, instrumentation
from flask_jobs.execution import tracing
from flask_jobs.execution.claim import Claim
from flask_jobs.execution.failures import log_outcome, outcome_of_error
from flask_jobs.execution.isolation import origin
from flask_jobs.lifecycle.transitions import NOT_RUN_AGAIN
from flask_jobs.model.errors import DatabaseError, Fail
from flask_jobs.model.runs import Ending, Outcome
from flask_jobs.store import runs

_BOOT = (
    "import json, sys; request = json.loads(sys.stdin.buffer.readline()); "
    "sys.path[:] = request['path']; "
    "from flask_jobs.execution.isolation.child import main; main(request)"
)


class ChildDied(Exception):
    """The child process ended without saying how the job went."""


def execute(claim: Claim) -> Outcome:
    """Run the job to its end in a new process. Whatever it does, this returns an outcome."""
    with tracing.attempt(claim) as span:
        return tracing.end(span, _outcome(claim))


def _outcome(claim: Claim) -> Outcome:
    claim.started_at = clock.monotonic()
    try:
        claim.raise_if_stopped()
        answer, status = _run_child(claim, _request(claim))
        _read_back_reports(claim)
        if not answer.endswith(b"\n"):
            claim.raise_if_stopped()
            how = f"was killed by signal {-status}" if status < 0 else f"exited with code {status}"
            if claim.run.at_most_once:
                raise Fail(f"The job's process {how}. {NOT_RUN_AGAIN}")
            raise ChildDied(f"The job's process {how}.")
        fields = json.loads(answer)
        is_logged = fields.pop("is_logged")
        outcome = claim.conclude(Ending(fields.pop("ending")), **fields)
        if not is_logged:
            log_outcome(claim.client, outcome)
        return outcome
    except BaseException as error:  # noqa: BLE001  It becomes the attempt's outcome.
        return outcome_of_error(claim, error)


def _request(claim: Claim) -> str:
    client, module = claim.client, claim.job.target.__module__
    if (address := origin.find_address(client.app, client.settings.app, module)) is None:
        raise Fail(
            f"isolated=True must load the app in a new process, and cannot find it. {origin.HINT}"
        )
    request = {
        "path": [str(entry) for entry in sys.path],
        "argv": sys.argv,
        "address": address._asdict(),
        "module": module,
        "database": client.database.label,
        "run": claim.run._asdict(),
        "claimed_at": claim.claimed_at,
        "may_wait": claim.may_wait,
        "span": tracing.headers(client),
    }
    return json.dumps(request)


def _run_child(claim: Claim, request: str) -> tuple[bytes, int]:
    """The line that the child answers with, and its exit status."""
    # Started afresh: a fork of a threaded server could inherit locks that nobody will release.
    # Its stdin stays open, so that it can tell when this process is gone.
    child = subprocess.Popen(
        [_python(), "-P", "-c", _BOOT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    assert child.stdin is not None
    assert child.stdout is not None
    answer = b""
    with suppress(BrokenPipeError), child:
        claim.on_stop = lambda: kill_group(child.pid)
        try:
            claim.raise_if_stopped()
            child.stdin.write(f"{request}\n".encode())
            child.stdin.flush()
            # Before its answer, a JSON object, the child may send news of the job, as lists.
            while (answer := child.stdout.readline()).startswith(b"[") and answer.endswith(b"\n"):
                _note_news(claim, *json.loads(answer))
            with suppress(subprocess.TimeoutExpired):
                child.wait(timeout=2)
        finally:
            claim.on_stop, claim.awaited = None, []
            if not answer or child.poll() is None:
                kill_group(child.pid)
    return answer, child.wait()


def _note_news(claim: Claim, awaited: list[str], seconds_left: list[float]) -> None:
    claim.moved_at = clock.monotonic()
    claim.step_deadlines = [claim.moved_at + seconds for seconds in seconds_left]
    if awaited != claim.awaited:
        claim.awaited = awaited
        claim.on_change()


@instrumentation.suppressed()
def _read_back_reports(claim: Claim) -> None:
    """The child has stored its own reports, which the outcome must not undo."""
    with suppress(DatabaseError):
        stored = claim.client.database.read(runs.get, claim.run.id) or claim.run
        claim.checkpoint, claim.forgiven = stored.checkpoint, stored.forgiven
        claim.run = claim.run._replace(
            progress=stored.progress,
            message_count=stored.message_count,
            checkpoint=stored.checkpoint,
        )


def kill_group(pid: int) -> None:
    """Kill a child and, where there are process groups, whatever it has started."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def _python() -> str:
    """uWSGI and pythonservice.exe name themselves as the executable, and mod_wsgi may name none."""
    if re.fullmatch(r"(python|pypy)[\d.]*[tdw]?(\.exe)?", Path(sys.executable).name.lower()):
        return sys.executable
    places = ("Scripts/python.exe", "python.exe", "bin/python3")
    found = (Path(sys.prefix, place) for place in places if Path(sys.prefix, place).exists())
    return str(next(found, sys.executable))
