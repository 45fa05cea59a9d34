"""A script that uses the package, and prints what that replaced in Python and in SQLAlchemy.

It then replaces three things itself and prints again, to show that it would notice.
"""

import asyncio
import importlib
import json
import logging
import os
import socket
import sys
import tempfile
import threading
from pathlib import Path

import sqlalchemy
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from werkzeug.serving import make_server

WATCHED = {*sys.stdlib_module_names, "sqlalchemy"}
ABSENT = object()


def use_the_package():
    from flask_jobs import JobScheduler

    folder = tempfile.mkdtemp(dir=".")
    app = Flask(__name__, instance_path=str(Path(folder).resolve()))
    app.config.update(SQLALCHEMY_DATABASE_URI="sqlite:///shop.db", JOBS_MAX_POLL_INTERVAL=0.1)
    db, jobs = SQLAlchemy(app), JobScheduler(app)

    @jobs.job
    def plain():
        logging.getLogger("shop").warning("a line")
        return db.session.scalar(sqlalchemy.select(1))

    @jobs.job
    async def on_the_loop():
        return await asyncio.sleep(0, db.session.scalar(sqlalchemy.select(1)))

    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with app.app_context():
        runs = [plain.using(session=db.session).enqueue()]
        db.session.commit()
        runs += [plain.enqueue(), on_the_loop.enqueue()]
        assert [run.wait(30).result for run in runs] == [1, 1, 1]


def load_what_the_package_would():
    """A fork finds out, so that each module can be recorded before the package has seen it."""
    names = Path("modules.json")
    if os.fork() == 0:
        use_the_package()
        names.write_text(json.dumps(list(watched_modules())))
        os._exit(0)
    os.wait()
    for name in json.loads(names.read_text()):
        if name not in sys.modules:
            importlib.import_module(name)


def watched_modules():
    loaded = sys.modules.copy().items()
    return {name: module for name, module in loaded if name.partition(".")[0] in WATCHED}


def record():
    """The attributes of each watched module and of its classes."""
    owners = watched_modules()
    for module in list(owners.values()):
        for value in list(vars(module).values()):
            if isinstance(value, type) and str(value.__module__).partition(".")[0] in WATCHED:
                owners[f"{value.__module__}.{value.__qualname__}"] = value
    return {name: (owner, dict(vars(owner))) for name, owner in owners.items()}


def is_behaviour(value):
    """Modules change their own plain data, such as counters and caches, as they are used."""
    kind = type(value)
    is_ours = kind.__module__.startswith("flask_jobs")
    return callable(value) or hasattr(kind, "__get__") or is_ours


def replaced_since(recorded):
    for name, (owner, before) in recorded.items():
        after = dict(vars(owner))
        # A class's new attribute can hide an inherited one. A module's is only a lazy import.
        added = after.keys() if isinstance(owner, type) else set()
        for attribute in before.keys() | added:
            old, new = before.get(attribute, ABSENT), after.get(attribute, ABSENT)
            if old is not new and (is_behaviour(old) or is_behaviour(new)):
                yield f"{name}.{attribute}"


if __name__ == "__main__":
    load_what_the_package_would()
    recorded = record()
    use_the_package()
    by_package = set(replaced_since(recorded))

    recorded = record()
    os.getlogin = lambda: "nobody"
    socket.socket.listen = lambda self: None
    sqlalchemy.util.ThreadLocalRegistry.registry = property()
    by_script = set(replaced_since(recorded))
    Path("replaced.json").write_text(json.dumps([sorted(by_package), sorted(by_script)]))
