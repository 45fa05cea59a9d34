"""`flask secrets`. It is a plain click group, so it works when the app cannot start."""

from typing import Any

import click

from flask_jobs.secrets.cli import keys, status, values
from flask_jobs.secrets.errors import ConfigError


class _Group(click.Group):
    """Shows a user's mistake as a message, not as a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ConfigError as error:
            raise click.ClickException(str(error)) from None


secrets = _Group(
    "secrets",
    help="Encrypt sections of config files, and manage their keys.",
    commands=[
        values.encrypt,
        values.decrypt,
        values.set_value,
        status.status,
        keys.keygen,
        keys.list_keys,
        keys.grant,
        keys.revoke,
        keys.rotate,
    ],
)
