"""The types that a release publishes by name, so that a process without its code can read input."""

import operator
import types
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from pathlib import Path
from typing import Any
from uuid import UUID

from flask_jobs.model import kinds

_TYPES = (str, int, float, bool, bytes, date, datetime, time, timedelta, Decimal, Path, UUID)
_BY_NAME = {kind.__name__: kind for kind in (*_TYPES, types.NoneType)}


def names_of(hint: Any) -> list[str]:
    """One for each choice of a union. Empty unless all of them are simple."""
    choices = kinds.choices_of(hint)
    is_simple = all(choice in _BY_NAME.values() for choice in choices)
    return [choice.__name__ for choice in choices] if is_simple else []


def hint_of(names: list[str]) -> Any:
    if not names:
        return Any
    choices: list[Any] = [_BY_NAME[name] for name in names]
    return reduce(operator.or_, choices)
