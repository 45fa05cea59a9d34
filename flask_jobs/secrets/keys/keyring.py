"""Gather the private keys that this process can use."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from flask_jobs.secrets import disk
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.keys import age, containers
from flask_jobs.secrets.keys.public_keys import PublicKey

VARIABLE = "JOBS_CONFIG_KEY"
VARIABLES = (VARIABLE, containers.FOLDER_VARIABLE)


class Keyring:
    """The keys in `JOBS_CONFIG_KEY` and in the keys folder, read when first needed.

    A key that cannot be read matters only if no other fits, so it is reported only then.
    """

    def __init__(self) -> None:
        self._sources: list[str] = []
        self._problems: list[str] = []

    @cached_property
    def private_keys(self) -> list[age.PrivateKey]:
        return self._from_environment + self._from_folder()

    def environment_public_keys(self) -> tuple[PublicKey, ...]:
        """Return the public halves of the age keys in `JOBS_CONFIG_KEY`."""
        halves = map(age.public_of, self._from_environment)
        return tuple(PublicKey(text, VARIABLE) for text in halves if text)

    def can_read(self, keys: Sequence[PublicKey]) -> bool:
        """Tell whether what is encrypted to these keys could be decrypted here."""
        try:
            probe = age.encrypt(b"probe", [key.text for key in keys]) if keys else b""
        except ValueError:
            return False
        return age.decrypt(probe, self.private_keys) is not None

    def describe(self) -> str:
        """Say which keys were found, and what was wrong with any others."""
        if self.private_keys:
            found = f"The private keys here do not fit: {', '.join(self._sources)}."
        else:
            found = "No private key was found."
        return " ".join([found, *self._problems])

    @cached_property
    def _from_environment(self) -> list[age.PrivateKey]:
        value = os.environ.get(VARIABLE, "").strip()
        if not value:
            return []
        if containers.holds_private_key(value):
            return self._read(VARIABLE, value)
        path = os.path.expanduser(value)  # noqa: PTH111 (never raises)
        if os.path.exists(path):  # noqa: PTH110 (never raises)
            return self._read(path, Path(path))
        # The value may be most of a private key, so it is not quoted.
        self._problems.append(f"{VARIABLE} is neither a private key nor the path of a file.")
        return []

    def _from_folder(self) -> list[age.PrivateKey]:
        try:
            paths = containers.key_files()
        except ConfigError as error:
            self._problems.append(str(error))
            return []
        return [key for path in paths for key in self._read(str(path), path)]

    def _read(self, source: str, content: str | Path) -> list[age.PrivateKey]:
        try:
            text = disk.read_text(content) if isinstance(content, Path) else content
            keys = containers.private_keys_in(text, source)
        except ConfigError as error:
            self._problems.append(str(error))
            return []
        self._sources.append(source)
        return keys
