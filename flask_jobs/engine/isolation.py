"""An attempt that runs in a child process, which can be killed. The child's side is `child`."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from flask_jobs.engine.attempt import Attempt
from flask_jobs.engine.origin import HINT
from flask_jobs.model.errors import DatabaseError, Fail
from flask_jobs.model.runs import Ending, Outcome
from flask_jobs.store import runs


class ChildDied(Exception):
    """The child process ended without saying how the job went."""


class IsolatedAttempt(Attempt):
    @property
    def _module(self) -> str:
        """The module that declares the job."""
        return self.job.definition.target.__module__

    def _perform(self) -> Outcome:
        client = self.client
        address = client.origin.address(client.app, client.settings.app, self._module)
        if address is None:
            raise Fail(
                f"isolated=True must load the app in a new process, and cannot find it. {HINT}"
            )
        order = {
            "path": [str(entry) for entry in sys.path],
            "argv": sys.argv,
            "address": address,
            "module": self._module,
            "database": client.database.label,
            "run": self.run,
        }
        answer, status = self._converse(json.dumps(order))
        with suppress(DatabaseError):  # The child stored its own reports.
            stored = client.database.read(runs.get, self.run.id) or self.run
            self.checkpoint = stored.checkpoint
            self.run = self.run._replace(
                progress=stored.progress,
                message_count=stored.message_count,
                checkpoint=stored.checkpoint,
            )
        if not answer.endswith(b"\n"):
            self.check()
            how = f"was killed by signal {-status}" if status < 0 else f"exited with code {status}"
            raise ChildDied(f"The job's process {how}.")
        ending, result, error, traceback, retry_in = json.loads(answer)
        return self.conclude(
            Ending(ending), result=result, error=error, traceback=traceback, retry_in=retry_in
        )

    def _converse(self, order: str) -> tuple[bytes, int]:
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
            self.on_stop = lambda: kill_group(child.pid)
            try:
                self.check()
                child.stdin.write(f"{order}\n".encode())
                child.stdin.flush()
                answer = child.stdout.readline()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(timeout=2)
            finally:
                self.on_stop = None
                if not answer or child.poll() is None:
                    kill_group(child.pid)
        return answer, child.wait()


_BOOT = (
    "import json, sys; order = json.loads(sys.stdin.buffer.readline()); "
    "sys.path[:] = order['path']; from flask_jobs.engine.child import main; main(order)"
)


def kill_group(pid: int) -> None:
    """Kill a child and, where there are process groups, whatever it has started."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def _python() -> str:
    if Path(sys.executable).name.lower().startswith(("python", "pypy")):
        return sys.executable
    return str(Path(sys.prefix, "bin", "python3"))  # uWSGI names itself as the executable.
