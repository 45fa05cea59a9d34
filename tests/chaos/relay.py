"""A loopback TCP relay in front of PostgreSQL, which cuts connections on demand."""

import re
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

_COMMIT = b"COMMIT\0"
# psycopg sends a statement's text once when it prepares it, and from then on only its name.
_PARSE = re.compile(rb"P.{4}(_pg3_\d+)\0([^\0]*\0)", re.DOTALL)
_BIND = re.compile(rb"B.{4}\0(_pg3_\d+)\0", re.DOTALL)


class Relay:
    def __init__(self, database_url):
        url = urlsplit(database_url)
        self._server = ("127.0.0.1", url.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._clients = set()
        self._losses = []
        port = self._listener.getsockname()[1]
        self.url = url._replace(netloc=f"{url.username}@127.0.0.1:{port}").geturl()

    def __enter__(self):
        _start(self._accept)
        return self

    def __exit__(self, *exc_info):
        _shut(self._listener)
        self._listener.close()
        self.cut_all()

    def cut_all(self):
        for client in list(self._clients):
            _shut(client)

    def lose_answer(self, to=b"UPDATE flask_jobs.runs"):
        """Let the next transaction that has this text commit, and cut it off before the answer.

        Returns an event that is set once that has happened.
        """
        self._losses.append((to, happened := threading.Event()))
        return happened

    def _accept(self):
        with suppress(OSError):
            while True:
                _start(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        self._clients.add(client)
        with suppress(OSError), client, socket.create_connection(self._server) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = _start(_pass_on, server, client)
            with suppress(OSError):
                self._pass_on_requests(client, server)
            with suppress(OSError):
                server.shutdown(socket.SHUT_WR)  # What it has been sent, it still carries out.
            answers.join()
        self._clients.discard(client)

    def _pass_on_requests(self, client, server):
        marked, prepared = None, {}
        while data := client.recv(65536):
            prepared.update(_PARSE.findall(data))
            text = prepared[bind[1]] if (bind := _BIND.match(data)) else data
            if self._losses:
                marked = next((loss for loss in self._losses if loss[0] in text), marked)
            if text.endswith(_COMMIT):
                with suppress(ValueError):  # Unless this connection is the first to get here.
                    self._losses.remove(marked)
                    _shut(client)
                    server.sendall(data)
                    marked[1].set()
                    return
                marked = None
            server.sendall(data)


def _pass_on(source, target):
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    _shut(target)


def _shut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _start(target, *args):
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread
