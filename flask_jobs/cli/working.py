"""The commands that execute runs."""

import logging

import click
from flask import current_app
from flask.cli import with_appcontext

from flask_jobs.hosts import standalone

queue_option = click.option(
    "--queue", "queues", multiple=True, help="Work only this queue. May be repeated."
)


@click.command()
@queue_option
@click.option("--threads", type=click.IntRange(1, 1000), help="Default: JOBS_THREADS.")
@with_appcontext
def worker(queues: tuple[str, ...], threads: int | None) -> None:
    """Execute runs until SIGTERM or Ctrl-C."""
    _log_to_stderr()
    standalone.run_and_block(current_app.extensions["jobs"], queues=queues or None, threads=threads)


@click.command()
@queue_option
@with_appcontext
def tick(queues: tuple[str, ...]) -> None:
    """Do what is due, then exit."""
    standalone.tick(current_app.extensions["jobs"], queues=queues or None, owns_process=True)


def _log_to_stderr() -> None:
    if not logging.getLogger("flask_jobs").hasHandlers():
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")


COMMANDS = [worker, tick]
