"""The exception for every mistake in a config file, a key or a command."""


class ConfigError(Exception):
    """Says what is wrong, where, and what to do. It never quotes a value or a private key."""
