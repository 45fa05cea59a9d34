"""Encrypt, decrypt and re-encrypt a section. Each function returns the document to be saved."""

from collections.abc import Mapping, Sequence

from flask_jobs.secrets.decrypting import decrypt_literal
from flask_jobs.secrets.document import Document
from flask_jobs.secrets.envelope import Envelope, is_ciphertext
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.keyring import Keyring
from flask_jobs.secrets.loading import config_keys
from flask_jobs.secrets.names import Name, quote, spell
from flask_jobs.secrets.public_keys import PublicKey
from flask_jobs.secrets.sections import KEY_LIST, Section, lost_key_list
from flask_jobs.secrets.syntax import walk


def encrypt(document: Document, section: Section, keys: Sequence[PublicKey]) -> Document:
    """Encrypt a section's plain values. The keys must be its own, if it has any."""
    require_key_list(document, section)
    literals = {s.full_name: document.literal(s.full_name) for s in section.plain_settings}
    document = document.with_values(_sealed(document, literals, keys))
    return document if section.keys else _with_key_list(document, section, keys)


def decrypt(document: Document, section: Section, keyring: Keyring) -> Document:
    """Put a section back as it was before it was encrypted."""
    document = document.with_values(_opened(document, section, keyring))
    return document.without((section.name, KEY_LIST)) if section.keys else document


def reencrypt(
    document: Document, section: Section, keys: Sequence[PublicKey], keyring: Keyring
) -> Document:
    """Encrypt a section's encrypted values afresh, so that these keys and no others read them."""
    require_key_list(document, section)
    if not keys:
        raise ConfigError(
            f"{document.path}: that would remove the last key of section {section.name}, and "
            "nobody could read it. Grant another key first, or use `flask secrets rotate`."
        )
    document = document.with_values(_sealed(document, _opened(document, section, keyring), keys))
    return _with_key_list(document, section, keys)


def name_to_set(document: Document, section: Section, spelled: str) -> Name:
    """Return the full name of a setting that `set_value` could add or replace."""
    require_key_list(document, section)
    if not section.keys:
        raise ConfigError(
            f"{document.path}: section {section.name} is not encrypted. "
            "Run `flask secrets encrypt` on it first."
        )
    spelled = spelled.strip()
    for setting in section.settings:
        if spelled == setting.name or (spelled,) == setting.full_name[1:]:
            return setting.full_name
    if "=" in spelled:
        raise ConfigError("Give the name alone. The value comes from a prompt or standard input.")
    name = (section.name, *spelled.split("."))
    if not all(name[1:]) or KEY_LIST in name[1:]:
        raise ConfigError(f"{spelled!r} cannot be the name of a setting.")
    table = document.data[section.name]
    for depth, part in enumerate(name[1:-1], 2):
        table = table.get(part)
        if not isinstance(table, dict):
            raise ConfigError(f"{document.path} has no table {spell(name[:depth])}.")
    if name[-1] in table:
        raise ConfigError(f"{document.path}: {spell(name)} is a table. Name a value inside it.")
    # A name that another section has would stop the app from starting.
    config_keys(document.with_value(name, '""'))
    return name


def set_value(document: Document, section: Section, name: Name, literal: str) -> Document:
    """Add or replace one encrypted value. This needs no private key."""
    return document.with_value(name, _sealed(document, {name: literal}, section.keys)[name])


def require_key_list(document: Document, section: Section) -> None:
    """Refuse a section whose values are encrypted to keys unknown."""
    if section.encrypted and not section.keys:
        raise ConfigError(f"{document.path}: {lost_key_list(section)}")


def _opened(document: Document, section: Section, keyring: Keyring) -> dict[Name, str]:
    names = [setting.full_name for setting in section.encrypted_settings]
    return {name: decrypt_literal(document, name, keyring) for name in names}


def _sealed(
    document: Document, literals: Mapping[Name, str], keys: Sequence[PublicKey]
) -> dict[Name, str]:
    for name, literal in literals.items():
        if any(is_ciphertext(value) for _, value in walk(document.syntax.parse_literal(literal))):
            raise ConfigError(
                f"{document.path}: {spell(name)} would be encrypted twice. Give it a plain value."
            )
    try:
        return {
            name: quote(str(Envelope.seal(name, literal, keys)))
            for name, literal in literals.items()
        }
    except ValueError as error:
        raise ConfigError(f"{document.path}: the public key {error}.") from None


def _with_key_list(document: Document, section: Section, keys: Sequence[PublicKey]) -> Document:
    return document.with_list((section.name, KEY_LIST), [str(key) for key in keys])
