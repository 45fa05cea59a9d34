"""Show and encrypt the config files that a running app has loaded."""

import os
from dataclasses import dataclass
from pathlib import Path

from flask import Flask

from flask_jobs import masking
from flask_jobs.secrets import editing
from flask_jobs.secrets.env_loading import loaded_env_paths
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.files.formats import read_document
from flask_jobs.secrets.files.syntax import look_up
from flask_jobs.secrets.keys import containers
from flask_jobs.secrets.keys.keyring import Keyring
from flask_jobs.secrets.keys.public_keys import PublicKey, describe
from flask_jobs.secrets.loading import loaded_paths
from flask_jobs.secrets.sections import ConfigFile, outline


@dataclass(frozen=True)
class Encryption:
    """What `encrypt_loaded_section` did. `message` says it in words, for the operator."""

    count: int
    keys: tuple[PublicKey, ...]
    message: str


def loaded_files(app: Flask) -> tuple[ConfigFile, ...]:
    """Describe each file that the app has loaded, as it is on disk now. Nothing is decrypted.

    The files of `load_env` come first. A file that can no longer be read has no sections, and the
    reason among its problems.
    """
    return tuple(_describe(path) for path in (*loaded_env_paths(), *loaded_paths(app)))


def encrypt_loaded_section(app: Flask, path: str | os.PathLike[str], name: str) -> Encryption:
    """Encrypt the plain values of a section, to keys with which the app can still start.

    `path` must be one that `load_config` has loaded, so it is safe to take from a form.
    """
    if Path(path) not in loaded_paths(app):
        raise ConfigError("The app has not loaded that file with load_config.")
    document = read_document(Path(path))
    file = outline(document)
    section = file.section(name)
    editing.require_key_list(document, section)
    keys = section.keys or _keys_in_use(file, *loaded_files(app))
    keys = keys or Keyring().environment_public_keys()
    new_key_file = None
    if not keys:
        keys, new_key_file = containers.account_keys()
    if not Keyring().can_read(keys):
        raise ConfigError(
            f"{section.subject} was left as it is: this process has no private key for "
            f"{describe(keys)}, so the app could not start again."
        )
    editing.encrypt(document, section, section.settings, keys).save()
    for setting in section.plain_settings:
        masking.remember(setting.full_name, look_up(document.data, setting.full_name))
    message = f"{section.subject} is encrypted to {describe(keys)}."
    if new_key_file:
        message += f" {containers.warning_for_new(new_key_file)}"
    return Encryption(len(section.plain_settings), keys, message)


def _describe(path: Path) -> ConfigFile:
    try:
        return outline(read_document(path))
    except ConfigError as error:
        return ConfigFile(path, problems=(str(error),))


def _keys_in_use(*files: ConfigFile) -> tuple[PublicKey, ...]:
    """Return the shortest list of keys that a section has, in the first file that has any.

    Whichever host starts the app today can read that section, so it can read the new one. A
    section that this host cannot read, and so does not load, comes last.
    """
    keyring = Keyring()
    lists = [
        (not keyring.can_read(section.keys), number, len(section.keys), section.keys)
        for number, file in enumerate(files)
        for section in file.top_and_sections
        if section.keys and section.encrypted_settings
    ]
    return min(lists, key=lambda entry: entry[:3])[3] if lists else ()
