"""Takes the time limits of Celery's prefork pool off a task, for which Celery has no option."""

from typing import Any


class WithoutTimeLimits:
    """A mixin for Celery's `Request`.

    The pool reads a limit of 0 as "use the default", and keeps the timer of a long limit until it
    is up. So both limits are cleared on the pool's own record of the task. Celery overrides the
    public method that makes that record, which leaves the attribute where it stores it.
    """

    _pool_result: Any = None

    @property
    def _apply_result(self) -> Any:
        return self._pool_result

    @_apply_result.setter
    def _apply_result(self, reference: Any) -> None:
        self._pool_result = reference
        if reference and hasattr(result := reference(), "_soft_timeout"):
            result._soft_timeout = result._timeout = 0
