"""uWSGI: the hooks of the `uwsgi` module that it builds into its interpreter."""

import functools
import importlib
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from flask_jobs.hosts.servers import polling
from flask_jobs.hosts.servers.lifetime import lifetime
from flask_jobs.hosts.servers.server import Server, shared_start_id
from flask_jobs.log import logger

DEFAULT_MERCY = 60


def _api() -> Any:
    return sys.modules.get("uwsgi")


def is_present() -> bool:
    return hasattr(_api(), "worker_id")


def watch() -> None:
    if not _api().has_threads:
        logger.error(
            "No jobs will run in this server: uWSGI has Python threads turned off. "
            "Set `enable-threads = true` in its configuration, or pass --enable-threads."
        )
    elif _api().worker_id() == 0:
        _start_after_fork()
    elif not _is_ready():
        # With lazy-apps the app loads in the worker, and the post-fork hook never fires.
        with _signals_blocked():
            polling.start_when_found(find_server)


def find_server() -> Server | None:
    """Describe this worker and arrange its stop, if it has loaded an app and can run threads."""
    if not (_api().has_threads and _is_ready()):
        return None
    _stop_at_exit()
    mercy = _mercy()
    return Server(
        name="uwsgi",
        start_id=_start_id(),
        time_to_stop=lambda: lifetime.time_left(mercy),
        is_stopping=lifetime.is_stopping,
        starting_thread=_signals_blocked,
    )


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """Keep the master's signals from the threads started here, and from those that they start.

    uWSGI exits from inside its handler, on whichever thread the signal lands, and on one of ours
    the drain would wait for itself. SIGTERM stays open, or no child of a job could be terminated.
    """
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def _is_ready() -> bool:
    number = _api().worker_id()  # 0 in the master, a mule or a spooler.
    return number > 0 and bool(_api().workers()[number - 1]["apps"])


@functools.cache
def _start_after_fork() -> None:
    api = _api()
    # Importing uwsgidecorators replaces these hooks. So import it before the app can, which would
    # lose ours, unless the app has set one by hand, which would lose that.
    hooks = ("post_fork_hook", "spooler", "mule_msg_hook")
    if api.masterpid() and not any(hasattr(api, hook) for hook in hooks):
        with suppress(ImportError):
            importlib.import_module("uwsgidecorators")
    earlier_hook = getattr(api, "post_fork_hook", lambda: None)

    def after_fork() -> None:
        earlier_hook()
        if server := find_server():
            lifetime.start_all(server)

    api.post_fork_hook = after_fork


@functools.cache
def _stop_at_exit() -> None:
    earlier_hook = getattr(_api(), "atexit", lambda: None)

    def at_exit() -> None:
        # A signal to the whole group is followed by the master's, which would exit at once.
        with suppress(ValueError):  # Not the main thread.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: None)
        lifetime.stop_all()
        earlier_hook()

    _api().atexit = at_exit


def _mercy() -> float:
    value = _api().opt.get("worker-reload-mercy", DEFAULT_MERCY)
    try:
        return int(value[-1] if isinstance(value, list) else value)
    except ValueError:
        return 0  # uWSGI reads it with atoi(), which accepts anything, so assume the worst.


def _start_id() -> str:
    first_pid = _api().masterpid() or _api().workers()[0]["pid"]
    # `started_on` is in whole seconds, too coarse for containers, where pids repeat.
    # Field 22 of /proc/PID/stat, the 20th after the command's name, is the start in clock ticks.
    start_tick = None
    with suppress(OSError):
        start_tick = Path(f"/proc/{first_pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
    return shared_start_id(first_pid, _api().started_on, start_tick)
