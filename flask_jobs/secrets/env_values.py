"""Work out the values of a .env file: those that `flask run` would read if it were plain."""

import os
from collections import ChainMap
from collections.abc import Callable

from flask_jobs import masking
from flask_jobs.secrets import env_syntax
from flask_jobs.secrets.decrypting import decrypt_envelope
from flask_jobs.secrets.env_document import EnvDocument
from flask_jobs.secrets.envelope import holds_envelope, is_ciphertext
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.keyring import Keyring


def values_of(document: EnvDocument) -> dict[str, str | ConfigError]:
    """Return each variable's value, or the error to raise if that value is needed."""
    keyring = Keyring()
    outside = _outside_variables(document)

    def decrypted(name: str, value: str) -> str:
        if is_ciphertext(value):
            return document.parse_literal(decrypt_envelope(document, (name,), value, keyring))
        return value

    values = _expanded(document, outside, decrypted)
    for name, value in values.items():
        if isinstance(value, ConfigError):
            continue
        if holds_envelope(value):
            values[name] = ConfigError(
                f"{document.path}: {name} refers to a variable that another file has encrypted. "
                "Load that file first."
            )
        elif is_ciphertext(document.data[name]):
            masking.remember((name,), value)
    return values


def written_values(document: EnvDocument) -> dict[str, str]:
    """Return what the `flask` command makes of the file, ciphertext and all."""
    outside = {name: value for name, value in os.environ.items() if name not in document.data}
    values = _expanded(document, outside, lambda _, value: value)
    return {name: value for name, value in values.items() if isinstance(value, str)}


def undecrypted_names(document: EnvDocument) -> set[str]:
    """Return the variables that hold this file's ciphertext, alone or inside a longer value.

    The `flask` command puts it there, and so do Docker, systemd and `load_dotenv`.
    """
    ciphertexts = [s.value for s in document.statements if is_ciphertext(s.value)]
    return {
        name
        for name in document.data
        if any(ciphertext in os.environ.get(name, "") for ciphertext in ciphertexts)
    }


def _outside_variables(document: EnvDocument) -> dict[str, str]:
    """Return the environment as it was before anything copied the file into it."""
    written, undecrypted = written_values(document), undecrypted_names(document)
    return {
        name: value
        for name, value in os.environ.items()
        if name not in undecrypted and value != written.get(name)
    }


def _expanded(
    document: EnvDocument, outside: dict[str, str], read: Callable[[str, str], str]
) -> dict[str, str | ConfigError]:
    """As under `flask run`, `${NAME}` is an earlier line of the file, or else the environment.

    The environment also stands in for a line that cannot be decrypted, as in CI.
    """
    values: dict[str, str | ConfigError] = {}
    earlier: dict[str, str] = {}
    for statement in document.statements:
        if statement.name is None:
            continue
        if statement.value is None:
            values.pop(statement.name, None)
            earlier[statement.name] = ""
            continue
        try:
            text = read(statement.name, statement.value)
            for reference in env_syntax.references(text):
                error = values.get(reference)
                if isinstance(error, ConfigError) and reference not in outside:
                    raise error
            value = env_syntax.expand(text, ChainMap(earlier, outside))
            values[statement.name] = earlier[statement.name] = value
        except ConfigError as unreadable:
            values[statement.name] = unreadable
    return values
