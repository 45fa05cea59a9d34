"""The commands on stored runs: listing, retrying, cancelling, discarding and notifying them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

from flask_jobs.cli import terminal
from flask_jobs.cli.group import Exit, json_option, pass_client, yes_option
from flask_jobs.cli.show import find_run, show
from flask_jobs.client import commands
from flask_jobs.client.client import Client
from flask_jobs.client.commands import Applied, Command
from flask_jobs.client.run import Run
from flask_jobs.client.runs import Runs, typed_selection
from flask_jobs.client.selection import Selection
from flask_jobs.model import limits
from flask_jobs.model.errors import Refused
from flask_jobs.model.runs import State
from flask_jobs.model.values import typed_input, validators
from flask_jobs.monitoring import command_results, formatting, reports
from flask_jobs.monitoring.command_results import PAST, notified, why_refused
from flask_jobs.monitoring.safe_values import plain
from flask_jobs.monitoring.serializers import Presenter
from flask_jobs.schedules.api import Schedules

_FILTERS = {
    "job": "Only runs of this job.",
    "state": f"Only runs in this state: {', '.join(State)}.",
    "queue": "Only runs on this queue.",
    "schedule": "Only runs of this schedule.",
    "category": "Only runs in this category.",
    "name": "Only runs with this name.",
    "key": "Only runs with this key.",
    "since": "Only runs that were enqueued, started or ended since: 2h, 09:00 or 2030-01-31.",
    "parent": "Only the children of the run with this id.",
    "parent-step": "With --parent: only the children of the gather with this number.",
    "search": "Only runs with this text in a label, as a whole value, or at the start of the id.",
    "error": "Only runs with this text in their error.",
    "failure": "Only runs in this group of `flask jobs failures`.",
    "argument": "Only runs with this value as one of their arguments.",
    "meta": "Only runs with this entry in their meta, such as tenant=42. It may be repeated.",
    "waiting-for": "Only runs that wait for this topic.",
}


def filter_options(*, without: str = "") -> Callable[[Callable[..., None]], Callable[..., None]]:
    def add(command: Callable[..., None]) -> Callable[..., None]:
        many: dict[str, Any] = {"multiple": True, "callback": lambda _, __, given: given or None}
        for name, text in reversed(_FILTERS.items()):
            if name != without:
                more = many if name == "meta" else {}
                command = click.option(f"--{name}", help=text, **more)(command)
        return command

    return add


@click.command("runs")
@filter_options()
@click.option("--limit", default="20", show_default=True, help="How many to list.")
@click.option("--before", metavar="ID", help="Start after this run, for the next page.")
@json_option
@pass_client
def list_runs(
    client: Client, limit: str, before: str | None, as_json: bool, **filters: Any
) -> None:
    """List runs, newest first."""
    most = validators.parse_value("limit", limit, validators.whole_number(1, limits.PAGE_SIZE))
    selection = typed_selection(client, filters, before)
    report = reports.runs(selection, most, to_the_end=True)
    if not report["runs"]:
        _refuse_unknown_names(selection)
    if as_json:
        terminal.print_json(report)
    elif report["runs"]:
        terminal.print_table(list(map(_row, report["runs"])), cut=["arguments", "detail"])
        notes = [formatting.matches(report["matches"])] if report["matches"] else []
        notes += [f"For older ones, add --before {report['before']}"] if report["before"] else []
        if notes:
            terminal.note(" ".join(notes))
    else:
        terminal.say("No runs match.")


@click.command()
@filter_options(without="state")
@click.option("--limit", default="20", show_default=True, help="How many groups to list.")
@json_option
@pass_client
def failures(client: Client, limit: str, as_json: bool, **filters: Any) -> None:
    """List the failed runs in groups, by job and error."""
    most = validators.parse_value("limit", limit, validators.whole_number(1, limits.PAGE_SIZE))
    selection = typed_selection(client, filters | {"state": "failed"})
    report = reports.failures(selection, most)
    if not report["groups"]:
        _refuse_unknown_names(selection)
    if as_json:
        terminal.print_json(report)
        return
    for group in report["groups"]:
        latest = group["latest"]
        terminal.say(f"{formatting.plural(group['count'], 'run')} of {latest['job']}")
        terminal.say(f"    {latest['error']}")
        differ = " The others differ in numbers or ids." if group["texts_differ"] else ""
        when = formatting.relative(latest["finished_at"])
        terminal.say(f"    That is the latest: {latest['id']}, {when}.{differ}")
        terminal.say(f"    --failure {group['failure']}")
        terminal.say()
    runs = formatting.plural(report["among"], "failed run")
    terminal.say(f"{runs} in {formatting.plural(report['group_count'], 'group')}.")
    if report["group_count"] > most:
        terminal.note(f"These are the {most:,} largest. Filter, or raise --limit.")
    if report["groups"]:
        terminal.note("Give a group's --failure to `flask jobs runs`, `retry` or `discard`.")


def _refuse_unknown_names(selection: Selection) -> None:
    """History outlives its job and schedule, so a name is a mistake only if it finds nothing."""
    client, filters = selection.client, selection.filters
    if (job := filters.get("job")) and not Runs(client).list(job=job, limit=1):
        client.catalog.job(job)
    if (name := filters.get("schedule")) and not Runs(client).list(schedule=name, limit=1):
        Schedules(client).require(name)


def _row(run: dict[str, Any]) -> dict[str, object]:
    is_running = run["state"] == State.RUNNING
    at = run["finished_at"] or (run["started_at"] if is_running else run["run_at"])
    if is_running or run["is_waiting"]:
        detail = formatting.progress(run["progress"])
    else:
        detail = (run["error"] or "").partition("\n")[0]
    return {
        "id": run["id"],
        "job": run["job"],
        "arguments": run["call"],
        "name": run["name"],
        "backfill of": run["scheduled_for"] if run["backfill"] else None,
        "state": "waiting" if run["is_waiting"] else run["state"],
        "when": formatting.relative(at),
        "took": formatting.span(run["seconds"]),
        "detail": detail,
    }


def _command(command: Command, summary: str, applies_to: str) -> click.Command:
    """`applies_to` says which runs it changes when no state is given."""

    @click.command(command.value, help=f"{summary}\n\nGive their ids or names, or filters.")
    @click.argument("references", metavar="[RUN]...", nargs=-1)
    @filter_options()
    @click.option("--all", "is_all", is_flag=True, help=f"Every {applies_to} run.")
    @yes_option
    @json_option
    @pass_client
    def steer(
        client: Client,
        references: tuple[str, ...],
        is_all: bool,
        yes: bool,
        as_json: bool,
        from_step: str | None = None,
        **filters: Any,
    ) -> None:
        is_by_filter = is_all or any(value is not None for value in filters.values())
        if bool(references) == is_by_filter:
            raise click.UsageError("Give either runs, or filters such as --job, or --all.")
        if from_step is not None:
            if len(references) != 1:
                raise click.UsageError("--from-step goes with one run.")
            applied = _retry_from(client, find_run(client, references[0]), from_step, yes)
        elif references:
            # All are looked up first, so that a typing mistake changes nothing.
            runs = {find_run(client, reference) for reference in references}
            applied = _apply_to_runs(client, command, runs)
        else:
            applied = _apply_to_matching(client, command, filters, None if yes else applies_to)
        report = reports.applied(applied)
        if as_json:
            terminal.print_json(report)
        else:
            # Of runs that were named, each that was refused has had a line of its own.
            told = replace(applied, refused=[]) if references else applied
            terminal.say(command_results.describe(client, command, told, {}))
        if report["left"]:
            raise click.exceptions.Exit(Exit.FAILED)

    if command is Command.RETRY:
        text = "Have a finished run forget this step and all that began later."
        steer.params.append(click.Option(["--from-step"], metavar="NAME", help=text))
    return steer


def _retry_from(client: Client, run: Run, step: str, yes: bool) -> Applied:
    step = validators.parse_value("from-step", step, validators.name)
    repeats = Presenter(client).steps_in_brief(
        run, command_results.repeated_from(client, run, step)
    )
    labels = "\n".join(map(formatting.step_label, repeats))
    terminal.note(f"This repeats {formatting.plural(len(repeats), 'step')}:\n{labels}")
    if not yes:
        terminal.confirm("Go on?")
    return Applied(changed=int(run.as_seen(run.version).retry(from_step=step)))


def _apply_to_runs(client: Client, command: Command, runs: set[Run]) -> Applied:
    """It says why it could not change a run."""
    applied = commands.apply_to_runs(client, command, [run.id for run in runs])
    for run in sorted(runs, key=lambda run: run.id):
        if run.id in applied.refused:
            reason = why_refused(client, command, run.refresh())
            terminal.note(plain(f"Run {run.id} cannot be {PAST[command]}: {reason}."))
    return applied


def _apply_to_matching(
    client: Client, command: Command, filters: dict[str, Any], asks_about: str | None
) -> Applied:
    selection = typed_selection(client, filters)
    if not selection.newest(1):
        _refuse_unknown_names(selection)
        return Applied()
    counted = commands.count(selection, command) if asks_about else None
    if counted and counted.runs:
        given = [f"{name} {text!r}" for name, text in selection.filters.items() if name != "state"]
        state = filters["state"] or ("failed" if filters["failure"] else asks_about)
        which = formatting.plural(counted.runs, f"{state} run")
        scope = f" with {' and '.join(given)}" if given else ""
        terminal.confirm(f"{command.title()} {which}{scope}?")
    return commands.apply(selection, command, counted)


def _value(context: click.Context, argument: click.Parameter, text: str | None) -> Any:
    return None if text is None else validators.parse_value("value", text, typed_input.json_or_text)


_value_argument = click.argument("value", required=False, callback=_value)


@click.command("notify-all")
@click.argument("topic")
@_value_argument
@filter_options(without="waiting-for")
@yes_option
@json_option
@pass_client
def notify_all(
    client: Client, topic: str, value: Any, yes: bool, as_json: bool, **filters: Any
) -> None:
    """Notify the runs that wait for a topic. VALUE is JSON, or else text."""
    selection = typed_selection(client, filters | {"waiting_for": topic})
    counted = commands.count(selection, Command.CANCEL)
    if not counted.runs:
        _refuse_unknown_names(selection)
    elif not yes:
        terminal.confirm(f"Notify {formatting.plural(counted.runs, 'run')} of {topic!r}?")
    applied = commands.notify(selection, topic, value, counted)
    if as_json:
        terminal.print_json(reports.applied(applied))
    else:
        terminal.say(command_results.describe_notified(applied))


@click.command()
@click.argument("reference", metavar="RUN")
@click.argument("topic")
@_value_argument
@click.option("--once", metavar="KEY", help="Do nothing if the run has had this topic and key.")
@json_option
@pass_client
def notify(
    client: Client, reference: str, topic: str, value: Any, once: str | None, as_json: bool
) -> None:
    """Send a run a notification. VALUE is JSON, or else text."""
    run = find_run(client, reference)
    is_in_time = run.notify(topic, value, once=once)
    if run.refresh().finished and not is_in_time:
        raise Refused(f"Run {run.id} cannot be notified: it has finished.")
    _report(client, run, notified(f"run {run.id}", is_in_time=is_in_time), as_json)


@click.command("end-wait")
@click.argument("reference", metavar="RUN")
@json_option
@pass_client
def end_wait(client: Client, reference: str, as_json: bool) -> None:
    """End a run's wait now, as if its time were up."""
    run = find_run(client, reference)
    if not run.end_wait():
        raise Refused(f"Run {run.id} is not waiting for a time or a notification.")
    _report(client, run, f"Ended the wait of run {run.id}.", as_json)


def _report(client: Client, run: Run, news: str, as_json: bool) -> None:
    if as_json:
        terminal.print_json({"run": Presenter(client).run(run)})
    else:
        terminal.say(news)


COMMANDS = [
    *(list_runs, failures, show, notify, notify_all, end_wait),
    _command(Command.RETRY, "Queue runs again.", "failed"),
    _command(Command.CANCEL, "Cancel runs.", "unfinished"),
    _command(Command.DISCARD, "Delete finished runs.", "finished"),
]
