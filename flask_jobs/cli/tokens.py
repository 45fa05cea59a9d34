"""The commands that give a person or a program a way into the admin blueprint."""

import click

from flask_jobs.admin import links, tokens
from flask_jobs.admin.tokens import Scope
from flask_jobs.cli.group import pass_client
from flask_jobs.cli.terminal import note
from flask_jobs.client.client import Client

_base_url = click.option(
    "--base-url",
    metavar="URL",
    help="Where the app is served. [default: JOBS_BASE_URL, SERVER_NAME or http://127.0.0.1:5000]",
)


@click.command("admin-link")
@_base_url
@pass_client
def admin_link(client: Client, base_url: str | None) -> None:
    """Print a link into the admin pages, good for one use within five minutes."""
    click.echo(links.admin_link(client.app, base_url))


@click.command("token")
@click.argument("scope", type=click.Choice([scope.value for scope in Scope], case_sensitive=False))
@click.option("--revoke", is_flag=True, help="End the token. The next one will differ.")
@_base_url
@pass_client
def token(client: Client, scope: str, revoke: bool, base_url: str | None) -> None:
    """Print the token for the tick URL, for health and metrics, or for the JSON API."""
    if revoke:
        tokens.revoke(client, Scope(scope))
        click.echo(f"The {scope} token is revoked.")
        return
    urls = links.opened_by(client.app, Scope(scope), base_url)
    issued = tokens.issue(client, Scope(scope))
    click.echo(issued)
    if scope == Scope.API:  # It can change anything, so it must stay out of access logs.
        note(f"Send it as `Authorization: Bearer TOKEN` to the URLs under {urls[0]}")
        return
    note("Send it as `Authorization: Bearer TOKEN`, or in the URL:")
    for url in urls:
        note(f"  {url}?token={issued}")


COMMANDS: list[click.Command] = [admin_link, token]
