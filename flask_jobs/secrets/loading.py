"""Load a config file into an app, decrypting what is encrypted."""

import os
from copy import deepcopy
from pathlib import Path
from typing import Any

from flask import Flask

from flask_jobs.secrets import masking
from flask_jobs.secrets.decrypting import decrypt_literal
from flask_jobs.secrets.document import Document
from flask_jobs.secrets.envelope import is_ciphertext
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.keyring import Keyring
from flask_jobs.secrets.names import spell
from flask_jobs.secrets.sections import KEY_LIST
from flask_jobs.secrets.syntax import look_up, walk

_EXTENSION = "jobs.config_files"


def load_config(app: Flask, path: str | os.PathLike[str]) -> dict[str, Any]:
    """Load a TOML or JSON file, relative to `app.root_path`, and return all of it, decrypted.

    Upper-case keys at the top of the file or directly inside a section become `app.config` keys.
    A table with an upper-case name is one such key, and keeps its own keys inside it.

    Raises `ConfigError`, and leaves `app.config` untouched, if any of it cannot be read.
    """
    document = Document.read(Path(app.root_path, path).absolute())
    homes = config_keys(document)
    data = _decrypted(document)
    for key, section in homes.items():
        app.config[key] = data[key] if section is None else data[section][key]
    if document.path not in loaded_paths(app):
        app.extensions[_EXTENSION] = (*loaded_paths(app), document.path)
    return data


def loaded_paths(app: Flask) -> tuple[Path, ...]:
    """Return the files that the app has loaded, in order."""
    return tuple(app.extensions.get(_EXTENSION, ()))


def config_keys(document: Document) -> dict[str, str | None]:
    """Map each `app.config` key that a file defines to its section, or to None at the top."""
    homes: dict[str, str | None] = {key: None for key in document.data if key.isupper()}
    for section, table in document.data.items():
        # Spreading an upper-case table would let STRIPE.SECRET_KEY become Flask's SECRET_KEY.
        if section.isupper() or not isinstance(table, dict):
            continue
        for key in filter(str.isupper, table):
            if key in homes:
                first = "at the top" if homes[key] is None else f"in section {homes[key]}"
                raise ConfigError(
                    f"{document.path}: {spell((key,))} is defined both {first} and in section "
                    f"{section}. Keep only one."
                )
            homes[key] = section
    return homes


def _decrypted(document: Document) -> dict[str, Any]:
    keyring = Keyring()
    data = deepcopy(document.data)
    for name, value in walk(document.data):
        if is_ciphertext(value):
            secret = document.syntax.parse_literal(decrypt_literal(document, name, keyring))
            masking.remember(secret)
            look_up(data, name[:-1])[name[-1]] = secret
    for table in data.values():
        if isinstance(table, dict):
            table.pop(KEY_LIST, None)
    return data
