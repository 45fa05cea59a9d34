"""Reads optional packages only if the app has imported them, so that we never import them."""

import sys
from typing import Any


def attribute(module: str, name: str) -> Any:
    """None unless the module is loaded that far. Another thread may be halfway through it."""
    return getattr(sys.modules.get(module), name, None)


def classes(module: str, *names: str) -> tuple[type, ...]:
    """For `isinstance`. A class that is not loaded is left out, since it can have no instances."""
    return tuple(found for name in names if (found := attribute(module, name)))
