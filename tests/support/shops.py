"""An app with Flask-SQLAlchemy, in each layout of its own database and the jobs database."""

import pytest
import sqlalchemy as sa
from flask_sqlalchemy import SQLAlchemy

from flask_jobs.client.outbox.moving import Sweeper
from flask_jobs.model.values import codec
from flask_jobs.store import steps

LAYOUTS = [  # The app's main database, and the jobs database.
    ("sqlite", "sqlite"),
    ("sqlite", "the same"),
    ("sqlite with its own BEGIN", "sqlite"),
    ("postgresql", "the same"),
    ("postgresql", "sqlite"),
    ("mariadb", "sqlite"),
    ("mariadb", "postgresql"),
]


class Shop:
    """An app that has a table of rows in each of its databases."""

    def __init__(self, app, jobs):
        self.jobs, self.client, self.db = jobs, app.extensions["jobs"], SQLAlchemy(app)
        self.models = [self._model(bind) for bind in [None, *app.config["SQLALCHEMY_BINDS"]]]
        self.ship = jobs.on("paid", name="ship")(lambda label: None)

    def _model(self, bind):
        columns = {
            "id": sa.Column(sa.Integer, primary_key=True),
            "label": sa.Column(sa.String(20)),
            "count": sa.Column(sa.Integer),
        }
        return type(f"Row{bind or ''}", (self.db.Model,), {"__bind_key__": bind, **columns})

    def stored(self, target):
        """The labels of its runs and of the target's notifications, as others see them."""
        unread = self.client.database.read(steps.unread, target.id, 1000)
        runs = self.jobs.runs.list(job="ship", limit=1000)
        found = [run.kwargs["label"] for run in runs if run != target]
        return sorted(found + [codec.decode(each.value) for each in unread])

    def has_row(self, model, label):
        with self.db.session.session_factory() as session:
            return bool(session.scalar(sa.select(model.id).filter_by(label=label)))


def send_begin_ourselves(engine):
    """SQLAlchemy's recipe for real savepoints on SQLite."""
    sa.event.listen(engine, "connect", lambda driver, _: setattr(driver, "isolation_level", None))
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))


@pytest.fixture(params=LAYOUTS, ids=" and ".join)
def make_shop(request, make_app, jobs, tmp_path):
    def url_of(kind, name):
        if kind == "mariadb":
            return request.getfixturevalue("mariadb").create_database()
        if kind == "postgresql":
            return request.getfixturevalue("postgres_url").replace(":", "+psycopg:", 1)
        return f"sqlite:///{tmp_path / name}"

    def make(binds):
        main, of_jobs = request.param
        url = url_of(main, "shop.db")
        app = make_app(
            url if of_jobs == "the same" else url_of(of_jobs, "jobs.db"),
            SQLALCHEMY_DATABASE_URI=url,
            SQLALCHEMY_BINDS={"sales": url_of("sqlite", "sales.db")} if binds == 2 else {},
        )
        shop = Shop(app, jobs)
        contexts.append((context := app.app_context(), shop))
        context.push()
        if main == "sqlite with its own BEGIN":
            send_begin_ourselves(shop.db.engine)
        shop.db.create_all()
        jobs.schedules.list()  # Stores the listener, as a worker does when it starts.
        return shop

    contexts = []
    yield make
    for context, shop in contexts:
        Sweeper.of(shop.client).close()
        disconnect(shop)
        context.pop()


def disconnect(shop):
    for engine in shop.db.engines.values():
        engine.dispose()
