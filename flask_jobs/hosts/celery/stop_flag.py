"""Tells the processes of Celery's pool of a warm shutdown, which Celery itself does not."""

import atexit
import mmap
import os
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

_VARIABLE = "_FLASK_JOBS_STOP_FILE"


class StopFlag:
    """Forks share a byte with the main process. A spawned process looks for a file instead."""

    def __init__(self) -> None:
        self._byte = mmap.mmap(-1, 1)
        self._file = Path(name) if (name := os.environ.get(_VARIABLE)) else None
        self._is_main = False

    def share_with_spawned(self) -> None:
        """Call this in the main process, before the pool starts."""
        self._is_main = True
        with suppress(OSError):
            self._file = Path(tempfile.gettempdir(), f"flask-jobs-stop-{uuid.uuid4().hex}")
            os.environ[_VARIABLE] = str(self._file)
            atexit.register(self._file.unlink, missing_ok=True)

    def set(self) -> None:
        """Safe in a signal handler."""
        self._byte[0] = 1
        if self._file and self._is_main:
            with suppress(OSError):
                self._file.touch()

    def is_set(self) -> bool:
        return bool(self._byte[0] or (self._file and self._file.exists()))
