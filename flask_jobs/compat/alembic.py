"""Keeps Alembic, and so `flask db migrate`, from dropping or creating our tables."""

import functools
import logging
import sys
from typing import Any

import click
from flask import Flask, appcontext_pushed

_PREFIX = "flask_jobs"


def hide_tables_once_loaded(app: Flask) -> None:
    """Alembic is slow to import, so this waits for the app to import it."""
    hide_tables_if_loaded(app)
    if click.get_current_context(silent=True):  # `flask db` pushes a context before it compares.
        appcontext_pushed.connect(hide_tables_if_loaded, app)


def hide_tables_if_loaded(app: Flask | None = None) -> None:
    if "alembic.autogenerate" in sys.modules:
        _register()


@functools.cache
def _register() -> None:
    from alembic import util
    from alembic.autogenerate.compare import comparators

    if priority := getattr(util, "DispatchPriority", None):
        comparators.dispatch_for("autogenerate", priority=priority.FIRST)(_skip_our_tables)
        comparators.dispatch_for("autogenerate", priority=priority.LAST)(_drop_our_operations)
    else:  # Before Alembic 1.18.
        comparators.dispatch_for("schema")(_drop_our_operations)
        logging.getLogger("alembic.autogenerate.compare").addFilter(
            lambda record: "flask_jobs" not in record.getMessage()
        )


def _skip_our_tables(context: Any, operations: Any) -> None:
    """Only so that Alembic does not log "Detected removed table". Its list may be renamed."""
    getattr(context, "_name_filters", []).append(
        lambda name, kind, parents: kind not in ("schema", "table") or not _is_ours(name)
    )


def _drop_our_operations(context: Any, operations: Any, *schemas: Any) -> None:
    operations.ops[:] = [
        operation
        for operation in operations.ops
        if not any(_is_ours(getattr(operation, part, None)) for part in ("schema", "table_name"))
    ]


def _is_ours(name: str | None) -> bool:
    return f"{name}_".startswith(f"{_PREFIX}_")
