"""The tasks that an async job starts. They end with it, as they would under `asyncio.run`."""

import asyncio
import sysconfig
from collections.abc import Coroutine
from typing import Any

from flask_jobs import shared_loop
from flask_jobs.execution import journal
from flask_jobs.execution.claim import Claim

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


async def to_the_end(job: Coroutine[Any, Any, Any], claim: Claim) -> Any:
    tasks: set[asyncio.Task[Any]] = set()
    shared_loop.started_tasks.set(tasks)
    try:
        return await job
    finally:
        while journal.is_executing_steps(claim) and not claim.stopped_as:
            await asyncio.sleep(0.01)  # A step beside the one that failed or waits is stored first.
        packages = {task: _package_of(task) for task in tasks}
        apps_own = [
            t for t, package in packages.items() if package in (None, _package_of_job(claim))
        ]
        for task in apps_own:
            task.cancel()
        if ending := apps_own + [t for t, package in packages.items() if package == "flask_jobs"]:
            await asyncio.wait(ending)


def _package_of(task: asyncio.Task[Any]) -> str | None:
    """The library whose task it is, None for the app's own, or "" if that cannot be told.

    A library's task is not cancelled, since a client that jobs share may depend on it.
    """
    frame = getattr(task.get_coro(), "cr_frame", None)
    if frame is None:
        return ""
    package: str = frame.f_globals.get("__name__", "").partition(".")[0]
    is_library = package == "flask_jobs" or frame.f_code.co_filename.startswith(_LIBRARIES)
    return package if is_library else None


def _package_of_job(claim: Claim) -> str:
    """The app itself may be installed among the libraries."""
    return (claim.job.target.__module__ or "").partition(".")[0]
