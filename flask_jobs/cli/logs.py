"""Logging for the commands that execute runs."""

import logging

from flask_jobs.cli import terminal

logger = logging.getLogger("flask_jobs")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        return terminal.indented(f"{self.formatTime(record)} {record.levelname} {text}", "    ")


def log_to_stderr(level: int) -> None:
    """Leaves alone an app that has set up logging."""
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter())
        handler.setLevel(level)
        logger.addHandler(handler)
        logger.setLevel(logger.level or level)
