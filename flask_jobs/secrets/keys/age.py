"""The age encryption format, through pyrage, which is imported only when first needed."""

from collections.abc import Sequence
from typing import Any, NewType

from flask_jobs.secrets import errors

PrivateKey = NewType("PrivateKey", object)


def generate() -> tuple[str, str]:
    """Return the text of a new private key, and of its public key."""
    key = _pyrage().x25519.Identity.generate()
    return str(key), str(key.to_public())


def parse_private(text: str) -> PrivateKey:
    """Read an age or SSH private key, or raise `ValueError`."""
    pyrage = _pyrage()
    try:
        if text.startswith("-----"):
            return PrivateKey(pyrage.ssh.Identity.from_buffer(text.encode()))
        return PrivateKey(pyrage.x25519.Identity.from_str(text))
    except pyrage.IdentityError:
        raise ValueError("not a usable private key") from None


def public_of(key: PrivateKey) -> str | None:
    """Return the public half of an age key. pyrage cannot derive that of an SSH key."""
    to_public = getattr(key, "to_public", None)
    return str(to_public()) if to_public else None


def encrypt(plaintext: bytes, public_keys: Sequence[str]) -> bytes:
    """Encrypt so that any one of the keys can decrypt. A bad key raises `ValueError`."""
    return bytes(_pyrage().encrypt(plaintext, [_recipient(key) for key in public_keys]))


def decrypt(ciphertext: bytes, private_keys: Sequence[PrivateKey]) -> bytes | None:
    """Return the plaintext, or None if no key fits or the ciphertext is damaged."""
    pyrage = _pyrage()
    try:
        return bytes(pyrage.decrypt(ciphertext, list(private_keys)))
    except (pyrage.DecryptError, OSError):
        return None


def _recipient(public_key: str) -> object:
    pyrage = _pyrage()
    kind = pyrage.ssh if public_key.startswith("ssh-") else pyrage.x25519
    try:
        return kind.Recipient.from_str(public_key)
    except pyrage.RecipientError:
        raise ValueError(
            f"{public_key[:40]}... is mistyped, cut short, or an RSA key outside 2048 to 4096 bits"
        ) from None


def _pyrage() -> Any:
    return errors.load_extra("pyrage")
