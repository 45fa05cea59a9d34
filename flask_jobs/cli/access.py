"""The commands that give a person or a program a way into the admin blueprint."""

from collections.abc import Iterator
from contextlib import contextmanager

import click
from flask import current_app
from flask.cli import with_appcontext

from flask_jobs.client import tokens
from flask_jobs.client.tokens import Door
from flask_jobs.model.errors import JobsError

_base_url = click.option(
    "--base-url",
    metavar="URL",
    help="Where the app is served. [default: JOBS_BASE_URL, SERVER_NAME or http://127.0.0.1:5000]",
)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except JobsError as error:
        raise click.ClickException(str(error)) from error


@click.command("admin-link")
@_base_url
@with_appcontext
def admin_link(base_url: str | None) -> None:
    """Print a link into the admin pages, good for one use within five minutes."""
    from flask_jobs.admin import links

    with _explained():
        click.echo(links.admin_link(current_app.extensions["jobs"].app, base_url))


@click.command("token")
@click.argument("door", type=click.Choice([door.value for door in Door], case_sensitive=False))
@click.option("--revoke", is_flag=True, help="End the token. The next one will differ.")
@_base_url
@with_appcontext
def token(door: str, revoke: bool, base_url: str | None) -> None:
    """Print the token for the tick URL, or the one for health and metrics."""
    from flask_jobs.admin import links

    client = current_app.extensions["jobs"]
    with _explained():
        if revoke:
            tokens.revoke(client, Door(door))
            click.echo(f"The {door} token is revoked.")
            return
        urls = links.behind(client.app, Door(door), base_url)
        issued = tokens.issue(client, Door(door))
    click.echo(issued)
    click.echo("Send it as `Authorization: Bearer TOKEN`, or in the URL:", err=True)
    for url in urls:
        click.echo(f"  {url}?token={issued}", err=True)


COMMANDS: list[click.Command] = [admin_link, token]
