"""What the app has loaded: optional packages, which we never import ourselves, and objects."""

import gc
import sys
from typing import Any, TypeVar


def attribute(module: str, name: str) -> Any:
    """None unless the module is loaded that far. Another thread may be halfway through it."""
    return getattr(sys.modules.get(module), name, None)


def classes(module: str, *names: str) -> tuple[type, ...]:
    """For `isinstance`. A class that is not loaded is left out, since it can have no instances."""
    return tuple(found for name in names if (found := attribute(module, name)))


# Finds objects that nothing public leads to, such as an app's `scoped_session`.

T = TypeVar("T")


def instances_of(kind: type[T]) -> list[T]:
    """It looks at every object in the process, apart from those that `gc.freeze` has set aside."""
    kinds = [kind]
    for each in kinds:
        kinds += each.__subclasses__()
    return [found for found in gc.get_referrers(*kinds) if type(found) in kinds]
