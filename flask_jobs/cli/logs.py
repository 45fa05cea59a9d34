"""Logging for the commands that execute runs."""

import logging

from flask_jobs.cli import terminal

logger = logging.getLogger("flask_jobs")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return terminal.indented(super().format(record), "    ")


def log_to_stderr(level: int) -> None:
    """Leaves alone an app that has set up logging."""
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
        handler.setLevel(level)
        logger.addHandler(handler)
        logger.setLevel(logger.level or level)
