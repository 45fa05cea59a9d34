"""Encrypt, decrypt and re-encrypt settings. Each function returns the document to be saved."""

from collections.abc import Mapping, Sequence

from flask_jobs.secrets import key_lists
from flask_jobs.secrets.decrypting import decrypt_literal
from flask_jobs.secrets.envelope import Envelope, is_ciphertext
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.files.document import Document
from flask_jobs.secrets.files.syntax import walk
from flask_jobs.secrets.keys.keyring import Keyring
from flask_jobs.secrets.keys.public_keys import PublicKey, describe
from flask_jobs.secrets.names import Name, spell
from flask_jobs.secrets.sections import Section, Setting, lost_key_list, revoked_reader


def encrypt(
    document: Document, section: Section, settings: Sequence[Setting], keys: Sequence[PublicKey]
) -> Document:
    """Encrypt the plain ones among the settings. The keys must be those of any encrypted value."""
    literals = {s.full_name: document.literal(s.full_name) for s in settings if not s.encrypted}
    require_encryptable(document, section, list(literals), keys)
    return _with_keys(document.with_values(_sealed(document, literals, keys)), section, keys)


def set_value(
    document: Document, section: Section, name: Name, literal: str, keys: Sequence[PublicKey]
) -> Document:
    """Add or replace one encrypted value. This needs no private key."""
    require_encryptable(document, section, [name], keys)
    document = document.with_value(name, _sealed(document, {name: literal}, keys)[name])
    return _with_keys(document, section, keys)


def decrypt(document: Document, settings: Sequence[Setting], keyring: Keyring) -> Document:
    """Put settings back as they were written. The list of keys stays, for the next `encrypt`."""
    return document.with_values(_opened(document, settings, keyring))


def reencrypt(
    document: Document,
    section: Section,
    settings: Sequence[Setting],
    keys: Sequence[PublicKey],
    keyring: Keyring,
) -> Document:
    """List these keys and no others for a section, and encrypt the settings afresh to them."""
    require_key_list(document, section)
    if not keys:
        raise ConfigError(
            f"{document.path}: that would remove the last key of {section.title}, and "
            "nobody could read it. Grant another key first, or use `flask secrets rotate`."
        )
    document = document.with_values(_sealed(document, _opened(document, settings, keyring), keys))
    return key_lists.with_listed_keys(document, section.table, keys)


def require_key_list(document: Document, section: Section) -> None:
    """Refuse a section whose values are encrypted to keys unknown."""
    if section.encrypted and not section.keys:
        raise ConfigError(f"{document.path}: {lost_key_list(section)}")


def require_encryptable(
    document: Document, section: Section, names: Sequence[Name], keys: Sequence[PublicKey]
) -> None:
    """Refuse a value that must stay plain, and any new secret for a key that was revoked."""
    require_key_list(document, section)
    for name in names:
        if reason := document.why_plain(name):
            raise ConfigError(f"{document.path}: {spell(name)} cannot be encrypted: {reason}.")
    if revoked := [key for key in key_lists.revoked_keys(document) if key in keys]:
        problem = revoked_reader(document, section) or (
            f"{describe(revoked)} was revoked. Give another --key, "
            "or let that one back in with `flask secrets grant`."
        )
        raise ConfigError(f"{document.path}: {problem}")


def _opened(document: Document, settings: Sequence[Setting], keyring: Keyring) -> dict[Name, str]:
    names = [setting.full_name for setting in settings if setting.encrypted]
    return {name: decrypt_literal(document, name, keyring) for name in names}


def _sealed(
    document: Document, literals: Mapping[Name, str], keys: Sequence[PublicKey]
) -> dict[Name, str]:
    for name, literal in literals.items():
        if any(is_ciphertext(value) for _, value in walk(document.parse_literal(literal))):
            raise ConfigError(
                f"{document.path}: {spell(name)} would be encrypted twice. Give it a plain value."
            )
    try:
        return {
            name: document.quote(str(Envelope.seal(name, literal, keys)))
            for name, literal in literals.items()
        }
    except ValueError as error:
        raise ConfigError(f"{document.path}: the public key {error}.") from None


def _with_keys(document: Document, section: Section, keys: Sequence[PublicKey]) -> Document:
    if set(keys) == set(section.keys):
        return document
    return key_lists.with_listed_keys(document, section.table, keys)
