"""The errors of a config file, a key or a command, and that of a missing extra."""

import importlib
from typing import Any

import click


class ConfigError(click.ClickException):
    """Says what is wrong, where, and what to do. It never quotes a value or a private key.

    One that is raised while the `flask` command loads the app is printed without a traceback.
    """


# Import a library of the `secrets` extra, which an app with plain TOML or JSON can do without.


def load_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ConfigError(
            "Encrypted values and .env files need the secrets extra. "
            'In a clone of Flask-Jobs, run: pip install ".[secrets]"'
        ) from None
