"""Where the SQLite file of an app that names no jobs database is, or will be."""

import os
import re
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from flask import Flask

from flask_jobs.compat import call_site
from flask_jobs.database.sqlite import permissions
from flask_jobs.log import logger

_RELEASE_FOLDER = re.compile(r"/releases/(v?\d[^/]*|[0-9a-f]{7,40})/", re.IGNORECASE)
_NOTE = ".location"


def file_name(namespace: str | None) -> str:
    return f"jobs-{namespace}.sqlite3" if namespace else "jobs.sqlite3"


def in_instance_folder(app: Flask, name: str) -> Path:
    """The file of that name in the instance folder, whichever folder the app was started from."""
    usual, as_flask_has_it = _instance_folder(app) / name, Path(app.instance_path, name)
    if usual.exists() or not as_flask_has_it.exists():
        return usual
    # A file in the working directory is kept, unless a project that lives there has noted it.
    return usual if as_flask_has_it.with_suffix(_NOTE).exists() else as_flask_has_it


def choose(app: Flask, name: str, app_file: str | None) -> Path:
    """An existing file is kept. A new one goes beside the app's own SQLite file, if it has one."""
    usual = in_instance_folder(app, name)
    if app_file is None or usual.exists():
        return usual
    return (_instance_folder(app) / app_file).with_name(name)


def why_a_new_one_is_unsafe(path: Path) -> str | None:
    if os.environ.get("WEBSITE_SITE_NAME"):
        return "WEBSITE_SITE_NAME is set, and on Azure App Service the disk is temporary or shared"
    return why_a_deploy_loses(path)


def why_a_deploy_loses(path: Path) -> str | None:
    if _RELEASE_FOLDER.search(real := path.resolve().as_posix()):
        return f"{real} is in the folder of one release, and the next would start without it"
    return None


def log_creation(path: Path) -> None:
    # A warning, because by default Python drops anything less.
    logger.warning("Made a new, empty jobs database: %s", path)


def note(app: Flask, path: Path) -> None:
    """Write down in the instance folder where the app's file is."""
    folder, noted = _instance_folder(app), _note_of(app, path.name)
    with suppress(OSError, ValueError):
        if not noted.exists() or last_used(app, path.name) != path:
            permissions.make_file(noted, 0o666)
            noted.write_text(f"{path.name if path.parent == folder else path}\n", encoding="utf-8")


def last_used(app: Flask, name: str) -> Path:
    """The file that the app had, although the URL of its own database may have changed since."""
    usual, noted = in_instance_folder(app, name), _note_of(app, name)
    if usual.exists() or not noted.exists():
        return usual
    return noted.parent / noted.read_text(encoding="utf-8-sig").strip()


def _note_of(app: Flask, name: str) -> Path:
    return (_instance_folder(app) / name).with_suffix(_NOTE)


def _instance_folder(app: Flask) -> Path:
    """Flask puts it in the working directory for a script, or a name that it cannot import."""
    known: dict[str, Path] = app.extensions.setdefault("jobs.instance_folders", {})
    if app.instance_path not in known:  # In `init_app`, before the working directory can change.
        folder = Path(app.instance_path)
        if folder == Path.cwd() / "instance" and not _is_importable(app.import_name):
            folder = _project_folder(app) / "instance"
        known[app.instance_path] = folder
    return known[app.instance_path]


def _is_importable(name: str) -> bool:
    try:
        return find_spec(name.partition(".")[0]) is not None
    except (ImportError, ValueError):
        return False


def _project_folder(app: Flask) -> Path:
    """The folder of the file that made the app or, if that is in a package, the one above it."""
    module = sys.modules.get(app.import_name)
    names = vars(module) if module else call_site.globals_of_caller()
    if not (file := names.get("__file__")):
        return Path.cwd()  # An interactive interpreter.
    depth = len(package.split(".")) if (package := names.get("__package__")) else 0
    return Path(file).resolve().parents[depth]
