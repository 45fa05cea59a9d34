"""The commands about where runs execute: `worker`, `tick` and `mode`."""

import logging
from contextlib import suppress

import click

from flask_jobs import signals
from flask_jobs.cli import terminal
from flask_jobs.cli.group import json_option, pass_client
from flask_jobs.cli.terminal import log_to_stderr
from flask_jobs.client.client import Client
from flask_jobs.hosts import standalone
from flask_jobs.log import logger
from flask_jobs.model import limits
from flask_jobs.model.errors import DatabaseError
from flask_jobs.model.settings import MODE_CHOICES
from flask_jobs.model.values import validators
from flask_jobs.monitoring import reports, stats
from flask_jobs.monitoring.safe_values import plain


def _queues(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> tuple[str, ...] | None:
    names = [name for text in given for name in text.split(",")]
    return validators.parse_value("queue", names, validators.names) or None


queue_option = click.option(
    "--queue",
    "queues",
    multiple=True,
    callback=_queues,
    help="Work only this queue. May be repeated. Default: JOBS_QUEUES.",
)


@click.command()
@queue_option
@click.option("--threads", type=click.IntRange(1, limits.THREADS), help="Default: JOBS_THREADS.")
@pass_client
def worker(client: Client, queues: tuple[str, ...] | None, threads: int | None) -> None:
    """Execute runs until SIGTERM or Ctrl-C."""
    log_to_stderr(logging.INFO)
    _warn_of_unused(client, queues)

    def say_started(app: object) -> None:
        logger.info(
            "Working %s with %d threads, on %s.",
            ", ".join(queues or client.settings.queues or ["all queues"]),
            threads or client.settings.threads,
            plain(client.database.label),
        )

    # From this signal on, SIGTERM drains the worker.
    with signals.scheduler_started.connected_to(say_started, client.app):
        standalone.run_and_block(client, queues=queues, threads=threads)


@click.command()
@queue_option
@pass_client
def tick(client: Client, queues: tuple[str, ...] | None) -> None:
    """Do what is due, then exit."""
    log_to_stderr(logging.WARNING)  # Cron mails whatever a command prints.
    _warn_of_unused(client, queues)
    standalone.tick(client, queues=queues, owns_process=True)


def _warn_of_unused(client: Client, queues: tuple[str, ...] | None) -> None:
    with suppress(DatabaseError):  # The worker reports that, and waits for the database.
        for warning in stats.queue_warnings(client, queues or client.settings.queues or ()):
            logger.warning("%s", warning)


@click.command()
@click.argument(
    "choice", type=click.Choice(list(MODE_CHOICES), case_sensitive=False), required=False
)
@json_option
@pass_client
def mode(client: Client, choice: str | None, as_json: bool) -> None:
    """Show or switch the mode of all web processes.

    "config" goes back to JOBS_MODE. A process whose JOBS_MODE is "off" stays off.
    """
    if choice:
        client.switch_mode(MODE_CHOICES[choice])
    switched, configured = client.switched_mode(), client.settings.mode
    if as_json:
        terminal.print_json(reports.modes(client))
    elif switched:
        terminal.say(f"{switched} (switched at run time; JOBS_MODE is {configured})")
    else:
        terminal.say(configured)


COMMANDS = [worker, tick, mode]
