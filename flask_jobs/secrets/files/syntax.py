"""Turn TOML and JSON text into data."""

import json
import tomllib
from collections import Counter
from collections.abc import Iterator
from enum import Enum
from typing import Any

from flask_jobs.secrets.names import Name, spell

MAX_DEPTH = 50
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


class Syntax(Enum):
    """The language of a config file. Its methods raise `ValueError` for bad text."""

    TOML = ".toml"
    JSON = ".json"

    def parse(self, text: str) -> dict[str, Any]:
        """Read a whole file."""
        try:
            if self is Syntax.TOML:
                data = tomllib.loads(text)
            else:
                data = json.loads(text, object_pairs_hook=_without_repeats)
            if not isinstance(data, dict):
                raise ValueError("it must be one object, in curly braces")
            if any(len(name) > MAX_DEPTH for name, _ in walk(data)):
                raise ValueError(_TOO_DEEP)
        except RecursionError:
            raise ValueError(_TOO_DEEP) from None
        return data

    def parse_literal(self, literal: str) -> Any:
        """Read one value, as it would be written after a name."""
        # Reading it both bare and in an array rules out a comment or a second value after it.
        if self is Syntax.TOML:
            data = self.parse(f"bare = {literal}\nlisted = [{literal}]")
        else:
            data = self.parse(f'{{"bare": {literal}, "listed": [{literal}]}}')
        return data["bare"]


def walk(value: object, name: Name = ()) -> Iterator[tuple[Name, object]]:
    """Yield everything in the data that is not a table or an array, with its name."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from walk(item, (*name, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from walk(item, (*name, index))
    else:
        yield name, value


def look_up(data: Any, name: Name) -> Any:
    """Return what the data holds under a name."""
    for part in name:
        data = data[part]
    return data


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"{spell((key,))} appears twice in one object")
    return table
