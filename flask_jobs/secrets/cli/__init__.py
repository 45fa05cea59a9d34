"""`flask secrets`. It is a plain click group, so it works when the app cannot start."""

from typing import Any

import click

from flask_jobs.secrets.cli import encryption, keys, status, values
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
    help="Encrypt values in .env, TOML and JSON files, and manage their keys.",
    commands=[
        encryption.encrypt,
        encryption.decrypt,
        values.set_value,
        values.get_value,
        status.status,
        keys.keygen,
        keys.list_keys,
        keys.grant,
        keys.revoke,
        keys.rotate,
    ],
)
