"""The string that stands in a config file for one encrypted value."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeGuard

from flask_jobs.secrets.keys import age
from flask_jobs.secrets.keys.public_keys import PublicKey, fingerprint
from flask_jobs.secrets.names import Name, spell

_OPENING = "ENC[age,"
_ENVELOPE = re.compile(r"ENC\[age,([0-9a-f]{8}),([A-Za-z0-9+/]+=*)\]")
IN_TEXT = re.compile(r"ENC\[age,[0-9a-f]{8},[^\]]*\]?")
"""Finds an envelope, even one that is cut short, in text from outside a config file."""
_AGE_HEADER = base64.b64encode(b"age-encryption.org/v1").decode()


@dataclass(frozen=True)
class Envelope:
    """An age file, and the fingerprint of the keys that it was encrypted to."""

    fingerprint: str
    ciphertext: bytes

    @classmethod
    def seal(cls, name: Name, literal: str, keys: Sequence[PublicKey]) -> "Envelope":
        """Encrypt a value together with its name. A bad key raises `ValueError`."""
        plaintext = f"{spell(name)} = {literal}\n".encode()
        return cls(fingerprint(keys), age.encrypt(plaintext, [key.text for key in keys]))

    @classmethod
    def parse(cls, text: str) -> "Envelope | None":
        """Return None if the text is not a whole envelope."""
        match = _ENVELOPE.fullmatch("".join(text.split()))
        try:
            return cls(match[1], base64.b64decode(match[2], validate=True)) if match else None
        except ValueError:
            return None

    def __str__(self) -> str:
        return f"{_OPENING}{self.fingerprint},{base64.b64encode(self.ciphertext).decode()}]"


def is_ciphertext(value: object) -> TypeGuard[str]:
    """Recognise an envelope by either of two signs, so that a damaged one never passes as plain."""
    return isinstance(value, str) and (_OPENING in value or _AGE_HEADER in value)


def holds_envelope(text: str) -> bool:
    """Recognise an envelope in text from outside a config file.

    This asks for more than `is_ciphertext`, because an app may hold age files of its own.
    """
    return bool(IN_TEXT.search(text))
