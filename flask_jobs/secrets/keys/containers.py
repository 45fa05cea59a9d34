"""Key containers: the files, outside the project, that hold private keys."""

import getpass
import os
import platform
import re
from pathlib import Path

import click

from flask_jobs.secrets import disk
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.keys import age
from flask_jobs.secrets.keys.public_keys import PublicKey

ACCOUNT = "account"
FOLDER_VARIABLE = "JOBS_KEYS_DIR"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_AGE_KEY = re.compile(r"AGE-SECRET-KEY-\w*", re.IGNORECASE)
_SSH_KEY = re.compile(r"(-----BEGIN [A-Z ]+-----)([^-]*)(-----END [A-Z ]+-----)")


def keys_folder() -> Path:
    """Return `JOBS_KEYS_DIR`, or else a folder in this account's config folder."""
    if folder := os.environ.get(FOLDER_VARIABLE, "").strip():
        return Path(os.path.expanduser(folder)).absolute()  # noqa: PTH111 (never raises)
    return Path(click.get_app_dir("flask-jobs"), "keys")


def key_files() -> list[Path]:
    """List the files in the keys folder that may hold a private key."""
    folder = keys_folder()
    try:
        paths = sorted(folder.iterdir())
        return [p for p in paths if p.is_file() and p.suffix != ".pub" and p.name[0] != "."]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise ConfigError(f"Cannot read {folder}: {error.strerror}.") from None


def find(name: str) -> Path | None:
    """Return the file of the container with this name, if there is one."""
    return next((path for path in key_files() if name in (name_of(path), path.name)), None)


def name_of(path: Path) -> str:
    return path.name.removesuffix(".key")


def create(name: str) -> Path:
    """Make a container with a new key in it."""
    name = name.removesuffix(".key")
    if not _NAME.fullmatch(name):
        raise ConfigError(
            "A key's name is up to 64 letters, digits, dots, dashes and underscores, "
            "and starts with a letter or digit."
        )
    if existing := find(name):
        raise ConfigError(f"{existing} exists, and a key is never overwritten. Use another name.")
    path = keys_folder() / f"{name}.key"
    if not path.is_absolute():
        # It would land in the working folder, and from there in a commit.
        raise ConfigError("This account has no config folder. Set JOBS_KEYS_DIR to one for keys.")
    private, public = age.generate()
    disk.create_private(path, f"# public key: {public}\n{private}\n")
    return path


def account_keys() -> tuple[tuple[PublicKey, ...], Path | None]:
    """Return this account's own public key, and its file if it had to be made just now."""
    if path := find(ACCOUNT):
        return public_keys_in(path), None
    path = create(ACCOUNT)
    return public_keys_in(path), path


def warning_for_new(path: Path) -> str:
    return (
        f"The private key is in {path}. Back it up and never commit it: "
        "if it is lost, so are the values that only it can read."
    )


def public_keys_in(path: Path) -> tuple[PublicKey, ...]:
    """Return the public halves of the age keys in a container."""
    halves = map(age.public_of, private_keys_in(disk.read_text(path), str(path)))
    label = _account_label() if name_of(path) == ACCOUNT else name_of(path)
    keys = tuple(PublicKey(text, label) for text in halves if text)
    if not keys:
        raise ConfigError(f"{path} is a private SSH key. Give its .pub file to --key.")
    return keys


def holds_private_key(text: str) -> bool:
    return bool(_AGE_KEY.search(text)) or "PRIVATE KEY" in text


def private_keys_in(text: str, source: str) -> list[age.PrivateKey]:
    """Read the private keys in some text, however its lines were joined or ended on the way."""
    found = _AGE_KEY.findall(text) + [
        "\n".join([begin, *body.split(), end, ""])
        for begin, body, end in _SSH_KEY.findall(text.replace("\\n", "\n"))
    ]
    if not holds_private_key(text):
        raise ConfigError(f"{source} holds no private key.")
    try:
        keys = [age.parse_private(key) for key in found]
    except ValueError:
        keys = []
    if not keys:
        raise ConfigError(
            f"The key in {source} is damaged, has a passphrase, "
            "or is not an age, SSH Ed25519 or SSH RSA key."
        )
    return keys


def _account_label() -> str:
    """Tell this account's key from a colleague's, in the way that SSH does."""
    try:
        return f"{getpass.getuser()}@{platform.node()}"
    except (KeyError, OSError):  # A container's user may have no name.
        return ACCOUNT
