"""Finds objects that nothing public leads to, such as an app's `scoped_session`."""

import gc
from typing import TypeVar

T = TypeVar("T")


def instances_of(kind: type[T]) -> list[T]:
    """It looks at every object in the process, apart from those that `gc.freeze` has set aside."""
    kinds = [kind]
    for each in kinds:
        kinds += each.__subclasses__()
    return [found for found in gc.get_referrers(*kinds) if type(found) in kinds]
