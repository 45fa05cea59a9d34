"""What counts as a secret, and how it is hidden in text."""

from flask_jobs.masking.masker import (
    MASK,
    Masker,
    has_secret,
    mask,
    never_mask,
    remember,
    remember_secrets_in,
    secrets_in,
    was_decrypted,
)
from flask_jobs.masking.secret_names import is_secret

__all__ = [
    "MASK",
    "Masker",
    "has_secret",
    "is_secret",
    "mask",
    "never_mask",
    "remember",
    "remember_secrets_in",
    "secrets_in",
    "was_decrypted",
]
