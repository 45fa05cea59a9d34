"""Load a TOML or JSON file into an app, decrypting what is encrypted."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from flask import Flask

from flask_jobs import masking
from flask_jobs.secrets.decrypting import decrypt_literal
from flask_jobs.secrets.envelope import holds_envelope, is_ciphertext
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.files.document import Document
from flask_jobs.secrets.files.formats import read_document
from flask_jobs.secrets.files.syntax import look_up, walk
from flask_jobs.secrets.files.table_document import TableDocument
from flask_jobs.secrets.key_lists import is_key_list
from flask_jobs.secrets.keys.keyring import Keyring
from flask_jobs.secrets.names import KEY_LIST, spell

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


# Stop an app that would use ciphertext as a value.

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
