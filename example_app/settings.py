"""Loads the shop's config file, and makes it on the first start.

A real project commits its encrypted file, and calls only `load_config`. This one cannot, because
everyone who clones it needs a secret and a key of their own.
"""

import secrets
import tempfile
from pathlib import Path
from string import Template

from flask import Flask

from flask_jobs import load_config
from flask_jobs.secrets import encrypt_loaded_section


def load(app: Flask) -> None:
    path = Path(app.instance_path, "config.toml")
    if not path.exists():
        _create(app, path)
    load_config(app, path)


def _create(app: Flask, path: Path) -> None:
    template = Template(Path(app.root_path, "config.template.toml").read_text(encoding="utf-8"))
    path.parent.mkdir(parents=True, exist_ok=True)
    # The file is plain only inside this private folder, and gets its place once it is encrypted.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft, scratch = Path(folder, path.name), Flask(__name__)
        draft.write_text(template.substitute(secret_key=secrets.token_hex()), encoding="utf-8")
        load_config(scratch, draft)
        encryption = encrypt_loaded_section(scratch, draft, "secrets")
        draft.replace(path)
    app.logger.warning("Made %s. %s", path, encryption.message)
