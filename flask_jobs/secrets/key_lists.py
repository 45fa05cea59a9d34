"""The lists of public keys that a config file keeps beside its settings."""

from collections.abc import Sequence

from flask_jobs.secrets.document import Document
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.names import KEY_LIST, REVOKED_LIST, Name, spell
from flask_jobs.secrets.public_keys import PublicKey
from flask_jobs.secrets.syntax import look_up


def table_of(document: Document, name: Name) -> Name:
    """Return the section that a value is in, or `()` for the top level."""
    return name[:1] if isinstance(document.data[str(name[0])], dict) else ()


def is_key_list(name: Name) -> bool:
    return name in ((KEY_LIST,), (REVOKED_LIST,)) or name[1:] == (KEY_LIST,)


def listed_keys(document: Document, table: Name) -> tuple[PublicKey, ...]:
    """Return the keys that a section, or the top level, says it is encrypted to."""
    return _read(document, (*table, KEY_LIST))


def with_listed_keys(document: Document, table: Name, keys: Sequence[PublicKey]) -> Document:
    return document.with_list((*table, KEY_LIST), [str(key) for key in keys])


def revoked_keys(document: Document) -> tuple[PublicKey, ...]:
    return _read(document, (REVOKED_LIST,))


def with_revoked_keys(document: Document, keys: Sequence[PublicKey]) -> Document:
    return document.with_list((REVOKED_LIST,), [str(key) for key in keys])


def _read(document: Document, name: Name) -> tuple[PublicKey, ...]:
    if name[-1] not in look_up(document.data, name[:-1]):
        return ()
    value = look_up(document.data, name)
    lines = value if isinstance(value, list) else []
    keys = [PublicKey.parse(line) if isinstance(line, str) else None for line in lines]
    if not keys or None in keys:
        raise ConfigError(
            f"{document.path}: {spell(name)} must be a list of public keys. "
            "Restore it from version control."
        )
    return tuple(dict.fromkeys(key for key in keys if key))
