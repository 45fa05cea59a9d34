"""The lists of public keys that a config file keeps beside its settings."""

import os
from collections.abc import Sequence
from pathlib import Path

from flask_jobs.secrets import disk
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.files import syntax_errors
from flask_jobs.secrets.files.document import Document
from flask_jobs.secrets.files.syntax import look_up
from flask_jobs.secrets.keys import age, containers
from flask_jobs.secrets.keys.public_keys import PublicKey, describe
from flask_jobs.secrets.names import KEY_LIST, REVOKED_LIST, Name, spell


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


# Work out which public keys a `--key` on the command line means.

_KINDS = "Only age, SSH Ed25519 and SSH RSA keys can be used."


def keys_to_add(references: Sequence[str], listed: Sequence[PublicKey]) -> tuple[PublicKey, ...]:
    """Look up containers, public keys, files of public keys, or labels that a config file lists."""
    keys = [key for reference in references for key in _look_up(reference.strip(), listed)]
    try:
        for key in keys:
            age.encrypt(b"", [key.text])
    except ValueError as error:
        raise ConfigError(f"The public key {error}.") from None
    return tuple(dict.fromkeys(keys))


def keys_to_remove(references: Sequence[str], listed: Sequence[PublicKey]) -> tuple[PublicKey, ...]:
    """Do the same, but prefer the file's labels: a container here may only share a name."""
    keys: list[PublicKey] = []
    for reference in map(str.strip, references):
        found = _labelled(reference, listed) or _look_up(reference, listed)
        if not set(found) & set(listed):
            raise ConfigError(
                f"{describe(found)} is not among the keys that can read this: {describe(listed)}."
            )
        keys += [key for key in listed if key in found]
    return tuple(dict.fromkeys(keys))


def _look_up(reference: str, listed: Sequence[PublicKey]) -> tuple[PublicKey, ...]:
    if containers.holds_private_key(reference):
        raise ConfigError("That is a private key. Give a public key, or a container's name.")
    if container := containers.find(reference):
        return containers.public_keys_in(container)
    if os.path.isfile(reference):  # noqa: PTH113 (never raises, even for a long key)
        return _in_file(Path(reference))
    if key := PublicKey.parse(reference):
        return (key,)
    if labelled := _labelled(reference, listed):
        return labelled
    if reference.startswith(("ssh-", "ecdsa-", "sk-")):
        raise ConfigError(f"That is not a whole public key of a usable kind. {_KINDS}")
    names = ", ".join(map(containers.name_of, containers.key_files())) or "none"
    raise ConfigError(
        f"There is no key or file called {reference!r}. Keys in {containers.keys_folder()}: "
        f"{names}. Make one with `flask secrets keygen NAME`, or give a public key."
    )


def _labelled(label: str, listed: Sequence[PublicKey]) -> tuple[PublicKey, ...]:
    keys = tuple({key for key in listed if label and key.label == label})
    if len(keys) > 1:
        raise ConfigError(f"Several keys are labelled {label!r}. Give the public key itself.")
    return keys


def _in_file(path: Path) -> tuple[PublicKey, ...]:
    text = disk.read_text(path).removeprefix(disk.BOM)
    if containers.holds_private_key(text):
        return containers.public_keys_in(path)
    keys = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if key := PublicKey.parse(line):
            keys.append(key if key.label else PublicKey(key.text, path.stem))
        elif line and not line.startswith("#"):
            syntax_errors.refuse_conflict(path, text)
            raise ConfigError(f"Line {number} of {path} is not a public key. {_KINDS}")
    if not keys:
        raise ConfigError(f"{path} holds no public key.")
    return tuple(keys)
