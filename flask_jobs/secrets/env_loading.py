"""Load a .env file into the environment, decrypting what is encrypted."""

import os
from pathlib import Path

from flask_jobs import masking
from flask_jobs.secrets import env_syntax, env_values, keyring
from flask_jobs.secrets.env_document import EnvDocument
from flask_jobs.secrets.envelope import is_ciphertext
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.formats import read_document

# The environment belongs to the process, so these are the files of every app in it.
_paths: list[Path] = []


def load_env(path: str | os.PathLike[str] = ".env", *, missing_ok: bool = False) -> None:
    """Put the values of a .env file, decrypted, into `os.environ`.

    Call it before any code reads them. A relative path is looked for in the working folder and
    then in the folders above, as the `flask` command does. A variable that is already set wins and
    needs no private key, unless what it holds is this file's ciphertext.

    Raises `ConfigError` if a value cannot be read, or if there is no file and not `missing_ok`.
    """
    found = env_syntax.find(os.fspath(path))
    if found is None:
        if missing_ok:
            return
        where = "" if Path(path).is_absolute() else f" in {Path.cwd()} or a folder above it"
        raise ConfigError(
            f"There is no file {path}{where}. Give load_env its full path, "
            "or missing_ok=True if this host sets the variables itself."
        )
    document = read_document(Path(found))
    if not isinstance(document, EnvDocument):
        raise ConfigError(f"{found} is not a .env file. Load it with load_config(app, path).")
    _set_key_variables(document)
    os.environ.update(_new_variables(document))
    for name, written in document.data.items():
        # An inherited value is as secret as the file's, and a child process may have no key.
        if is_ciphertext(written) and name in os.environ:
            masking.remember((name,), os.environ[name])
    if document.path not in _paths:
        _paths.append(document.path)


def loaded_env_paths() -> tuple[Path, ...]:
    """Return the files that this process has loaded, in order."""
    return tuple(_paths)


def _set_key_variables(document: EnvDocument) -> None:
    """Let the file say where its key is under any server, as it can under `flask run`."""
    for name, value in env_values.written_values(document).items():
        if name in keyring.VARIABLES:
            os.environ.setdefault(name, value)


def _new_variables(document: EnvDocument) -> dict[str, str]:
    undecrypted = env_values.undecrypted_names(document)
    variables = {}
    for name, value in env_values.values_of(document).items():
        if name in undecrypted or name not in os.environ:
            if isinstance(value, ConfigError):
                raise value
            if not _fits_environment(name + value):
                raise ConfigError(
                    f"{document.path}: {name} has a character that this process's locale cannot "
                    "put in an environment variable. Use a UTF-8 locale, or set PYTHONUTF8=1."
                )
            variables[name] = value
    return variables


def _fits_environment(text: str) -> bool:
    """Check first, because the error that `os.environ` would raise holds the whole secret."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return False
    return True
