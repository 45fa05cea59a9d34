"""Load a .env file into the environment, decrypting what is encrypted."""

import os
from pathlib import Path

from flask_jobs import masking
from flask_jobs.secrets import env_syntax, env_values, keyring
from flask_jobs.secrets.env_document import EnvDocument
from flask_jobs.secrets.envelope import holds_envelope, is_ciphertext
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.formats import read_document
from flask_jobs.secrets.passed_values import Values, decrypted_variables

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
    if found := env_syntax.find(os.fspath(path)):
        _load_file(Path(found))
    elif missing_ok:
        _set(decrypted_variables(has_file=False), {}, [])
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
    for name, value in env_values.written_values(document).items():
        if name in keyring.VARIABLES:
            os.environ.setdefault(name, value)
    copied, values = env_values.copied_names(document), env_values.values_of(document)
    values = {name: v for name, v in values.items() if name in copied or name not in os.environ}
    encrypted = [name for name, written in document.data.items() if is_ciphertext(written)]
    _set(decrypted_variables(), values, encrypted)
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
