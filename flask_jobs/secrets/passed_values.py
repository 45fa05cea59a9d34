"""Decrypt the ciphertext that the environment holds, as when Compose passes it without its file."""

import os
import re
from contextlib import suppress
from functools import partial

from flask_jobs.secrets import env_syntax
from flask_jobs.secrets.decrypting import decrypt_variable
from flask_jobs.secrets.envelope import IN_TEXT, holds_envelope
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.keyring import Keyring

Values = dict[str, str | ConfigError]
"""Each variable's value, or the error to raise if that value is needed."""


def decrypted_variables(*, has_file: bool = True) -> Values:
    """Return those that hold ciphertext.

    With no file to say which others came with them, also return each that refers to a variable
    that is set, since systemd and `docker run` leave `${NAME}` as it is.
    """
    environment, keyring = dict(os.environ), Keyring()
    names = {name for name, text in environment.items() if holds_envelope(text)}
    if names and not has_file:
        for name in filter(str.isidentifier, environment):  # A shell's functions are not.
            if (environment.keys() - {name}) & set(env_syntax.references(environment[name])):
                names.add(name)

    def decrypted(name: str, envelope: re.Match[str]) -> str:
        source, value = decrypt_variable(name, envelope[0], keyring)
        # The ciphertext of another variable stands where the file has a reference to that.
        is_reference = source != name and source in environment
        return f"${{{source}}}" if is_reference else value

    def value_of(name: str, outer: set[str]) -> str:
        if name not in names:
            return environment[name]
        text = IN_TEXT.sub(partial(decrypted, name), _unquoted(environment[name]))
        inner = (environment.keys() - outer) & set(env_syntax.references(text))
        return env_syntax.expand(text, {each: value_of(each, outer | {each}) for each in inner})

    values: Values = {}
    for name in sorted(names):
        try:
            values[name] = value_of(name, {name})
        except ConfigError as unreadable:
            values[name] = unreadable
    return values


def _unquoted(text: str) -> str:
    """`docker run` passes a line's quotes and its comment too."""
    if text.lstrip().startswith(('"', "'")):
        with suppress(ValueError):
            return env_syntax.parse(f"NAME={text}")[0].value or ""
    return text
