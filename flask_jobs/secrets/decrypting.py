"""Decrypt one value of a config file, or say exactly why that cannot be done."""

import re
from contextlib import suppress

from flask_jobs.secrets import key_lists
from flask_jobs.secrets.envelope import Envelope, is_ciphertext
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.files import env_document
from flask_jobs.secrets.files.document import Document
from flask_jobs.secrets.files.syntax import look_up
from flask_jobs.secrets.keys import age, containers
from flask_jobs.secrets.keys.keyring import VARIABLE, Keyring
from flask_jobs.secrets.keys.public_keys import describe, fingerprint
from flask_jobs.secrets.names import SPELLED_NAME, Name, spell

_PLAINTEXT = re.compile(rf"({SPELLED_NAME}) = (.+)", re.DOTALL)
_REPLACE = "give it a new value with `flask secrets set`"
_DAMAGED = f"is damaged. Restore it from version control, or {_REPLACE}."


def plain_literal(document: Document, name: Name, keyring: Keyring) -> str:
    """Return the literal of a value, encrypted or not. A name that has none raises `KeyError`."""
    if is_ciphertext(look_up(document.data, name)):
        return decrypt_literal(document, name, keyring)
    return document.literal(name)


def decrypt_literal(document: Document, name: Name, keyring: Keyring) -> str:
    """Return an encrypted value as the file spelled it before it was encrypted."""
    return decrypt_envelope(document, name, look_up(document.data, name), keyring)


def decrypt_envelope(document: Document, name: Name, text: str, keyring: Keyring) -> str:
    """Do the same for given text, since a .env file may have one name on several lines."""

    def error(reason: str) -> ConfigError:
        return ConfigError(f"{document.path}: {spell(name)} {reason}")

    envelope = Envelope.parse(text)
    if envelope is None:
        raise error(_DAMAGED)
    try:
        plaintext = age.decrypt(envelope.ciphertext, keyring.private_keys)
    except ConfigError as missing_extra:
        raise error(f"is encrypted. {missing_extra}") from None
    if plaintext is None:
        raise error(_why_unreadable(document, name, envelope, keyring))
    try:
        match = _PLAINTEXT.fullmatch(plaintext.decode().strip())
        if match is None:
            raise error(f"was not encrypted together with its name. To fix that, {_REPLACE}.")
        if match[1] != spell(name):
            raise error(f"holds the value encrypted for {match[1]}. Move it back, or {_REPLACE}.")
        document.parse_literal(match[2])
    except ValueError:
        raise error(f"is not {document.language} inside. To fix that, {_REPLACE}.") from None
    return match[2]


def decrypt_variable(variable: str, text: str, keyring: Keyring) -> tuple[str, str]:
    """Return the name and the value that ciphertext from the environment was made of."""
    subject = f"The environment variable {variable}"
    if envelope := Envelope.parse(text):
        if (plaintext := age.decrypt(envelope.ciphertext, keyring.private_keys)) is None:
            raise ConfigError(f"{subject} is encrypted. {keyring.describe()} {_supply_key()}.")
        with suppress(ValueError):
            if match := _PLAINTEXT.fullmatch(plaintext.decode().strip()):
                return match[1], env_document.parse_literal(match[2])
    raise ConfigError(f"{subject} is damaged. Pass it exactly as a .env file has it.")


def _supply_key() -> str:
    folder = containers.keys_folder()
    return f"Put the key's file in {folder} (JOBS_KEYS_DIR), or the key itself in {VARIABLE}"


def _why_unreadable(document: Document, name: Name, envelope: Envelope, keyring: Keyring) -> str:
    keys = key_lists.listed_keys(document, key_lists.table_of(document, name))
    if keys and envelope.fingerprint != fingerprint(keys):
        return (
            "is encrypted to other keys than are listed, as after a merge or a lost key. "
            f"{keyring.describe()} Have someone who can read it run `flask secrets grant`, "
            f"or {_REPLACE}."
        )
    # age reports a damaged header as a key that does not fit.
    if keyring.can_read(keys):
        return _DAMAGED
    needed = f"is encrypted to {describe(keys)}." if keys else "is encrypted."
    return (
        f"{needed} {keyring.describe()} {_supply_key()}, or have someone who can read the "
        "value run `flask secrets grant` for your key. If nobody can, start over with "
        "`flask secrets rotate --lost`."
    )
