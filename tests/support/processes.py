"""Child processes that keep their output and never outlive whoever started them."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import wait_until

PROJECT_ROOT = Path(__file__).parents[2]
PYTHON_PATH = [PROJECT_ROOT]

FLASK = (sys.executable, "-m", "tests.support.flask_command")
"""The `flask` command, started in half the time."""

# Leads the process group, and signals all of it once its input closes. That also happens when
# the test run is killed outright, which no `finally` would survive.
GUARD = 'trap "" HUP INT TERM; echo ready; read _; kill -s "$0" 0'


def free_port():
    """Return a loopback port that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        # A connection closed from this side leaves the port in TIME_WAIT. The system then gives
        # it to no parallel test, while a server (with SO_REUSEADDR) can still bind it.
        with socket.create_connection(("127.0.0.1", port)):
            listener.accept()[0].close()
    return port


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def child_environment(overrides=None):
    """Return this process's environment without the settings of the test run or the developer."""
    private = ("FLASK_", "JOBS_", "PYTEST_", "WERKZEUG_")
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(private)}
    path = os.pathsep.join(map(str, PYTHON_PATH))
    ours = {"PYTHONPATH": path, "PYTHONUNBUFFERED": 1, **(overrides or {})}
    return inherited | {key: str(value) for key, value in ours.items()}


class Process:
    """A command in its own process group, with stdout and stderr appended to the file `log`.

    `env` adds to the environment. Other options go to `subprocess.Popen`.
    """

    def __init__(self, command, *, log, env=None, last_signal="KILL", **options):
        self.command = [str(part) for part in command]
        self.log = Path(log)
        self._guard = subprocess.Popen(
            ["sh", "-c", GUARD, last_signal],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self.log.parent,
            process_group=0,
        )
        self._guard.stdout.readline()
        options.setdefault("stdin", subprocess.DEVNULL)
        try:
            with self.log.open("ab") as output:
                self.popen = subprocess.Popen(
                    self.command,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    env=child_environment(env),
                    process_group=self._guard.pid,
                    **options,
                )
        except OSError:
            self._guard.communicate()
            raise
        self.pid = self.popen.pid

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.kill()

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def running(self):
        return self.popen.poll() is None

    def send_signal(self, number):
        """Signal the first process only, as a supervisor does."""
        self.popen.send_signal(number)

    def signal_group(self, number):
        """Signal every process of the group, as Ctrl-C in a terminal does."""
        os.killpg(self._guard.pid, number)

    def wait(self, timeout=30):
        """Return the exit code."""
        return self.popen.wait(timeout)

    def terminate(self, timeout=30):
        """Send SIGTERM and return the exit code."""
        self.send_signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        """End the whole group at once. It is safe to call this again."""
        if self._guard.returncode is None:
            # Closing the pipe alone would do nothing while a fork of this process holds it too.
            self._guard.communicate(b"\n")
        self.wait()

    def wait_until(self, condition, timeout=30, what=""):
        """Like `wait_until`, but fail at once if the process ends first."""

        def check():
            running = self.running
            value = condition()
            assert value or running, f"{self.command} ended before {what}:\n{self.output}"
            return value

        return wait_until(check, timeout, what)

    def wait_for_output(self, text, timeout=30):
        self.wait_until(lambda: text in self.output, timeout, f"the output {text!r}")
