"""Stop an app that would use ciphertext as a value."""

import os
from collections.abc import Mapping
from typing import Any

from flask_jobs.secrets.envelope import holds_envelope
from flask_jobs.secrets.errors import ConfigError

# Deep enough for settings such as SQLALCHEMY_BINDS, and it ends a structure that contains itself.
_DEPTH = 5


def refuse_ciphertext(config: Mapping[str, Any]) -> None:
    """Raise `ConfigError` if the environment or an app's config holds an encrypted value."""
    if names := _encrypted_names(os.environ):
        raise ConfigError(
            f"Still encrypted in the environment: {names}. Call flask_jobs.load_env() before "
            "any code reads them, such as at the top of the module with your Config class, and do "
            "not call load_dotenv() after it. If the file is not on this host, give it "
            "missing_ok=True."
        )
    if names := _encrypted_names(config):
        raise ConfigError(
            f"Still encrypted in app.config: {names}. For values from a .env file, call "
            "flask_jobs.load_env() before they are read, which a Config class does when it is "
            "imported. Load a TOML or JSON file with flask_jobs.load_config."
        )


def _encrypted_names(settings: Mapping[str, Any]) -> str:
    return ", ".join(str(name) for name, value in settings.items() if _is_encrypted(value, _DEPTH))


def _is_encrypted(value: Any, depth: int) -> bool:
    kind = type(value)  # `isinstance` would make a lazy proxy load its object.
    if issubclass(kind, bytes):
        return holds_envelope(value.decode("latin-1"))
    if issubclass(kind, str):
        return holds_envelope(value)
    if depth and issubclass(kind, dict | list | tuple):
        items = value.values() if issubclass(kind, dict) else value
        return any(_is_encrypted(item, depth - 1) for item in items)
    return False
