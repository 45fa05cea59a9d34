"""Load a TOML or JSON file into an app, decrypting what is encrypted."""

import os
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from flask import Flask

from flask_jobs import masking
from flask_jobs.secrets.decrypting import decrypt_literal
from flask_jobs.secrets.document import Document
from flask_jobs.secrets.envelope import is_ciphertext
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.formats import read_document
from flask_jobs.secrets.key_lists import is_key_list
from flask_jobs.secrets.keyring import Keyring
from flask_jobs.secrets.names import KEY_LIST, spell
from flask_jobs.secrets.syntax import look_up, walk
from flask_jobs.secrets.table_document import TableDocument

_EXTENSION = "jobs.config_files"


def load_config(
    app: Flask, path: str | os.PathLike[str], *, sections: Sequence[str] | None = None
) -> dict[str, Any]:
    """Load a TOML or JSON file, relative to `app.root_path`, and return what was read, decrypted.

    Upper-case keys at the top of the file or directly inside a section become `app.config` keys.
    A table with an upper-case name is one such key, and keeps its own keys inside it.

    With `sections`, only the top level and those sections are read, and a later one overrides an
    earlier one. The others need no private key.

    Raises `ConfigError`, and leaves `app.config` untouched, if any of it cannot be read.
    """
    document = read_document(Path(app.root_path, path).absolute())
    if not isinstance(document, TableDocument):
        raise ConfigError(f"{document.path} holds environment variables. Load it with load_env().")
    if sections is None:
        sections = _section_names(document)
        if repeated := repeated_keys(document):
            raise ConfigError(f"{document.path}: {next(iter(repeated.values()))}")
    else:
        _check_sections(document, sections)
    data = _decrypted(document, skipped=set(_section_names(document)) - set(sections))
    for table in (data, *(data[section] for section in sections)):
        app.config.update({key: value for key, value in table.items() if key.isupper()})
    if document.path not in loaded_paths(app):
        app.extensions[_EXTENSION] = (*loaded_paths(app), document.path)
    return data


def loaded_paths(app: Flask) -> tuple[Path, ...]:
    """Return the files that the app has loaded, in order."""
    return tuple(app.extensions.get(_EXTENSION, ()))


def repeated_keys(document: Document) -> dict[str, str]:
    """Map each `app.config` key that a file defines twice to a sentence that says where."""
    places = {key: "at the top" for key in document.data if key.isupper()}
    repeated: dict[str, str] = {}
    for section in _section_names(document):
        for key in filter(str.isupper, document.data[section]):
            if key in places and key not in repeated:
                repeated[key] = (
                    f"{spell((key,))} is defined both {places[key]} and in section {section}. "
                    "The app must say which counts, with load_config(..., sections=[...])."
                )
            places.setdefault(key, f"in section {section}")
    return repeated


def _section_names(document: Document) -> list[str]:
    # Spreading an upper-case table would let STRIPE.SECRET_KEY become Flask's SECRET_KEY.
    return [k for k, value in document.data.items() if isinstance(value, dict) and not k.isupper()]


def _check_sections(document: Document, sections: Sequence[str]) -> None:
    if isinstance(sections, str):
        raise ConfigError(f"Give sections as a list: sections=[{sections!r}].")
    known = _section_names(document)
    for name in sections:
        if name in known:
            continue
        if isinstance(document.data.get(name), dict):
            raise ConfigError(
                f"{document.path}: {name} is upper-case, so it is one setting and is always read. "
                "Leave it out of sections, or give the table a lower-case name."
            )
        raise ConfigError(
            f"{document.path} has no section {name!r}. Its sections: {', '.join(known) or 'none'}."
        )


def _decrypted(document: Document, skipped: set[str]) -> dict[str, Any]:
    keyring = Keyring()
    wanted = {k: v for k, v in document.data.items() if k not in skipped and not is_key_list((k,))}
    data = deepcopy(wanted)
    for name, value in walk(wanted):
        if is_ciphertext(value):
            secret = document.parse_literal(decrypt_literal(document, name, keyring))
            masking.remember(name, secret)
            look_up(data, name[:-1])[name[-1]] = secret
    for table in data.values():
        if isinstance(table, dict):
            table.pop(KEY_LIST, None)
    return data
