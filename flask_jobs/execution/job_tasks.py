"""The tasks that an async job has left unfinished when it ends.

A task that runs the app's own code is cancelled, as it would be by `asyncio.run`. One that runs a
library's code goes on: a pool that jobs share starts its tasks in whichever run uses it first, and
without them it would serve no later run.
"""

import asyncio
import functools
import sys
import sysconfig
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from flask_jobs import shared_loop
from flask_jobs.execution import journal
from flask_jobs.execution.claim import Claim


async def to_the_end(job: Coroutine[Any, Any, Any], claim: Claim) -> Any:
    tasks: set[asyncio.Task[Any]] = set()
    shared_loop.started_tasks.set(tasks)
    try:
        return await job
    finally:
        steps = journal.find(claim)
        while steps and (steps.executing or not steps.sequencer.is_empty) and not claim.stopped_as:
            await asyncio.sleep(0.01)  # A step beside the one that failed or waits is stored first.
        # Cancelling a task that has just failed would keep asyncio from reporting its error.
        if ending := [task for task in tasks if not task.done() and _end(task, claim)]:
            await asyncio.wait(ending)


def _end(task: asyncio.Task[Any], claim: Claim) -> bool:
    """Cancel the task if it is the app's. Returns whether the run is to wait for it."""
    code = getattr(task.get_coro(), "cr_code", None)
    if code is None:  # Compiled code, or an awaitable that is not a function.
        return False
    file = Path(code.co_filename)
    if _is_in_package_of(__name__, file):  # A step, a wait or a receiver, which ends by itself.
        return True
    # The app may itself be installed, among the libraries.
    if _is_in_package_of(claim.job.target.__module__ or "", file) or not _is_installed(file):
        task.cancel()
        return True
    return False


def _is_in_package_of(module: str, file: Path) -> bool:
    top = sys.modules.get(module.partition(".")[0])
    places = getattr(top, "__path__", None) or [getattr(top, "__file__", None)]
    return any(place and file.is_relative_to(place) for place in places)


@functools.cache
def _is_installed(file: Path) -> bool:
    """Whether it is part of Python, or in a folder that packages have been installed into."""
    folders = (Path(entry) for entry in sys.path if file.is_relative_to(entry))
    return file.is_relative_to(sysconfig.get_path("stdlib")) or any(
        any(folder.glob("*.dist-info")) for folder in folders
    )
