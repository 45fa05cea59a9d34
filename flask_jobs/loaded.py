"""Looks into packages that the app has loaded, so that one which has not need not pay for them."""

import sys
from typing import Any


def attribute(module: str, name: str) -> Any:
    """None unless the module is loaded that far. Another thread may be halfway through it."""
    return getattr(sys.modules.get(module), name, None)


def classes(module: str, *names: str) -> tuple[type, ...]:
    """For `isinstance`. No object is of a class that does not exist yet."""
    return tuple(found for name in names if (found := attribute(module, name)))
