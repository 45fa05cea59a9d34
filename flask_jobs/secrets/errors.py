"""The exception for every mistake in a config file, a key or a command."""

import click


class ConfigError(click.ClickException):
    """Says what is wrong, where, and what to do. It never quotes a value or a private key.

    One that is raised while the `flask` command loads the app is printed without a traceback.
    """
