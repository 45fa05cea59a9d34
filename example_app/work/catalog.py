"""Product imports: one on a schedule from config, and one as a named run with progress."""

import math
from dataclasses import asdict
from pathlib import Path
from uuid import UUID

from flask import current_app

from example_app.extensions import db, jobs
from example_app.feed import FeedError, read_feed
from example_app.models import Product
from flask_jobs import Fail, current_run

_STEPS = 20


@jobs.job
def import_feed() -> str:
    """`JOBS_SCHEDULES` says when."""
    return _import(Path(current_app.root_path, current_app.config["PRODUCT_FEED"]))


def upload_path(upload: UUID) -> Path:
    return Path(current_app.instance_path, "uploads", f"{upload}.csv")


@jobs.job
def import_upload(upload: UUID) -> str:
    """The file stays if this fails or is interrupted, for the next attempt."""
    path = upload_path(upload)
    summary = _import(path, seconds=current_app.config["UPLOAD_SECONDS"])
    path.unlink()
    return summary


def _import(path: Path, seconds: float = 0) -> str:
    try:
        items = read_feed(path)
    except FeedError as error:
        raise Fail(str(error)) from None  # Trying again would not mend the file.
    size = math.ceil(len(items) / _STEPS)
    for start in range(0, len(items), size):
        batch = items[start : start + size]
        for item in batch:
            db.session.merge(Product(**asdict(item)))
        db.session.commit()
        current_run.progress(start + len(batch), len(items))
        current_run.message("imported", name=batch[-1].name)
        current_run.sleep(seconds * len(batch) / len(items))
    return f"Products imported: {len(items):,}"
