"""An app that writes down where and when server detection starts and stops it.

Tests copy it to `app.py` in their own folder, with lines of their own added.
"""

import json
import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from flask import Flask, request

from flask_jobs.hosts import servers
from flask_jobs.hosts.servers import polling

loaded = False


def record(event, **facts):
    with Path("events.jsonl").open("a") as events:
        events.write(json.dumps({"event": event, "pid": os.getpid(), **facts}) + "\n")


def linger():
    """Give a wrong start several chances to happen."""
    time.sleep(polling.FIRST_PAUSE * 4)


class Probe:
    def __init__(self, app):
        self.app = app
        self.server = None
        self.lock = threading.Lock()

    def start(self, server, by="watch"):
        with self.lock:
            if self.server and by == "request":
                return
            self.server = server
        self.record("start", by=by, loaded=loaded, start_id=server.start_id, name=server.name)

    def stop(self, server):
        self.record("stopping")
        time.sleep(float(os.environ.get("DRAIN", 0)))
        with ThreadPoolExecutor() as executor:
            executor.submit(self.record, "stop").result()

    def record(self, event, **facts):
        state = {"time": self.server.time_to_stop(), "stopping": self.server.is_stopping()}
        record(event, app=self.app.name, **state, **facts)

    def before_request(self):
        if not self.server and (server := servers.first_request(request.environ, self.stop)):
            self.start(server, by="request")


def create_app(name="probe"):
    app = Flask(name)
    probe = app.extensions["probe"] = Probe(app)
    servers.watch(app, probe.start, probe.stop)
    app.before_request(probe.before_request)
    app.get("/", endpoint="pid")(lambda: str(os.getpid()))
    return app


app = create_app()


def in_child():
    create_app("child").test_client().get("/")
    if multiprocessing.current_process().name == "fork":
        assert servers.first_request({"SERVER_SOFTWARE": "inherited"}, print) is None
    linger()


@app.get("/children/<method>")
def children(method):
    child = multiprocessing.get_context(method).Process(target=in_child, name=method)
    child.start()
    child.join()
    return str(child.exitcode)


@app.get("/until-stopping")
def until_stopping():
    probe = app.extensions["probe"]
    probe.record("request")
    while not probe.server.is_stopping():
        time.sleep(0.01)
    time.sleep(0.5)
    probe.record("noticed")
    return ""


@app.cli.command()
def custom():
    linger()


linger()
loaded = True
record("loaded")
