"""Encrypted values in .env, TOML and JSON files."""

from flask_jobs.masking import MASK, mask
from flask_jobs.secrets.env_loading import load_env
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.keys.public_keys import PublicKey
from flask_jobs.secrets.loaded import Encryption, encrypt_loaded_section, loaded_files
from flask_jobs.secrets.loading import load_config
from flask_jobs.secrets.sections import ConfigFile, Section, Setting

__all__ = [
    "MASK",
    "ConfigError",
    "ConfigFile",
    "Encryption",
    "PublicKey",
    "Section",
    "Setting",
    "encrypt_loaded_section",
    "load_config",
    "load_env",
    "loaded_files",
    "mask",
]
