"""Import a library of the `secrets` extra, which an app with plain TOML or JSON can do without."""

import importlib
from typing import Any

from flask_jobs.secrets.errors import ConfigError


def load(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ConfigError(
            "Encrypted values and .env files need the secrets extra. "
            'In a clone of Flask-Jobs, run: pip install ".[secrets]"'
        ) from None
