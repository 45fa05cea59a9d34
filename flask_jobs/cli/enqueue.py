"""The commands that make runs: `run`, `enqueue` and `send`."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, cast

import click

from flask_jobs.cli import terminal
from flask_jobs.cli.arguments import from_json_option, read_call, read_value
from flask_jobs.cli.follow import follow, timeout_option
from flask_jobs.cli.group import json_option, pass_client
from flask_jobs.client import enqueuing
from flask_jobs.client.client import Client
from flask_jobs.client.run import Run
from flask_jobs.client.run_options import RUN_OPTIONS, RunKeywords, RunOptions
from flask_jobs.model.errors import InvalidValue, NotFound, did_you_mean
from flask_jobs.model.jobs import consumer_alias
from flask_jobs.model.values import typed_input, validators
from flask_jobs.monitoring import command_results, formatting
from flask_jobs.monitoring.missing_jobs import refuse_if_gone
from flask_jobs.monitoring.safe_values import plain
from flask_jobs.monitoring.serializers import Presenter
from flask_jobs.schedules.api import Schedules
from flask_jobs.timing import stored_zone

_OFFERED = {name: option for name, option in RUN_OPTIONS.items() if option.help}

words_argument = click.argument("words", metavar="[VALUE | NAME=VALUE]...", nargs=-1)


def run_options(*, without: str = "") -> Callable[[Callable[..., None]], Callable[..., None]]:
    def add(command: Callable[..., None]) -> Callable[..., None]:
        for name, option in reversed(_OFFERED.items()):
            if name != without:
                command = click.option(
                    f"--{name.replace('_', '-')}",
                    help=option.help,
                    is_flag=option.is_flag,
                    multiple=name == "host",
                )(command)
        return command

    return add


@click.command()
@click.argument("name")
@words_argument
@click.option("--no-wait", is_flag=True, help="Only queue the run, and print its id.")
@timeout_option
@from_json_option
@json_option
@pass_client
def run(
    client: Client,
    name: str,
    words: tuple[str, ...],
    no_wait: bool,
    timeout: float,
    from_json: bool,
    as_json: bool,
) -> None:
    """Run a schedule or a job now, and follow it.

    If no live worker can take the run, this process executes it and any run that it waits for.
    """
    schedules, name = Schedules(client), name.strip()
    schedule = schedules.get(name)
    is_job = name in client.catalog.jobs
    if is_job and (words or not schedule or schedule.retired):
        made = _enqueue(client, name, words, from_json, {})
    elif schedule is None:
        known = [*client.catalog.jobs, *(other.name for other in schedules.list(limit=1000))]
        raise NotFound(f"There is no schedule or job called {name!r}.{did_you_mean(name, known)}")
    elif words:
        raise InvalidValue(name, f"a schedule has its own arguments. Run its job, {schedule.job}.")
    else:
        refuse_if_gone(client, schedule, {})
        made = schedules.run_now(name)
        if made.scheduled_for:
            terminal.note(command_results.ran_now(made))
    if no_wait and not made.finished:
        _report(client, made, as_json)
    else:
        follow(client, made, timeout=timeout, as_json=as_json, may_execute=True)


@click.command()
@click.argument("job")
@words_argument
@run_options()
@from_json_option
@json_option
@pass_client
def enqueue(
    client: Client, job: str, words: tuple[str, ...], from_json: bool, as_json: bool, **options: Any
) -> None:
    """Queue a run of a job, and print its id."""
    _report(client, _enqueue(client, job.strip(), words, from_json, options), as_json)


@click.command()
@click.argument("queue")
@click.argument("message")
@run_options(without="queue")
@from_json_option
@json_option
@pass_client
def send(
    client: Client, queue: str, message: str, from_json: bool, as_json: bool, **options: Any
) -> None:
    """Put a message on a queue, for its consumer."""
    jobs = client.catalog.jobs
    consumer = jobs.get(consumer_alias(queue.strip()))
    value = read_value(consumer, 0, message, from_json=from_json)
    keywords = _keywords(client, options)
    made = enqueuing.send_message(client, queue, value, keywords, is_from_app=False)
    _report(client, made, as_json)
    if consumer is None:
        hint = did_you_mean(queue, [q for job in jobs.values() for q in job.consumes])
        terminal.note(f"This app has no consumer for {queue!r}, so it waits for another app.{hint}")


def _enqueue(
    client: Client, name: str, words: tuple[str, ...], from_json: bool, options: dict[str, Any]
) -> Run:
    job = client.catalog.job(name)
    given = RunOptions().updated(_keywords(client, options))
    call = enqueuing.check_call(job, *read_call(job, words, from_json=from_json))
    return enqueuing.enqueue(client, job, given, [call], is_from_app=False)[0]


def _keywords(client: Client, options: dict[str, Any]) -> RunKeywords:
    options = options | {"host": ",".join(options.get("host", ())) or None}
    zone = client.settings.timezone
    for name, text in options.items():
        if text is None or not _OFFERED[name].takes_moment:
            continue
        if name == "at":
            options[name] = _future_time(name, text, zone, "To start now, leave --at out.")
        elif typed_input.is_moment(text):  # Otherwise it is a duration.
            options[name] = _future_time(name, text, zone, "The run could never start.")
    return cast(RunKeywords, options)


def _future_time(option: str, text: str, zone: str, advice: str) -> datetime:
    now = datetime.now(stored_zone(zone))
    moment: datetime = validators.parse_value(
        option, text, lambda _: typed_input.read_moment(text, now)
    )
    if typed_input.has_passed(moment, now):
        when = formatting.exact(moment.isoformat(), zone)
        raise InvalidValue(option, f"{when} has passed. {advice}")
    return moment


def _report(client: Client, made: Run, as_json: bool) -> None:
    if as_json:
        terminal.print_json({"run": Presenter(client).run(made), "duplicate": made.duplicate})
        return
    terminal.say(made.id)
    what = command_results.enqueued(made) if made.duplicate else f"Queued {made.job}."
    reason = Presenter(client).waiting(made)
    terminal.note(plain(f"{what} {reason.text if reason else ''}"))


COMMANDS = [run, enqueue, send]
