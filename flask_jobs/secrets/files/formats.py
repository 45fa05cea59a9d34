"""Choose how to read a config file, by its name."""

import re
from pathlib import Path

from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.files.document import Document
from flask_jobs.secrets.files.env_document import EnvDocument
from flask_jobs.secrets.files.syntax import Syntax
from flask_jobs.secrets.files.table_document import TableDocument

_ENV_NAME = re.compile(r"(^|[._-])(flask)?env($|[._-])", re.IGNORECASE)


def read_document(path: Path) -> Document:
    for syntax in Syntax:
        if path.suffix.lower() == syntax.value:
            return TableDocument.read(path, syntax)
    if _ENV_NAME.search(path.name):
        return EnvDocument.read(path)
    raise ConfigError(
        f"{path}: a config file's name must end in .toml or .json, "
        "or be like .env, .env.production or production.env."
    )
