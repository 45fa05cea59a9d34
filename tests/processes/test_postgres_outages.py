"""Workers outlast a PostgreSQL that stops, and a link to it that falls silent."""

import selectors
import socket
import threading
import time
from contextlib import closing, suppress

import psycopg
import pytest

from flask_jobs.database.postgres import connecting
from flask_jobs.database.postgres.connecting import is_behind_pooler
from flask_jobs.model.errors import DatabaseError
from tests.support import driver
from tests.support.waiting import wait_until

APP = """
@jobs.job
def held(gate):
    note("began", gate=gate)
    wait_for(gate, current_run.sleep)
    note("ended", gate=gate)
    return gate
"""


class Link:
    """A loopback proxy. After `fall_silent`, its open connections swallow all that they get."""

    def __init__(self, target):
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._peers = {}
        self._silent = set()
        self._is_open = True
        self._thread = threading.Thread(target=self._relay)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._is_open = False
        self._thread.join()
        for end in (self._listener, *self._peers):
            end.close()

    def fall_silent(self):
        self._silent = set(self._peers)

    def _relay(self):
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            while self._is_open:
                for key, _ in selector.select(0.05):
                    if key.fileobj is self._listener:
                        self._accept(selector)
                    elif not self._pass_on(key.fileobj):
                        selector.unregister(key.fileobj)

    def _accept(self, selector):
        near = self._listener.accept()[0]
        far = socket.create_connection(("127.0.0.1", self._target))
        self._peers |= {near: far, far: near}
        for end in (near, far):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(end, selectors.EVENT_READ)

    def _pass_on(self, end):
        data = b""
        with suppress(OSError):
            data = end.recv(65536)
        with suppress(OSError):
            if end not in self._silent:
                self._peers[end].sendall(data) if data else self._peers[end].shutdown(
                    socket.SHUT_WR
                )
        return data


def test_an_outage_longer_than_the_lease_loses_and_repeats_nothing(make_project, own_postgres):
    with make_project(own_postgres.url()) as project:
        project.write(APP, JOBS_LEASE=3)
        ends_in_it, outlasts_it = project.app.held.enqueue_many([("during",), ("after",)])
        busy = project.worker()
        project.wait("began", 2)
        idle = project.worker()
        client = project.app.app.extensions["jobs"]
        wait_until(lambda: len(driver.status(client).workers) == 2)

        own_postgres.stop(immediate=True)
        project.open("during")
        [ended] = project.wait("ended")
        with pytest.raises(DatabaseError, match="Cannot use the jobs database"):
            driver.status(client)
        wait_until(lambda: time.time() > ended.at + 4, what="the leases to lapse")
        own_postgres.start()

        assert ends_in_it.wait(30).result == "during"
        wait_until(lambda: "The jobs worker works again" in idle.output)
        project.open("after")
        assert outlasts_it.wait(30).result == "after"
        assert len(project.notes("began")) == 2
        wait_until(lambda: len(driver.status(client).workers) == 2)
        assert driver.status(client).is_healthy
    for worker in (busy, idle):
        assert len(worker.output.splitlines()) <= 8
        assert "Traceback" not in worker.output


def test_a_silent_link_cannot_hang_a_worker(make_project, postgres, postgres_url):
    with make_project(postgres_url) as project, Link(postgres.port) as link:
        project.write(APP)
        linked = postgres_url.replace(f":{postgres.port}/", f":{link.port}/")
        runs = []
        for library in ("psycopg", "psycopg2"):
            url = linked.replace("postgresql:", f"postgresql+{library}:")
            project.worker(env={"FLASK_JOBS_DATABASE_URL": url, "FLASK_JOBS_THREADS": 1})
            runs.append(project.app.held.enqueue("gate"))
        project.wait("began", 2)
        link.fall_silent()
        project.open("gate")
        # Within the default lease, whatever number of dead connections the pool holds.
        assert [run.wait(55).result for run in runs] == ["gate", "gate"]
        assert len(project.notes("began")) == 2


def test_a_link_that_falls_silent_just_after_connecting_is_cut_too(postgres, monkeypatch):
    monkeypatch.setattr(connecting, "SILENCE", 0)
    with Link(postgres.port) as link:
        url = postgres.url().replace(f":{postgres.port}/", f":{link.port}/")
        with closing(psycopg.connect(url, autocommit=True)) as connection:
            link.fall_silent()
            with pytest.raises(connecting.NoAnswer):
                is_behind_pooler(connection)
