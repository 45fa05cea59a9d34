"""`jobs.runs`: finding runs, and changing many at once."""

import builtins
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypedDict, Unpack
from uuid import UUID

from flask_jobs.client import commands
from flask_jobs.client.client import Client
from flask_jobs.client.commands import Command
from flask_jobs.client.run import Run
from flask_jobs.client.selection import Selection
from flask_jobs.log import logger
from flask_jobs.model import limits
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.schedule_fields import Named, name_of
from flask_jobs.model.values import validators
from flask_jobs.store import runs, search
from flask_jobs.timing import Duration


class Matching(TypedDict, total=False):
    """Which runs are meant. What is left out, or None, matches all."""

    job: object
    """A job, or its name."""
    state: str | None
    """A state, or one of the three kinds of queued: "ready", "later" and "blocked"."""
    queue: str | None
    schedule: str | Named | None
    category: str | None
    name: str | None
    parent: Run | str | None
    """The run that gathers them, or its id."""
    parent_step: int | None
    """With `parent`: the number of the gather."""
    key: str | int | UUID | None
    since: Duration | datetime | None
    """Those that were enqueued, started or finished within that long, or from then on."""
    search: str | None
    """The start of the id; part of the job, name, category, queue, key or schedule; or a whole
    value in the arguments or `meta`. In any letter case. It finds nothing that is hidden."""
    error: str | None
    """Part of the error, in any letter case. It finds no sensitive run."""
    argument: object
    """One of its arguments, by position or by name. None is refused, since it is a value too."""
    meta: Mapping[str, object] | None
    """Entries that its `meta` has."""
    waiting_for: str | None
    """The topic of the `wait_for` that it is at."""


class Discarded(int):
    """How many runs `discard_all` has deleted."""

    left = 0
    """How many still match: they are unfinished, or another run needs them."""


class Runs:
    def __init__(self, client: Client) -> None:
        self._client = client

    def get(self, run_id: str | None) -> Run | None:
        """The run with this id, or None."""
        run_id = validators.lookup_key("run_id", run_id)
        record = self._client.database.read(runs.as_stored, run_id.lower()) if run_id else None
        return Run(self._client, record) if record else None

    def find(self, name: str | None) -> Run | None:
        """The newest run with this name, or None."""
        found = self.list(name=name, limit=1) if validators.lookup_key("name", name) else []
        return found[0] if found else None

    def list(
        self, *, limit: int = 100, before: Run | str | None = None, **matching: Unpack[Matching]
    ) -> builtins.list[Run]:
        """Matching runs, newest first. For the next page, pass the last one as `before`."""
        limit = validators.parse_value("limit", limit, validators.whole_number(1, limits.PAGE_SIZE))
        before_id = before.id if isinstance(before, Run) else before
        return self._select(matching, before_id).newest(limit)

    def count(self, **matching: Unpack[Matching]) -> int:
        return self._select(matching).size()

    def retry_all(self, **matching: Unpack[Matching]) -> int:
        """Retry the matching runs, and count them. With no `state`, that is the failed ones."""
        return commands.apply(self._select(matching), Command.RETRY).total

    def cancel_all(self, **matching: Unpack[Matching]) -> int:
        """Cancel the matching runs that have not finished, and count them."""
        return commands.apply(self._select(matching), Command.CANCEL).total

    def discard_all(self, **matching: Unpack[Matching]) -> Discarded:
        """Delete the matching runs that have finished, and count them and those that are left."""
        selection = self._select(matching)
        deleted = Discarded(commands.apply(selection, Command.DISCARD).total)
        deleted.left = selection.size()
        if deleted.left:
            text = "discard_all has left %d matching runs, which are unfinished or still needed."
            logger.warning(text, deleted.left)
        return deleted

    def notify_all(self, topic: str, value: object = None, **matching: Unpack[Matching]) -> int:
        """Notify the matching runs that have not finished, and count them."""
        return commands.notify(self._select(matching), topic, value).changed

    def _select(self, matching: Matching, before: str | None = None) -> Selection:
        named = {field: name_of(matching.get(field)) for field in ("job", "schedule")}
        return Selection(self._client, {**matching, **named}, before)


def run_starting_with(client: Client, prefix: str) -> Run | None:
    """For operators. An app's own look-ups need the whole id, which cannot be guessed."""
    prefix = prefix.strip().lower()
    if not re.fullmatch("[0-9a-f]{4,25}", prefix):
        return None
    found = client.database.read(search.starting_with, prefix, 2)
    if len(found) > 1:
        raise InvalidValue("run", f"several ids begin with {prefix}. Give more of it.")
    return Run(client, found[0]) if found else None


def typed_selection(
    client: Client, filters: Mapping[str, Any], before: str | None = None
) -> Selection:
    """For filters that an operator has typed, who may shorten the id of a `parent`."""
    parent = run_starting_with(client, filters.get("parent") or "")
    filters = {**filters, "parent": parent or filters.get("parent")}
    return Selection(client, filters, before, is_typed=True)
