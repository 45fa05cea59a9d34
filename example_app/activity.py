"""A `job_finished` receiver that keeps what the front page says about each job."""

from flask import Flask
from sqlalchemy.dialects.sqlite import insert

from example_app.extensions import db
from example_app.models import Activity, now
from flask_jobs import Run


def record(app: Flask, run: Run) -> None:
    if run.parent:  # Its parent sums it up.
        return
    latest = {"state": run.state.value, "summary": run.result or run.error or "", "at": now()}
    row = insert(Activity).values(job=run.job, **latest)
    db.session.execute(row.on_conflict_do_update(index_elements=[Activity.job], set_=latest))
    db.session.commit()
