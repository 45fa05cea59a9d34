"""`load_env`: from a .env file and the environment to decrypted variables."""

import functools
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from flask_jobs import masking
from flask_jobs.secrets.decrypting import decrypt_envelope, decrypt_variable
from flask_jobs.secrets.envelope import IN_TEXT, holds_envelope, is_ciphertext
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.files import env_document
from flask_jobs.secrets.files.env_document import EnvDocument
from flask_jobs.secrets.files.formats import read_document
from flask_jobs.secrets.keys import keyring
from flask_jobs.secrets.keys.keyring import Keyring

Values = dict[str, str | ConfigError]
"""Each variable's value, or the error to raise if that value is needed."""


# Work out the values of a .env file, which are the same whoever has loaded it first.


_PASSED = "JOBS_DECRYPTED"
"""Tells a child process which of the values that it inherits are secrets, where no file does."""

# The environment belongs to the process, so these are the files of every app in it.
_paths: list[Path] = []


def load_env(path: str | os.PathLike[str] = ".env", *, missing_ok: bool = False) -> None:
    """Put the values of a .env file, decrypted, into `os.environ`.

    Call it before any code reads them. A relative path is looked for in the working folder and
    then in the folders above, as the `flask` command does. A variable that is already set wins and
    needs no private key. Ciphertext that the environment holds is decrypted, even with no file.

    Raises `ConfigError` if a value cannot be read, or if there is no file and not `missing_ok`.
    """
    if found := env_document.find_env_file(os.fspath(path)):
        _load_file(Path(found))
    elif missing_ok:
        _set(_decrypted_variables(has_file=False), {}, [])
    else:
        where = "" if Path(path).is_absolute() else f" in {Path.cwd()} or a folder above it"
        raise ConfigError(
            f"There is no file {path}{where}. Give load_env its full path, "
            "or missing_ok=True if this host sets the variables itself."
        )


def loaded_env_paths() -> tuple[Path, ...]:
    """Return the files that this process has loaded, in order."""
    return tuple(_paths)


def _load_file(path: Path) -> None:
    document = read_document(path)
    if not isinstance(document, EnvDocument):
        raise ConfigError(f"{path} is not a .env file. Load it with load_config(app, path).")
    # The file may say where its key is under any server, as it can under `flask run`.
    for name, value in _written_values(document).items():
        if name in keyring.VARIABLES:
            os.environ.setdefault(name, value)
    copied, values = _copied_names(document), values_of(document)
    values = {name: v for name, v in values.items() if name in copied or name not in os.environ}
    encrypted = [name for name, written in document.data.items() if is_ciphertext(written)]
    _set(_decrypted_variables(), values, encrypted)
    if document.path not in _paths:
        _paths.append(document.path)


def _set(passed: Values, from_file: Values, encrypted: list[str]) -> None:
    """Set all or none, and mask those that were passed as ciphertext or are `encrypted`."""
    secrets = os.environ.get(_PASSED, "").split()
    secrets += [n for n in passed if n not in from_file and holds_envelope(os.environ[n])]
    texts = {_PASSED: " ".join(secrets)} if secrets else {}
    for name, value in (passed | from_file).items():
        if isinstance(value, ConfigError):
            raise value
        if not _fits_environment(name + value):
            raise ConfigError(
                f"{name} has a character that this process's locale cannot put in an environment "
                "variable. Use a UTF-8 locale, or set PYTHONUTF8=1."
            )
        texts[name] = value
    os.environ.update(texts)
    for name in encrypted + secrets:
        masking.remember((name,), os.environ.get(name))


def _fits_environment(text: str) -> bool:
    """Check first, because the error that `os.environ` would raise holds the whole secret."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return False
    return True


# Decrypt the ciphertext that the environment holds, as when Compose passes it without its file.


def _decrypted_variables(*, has_file: bool = True) -> Values:
    """Return those that hold ciphertext.

    With no file to say which others came with them, also return each that refers to a variable
    that is set, since systemd and `docker run` leave `${NAME}` as it is.
    """
    environment, keyring = dict(os.environ), Keyring()
    names = {name for name, text in environment.items() if holds_envelope(text)}
    if names and not has_file:
        for name in filter(str.isidentifier, environment):  # A shell's functions are not.
            if (environment.keys() - {name}) & set(env_document.references(environment[name])):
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
        inner = (environment.keys() - outer) & set(env_document.references(text))
        return env_document.expand(text, {each: value_of(each, outer | {each}) for each in inner})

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
            return env_document.parse(f"NAME={text}")[0].value or ""
    return text


def values_of(document: EnvDocument) -> Values:
    """Return the value of each of the file's lines, whether or not the environment overrides it."""
    keyring = Keyring()

    @functools.cache
    def decrypted(name: str, value: str) -> str:
        if is_ciphertext(value):
            return document.parse_literal(decrypt_envelope(document, (name,), value, keyring))
        return value

    environment, copied = {**os.environ, **_decrypted_variables()}, _copied_names(document)
    overrides = {name: value for name, value in environment.items() if name not in copied}
    values = _expanded(document, decrypted, overrides, {})
    # What an earlier `load_env` has set, as in a parent process, is no override either.
    overrides = {name: value for name, value in overrides.items() if value != values.get(name)}
    values = _expanded(document, decrypted, overrides, {})
    for name, value in values.items():
        if isinstance(value, str) and is_ciphertext(document.data[name]):
            masking.remember((name,), value)
    return values


def _written_values(document: EnvDocument) -> dict[str, str]:
    """Return what the `flask` command makes of the file, ciphertext and all."""
    outside = {name: value for name, value in os.environ.items() if name not in document.data}
    values = _expanded(document, lambda _, value: value, {}, outside)
    return {name: value for name, value in values.items() if isinstance(value, str)}


def _copied_names(document: EnvDocument) -> set[str]:
    """Return the variables that hold what another program made of this file. They override nothing.

    The `flask` command replaces each `${NAME}`, by ciphertext too. systemd leaves it as it is, and
    `docker run` also keeps quotes and comments.
    """
    copies = set(_written_values(document).items())
    for statement in document.statements:
        if statement.name and statement.value is not None:
            rest_of_line = document.text[statement.start :].partition("\n")[0]
            copies |= {(statement.name, statement.value), (statement.name, rest_of_line.strip())}
    ciphertexts = [s.value for s in document.statements if is_ciphertext(s.value)]
    return {
        name
        for name, value in os.environ.items()
        if (name, value) in copies
        or (name in document.data and any(ciphertext in value for ciphertext in ciphertexts))
    }


def _expanded(
    document: EnvDocument,
    read: Callable[[str, str], str],
    overrides: Mapping[str, str | ConfigError],
    fallbacks: Mapping[str, str],
) -> Values:
    """`${NAME}` is an override, or else an earlier line of the file, or else a fallback."""
    values: Values = {}
    known = {**fallbacks, **overrides}
    for statement in document.statements:
        if (name := statement.name) is None:
            continue
        if statement.value is None:
            values.pop(name, None)
        else:
            try:
                values[name] = env_document.expand(read(name, statement.value), known)
            except ConfigError as unreadable:
                values[name] = unreadable
        known[name] = overrides.get(name, values.get(name, ""))
    return values
