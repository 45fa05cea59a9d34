"""A small shop that shows Flask-Jobs at work. `make demo` serves it."""

import os
from pathlib import Path
from typing import Any

from flask import Flask

from example_app import activity, sample_data, settings, views
from example_app.extensions import db, jobs
from example_app.work import billing, catalog, housekeeping, newsletter, orders  # noqa: F401
from flask_jobs import job_finished


def create_app(**config: Any) -> Flask:
    """The shop keeps all its files in the folder `SHOP_INSTANCE`, by default `instance/`."""
    folder = os.environ.get("SHOP_INSTANCE")
    app = Flask(__name__, instance_path=str(Path(folder).absolute()) if folder else None)
    settings.load(app)
    app.config.from_prefixed_env()
    app.config.update(config)

    db.init_app(app)
    jobs.init_app(app)
    job_finished.connect(activity.record, app)
    app.register_blueprint(views.shop)
    app.register_blueprint(jobs.blueprint)

    with app.app_context():
        db.create_all()
        sample_data.fill_if_empty()
        db.engine.dispose()  # A server that forks must not pass connections on.
    return app
