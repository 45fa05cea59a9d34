"""Which of the arguments that code and config give a schedule must not be stored."""

import os
from collections.abc import Mapping
from typing import Any

from flask_jobs import masking
from flask_jobs.masking.spellings import SHORTEST
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.schedules import Fields
from flask_jobs.model.values import declared
from flask_jobs.model.values.declared import Place


class SecretArguments:
    """Those that would be masked, those that hold a variable's value, and all of a sensitive job.

    Any variable counts, since its name need not tell that it is a secret.
    """

    def __init__(self, config: Mapping[str, Any]) -> None:
        variables = [(name, value.strip()) for name, value in os.environ.items()]
        named = [*variables, *((n, v.strip()) for n, v in config.items() if isinstance(v, str))]
        self._sources = [
            *(pair for pair in variables if len(pair[1]) >= SHORTEST),
            *(pair for pair in named if masking.is_secret(*pair)),
        ]

    def of(self, job: JobInfo, fields: Fields) -> dict[Place, Any]:
        """From now on, errors and log lines have them masked too: no run holds them to tell."""
        secrets = {}
        for place, value in declared.arguments(fields).items():
            name, text = job.parameters.annotations.of(place)[0], repr(value)
            sources = [source for source in self._sources if _holds(value, text, source[1])]
            for pair in [(name, value), *sources]:
                masking.remember_secrets_in(*pair)
            is_masked = masking.has_secret(name, value) or masking.mask(text) != text
            if sources or is_masked or job.options.sensitive or fields.get("sensitive"):
                secrets[place] = value
        return secrets


def _holds(value: object, text: str, part: str) -> bool:
    """A folder does not count: a path would be a secret only where `PWD` or `HOME` is in it."""
    is_inside = repr(part)[1:-1] in text if len(part) >= SHORTEST else str(value) == part
    return is_inside and not os.path.isdir(part)  # noqa: PTH112  It never raises.
