"""Work out the values of a .env file, which are the same whoever has loaded it first."""

import functools
import os
from collections.abc import Callable, Mapping

from flask_jobs import masking
from flask_jobs.secrets import env_syntax
from flask_jobs.secrets.decrypting import decrypt_envelope
from flask_jobs.secrets.env_document import EnvDocument
from flask_jobs.secrets.envelope import is_ciphertext
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.keyring import Keyring
from flask_jobs.secrets.passed_values import Values, decrypted_variables


def values_of(document: EnvDocument) -> Values:
    """Return the value of each of the file's lines, whether or not the environment overrides it."""
    keyring = Keyring()

    @functools.cache
    def decrypted(name: str, value: str) -> str:
        if is_ciphertext(value):
            return document.parse_literal(decrypt_envelope(document, (name,), value, keyring))
        return value

    environment, copied = {**os.environ, **decrypted_variables()}, copied_names(document)
    overrides = {name: value for name, value in environment.items() if name not in copied}
    values = _expanded(document, decrypted, overrides, {})
    # What an earlier `load_env` has set, as in a parent process, is no override either.
    overrides = {name: value for name, value in overrides.items() if value != values.get(name)}
    values = _expanded(document, decrypted, overrides, {})
    for name, value in values.items():
        if isinstance(value, str) and is_ciphertext(document.data[name]):
            masking.remember((name,), value)
    return values


def written_values(document: EnvDocument) -> dict[str, str]:
    """Return what the `flask` command makes of the file, ciphertext and all."""
    outside = {name: value for name, value in os.environ.items() if name not in document.data}
    values = _expanded(document, lambda _, value: value, {}, outside)
    return {name: value for name, value in values.items() if isinstance(value, str)}


def copied_names(document: EnvDocument) -> set[str]:
    """Return the variables that hold what another program made of this file. They override nothing.

    The `flask` command replaces each `${NAME}`, by ciphertext too. systemd leaves it as it is, and
    `docker run` also keeps quotes and comments.
    """
    copies = set(written_values(document).items())
    for statement in document.statements:
        if statement.name and statement.value is not None:
            rest_of_line = document.text[statement.start :].partition("\n")[0]
            copies |= {(statement.name, statement.value), (statement.name, rest_of_line.strip())}
    ciphertexts = [s.value for s in document.statements if is_ciphertext(s.value)]
    return {
        name
        for name, value in os.environ.items()
        if (name, value) in copies
        or (name in document.data and any(ciphertext in value for ciphertext in ciphertexts))
    }


def _expanded(
    document: EnvDocument,
    read: Callable[[str, str], str],
    overrides: Mapping[str, str | ConfigError],
    fallbacks: Mapping[str, str],
) -> Values:
    """`${NAME}` is an override, or else an earlier line of the file, or else a fallback."""
    values: Values = {}
    known = {**fallbacks, **overrides}
    for statement in document.statements:
        if (name := statement.name) is None:
            continue
        if statement.value is None:
            values.pop(name, None)
        else:
            try:
                values[name] = env_syntax.expand(read(name, statement.value), known)
            except ConfigError as unreadable:
                values[name] = unreadable
        known[name] = overrides.get(name, values.get(name, ""))
    return values
