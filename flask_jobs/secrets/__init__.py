"""Encrypted sections in config files."""

from flask_jobs.secrets.masking import mask

__all__ = ["mask"]
