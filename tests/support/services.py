"""Throwaway PostgreSQL, PgBouncer, MariaDB, Redis and nginx servers on loopback.

with PostgreSQL() as postgres, PgBouncer(postgres) as pooler:
    url = pooler.url_for(postgres.create_database())
"""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pymysql

from tests.support.processes import Process, free_port, is_listening
from tests.support.programs import find_program


def _unprivileged():
    """Return `Popen` options that drop root, as which PostgreSQL and PgBouncer refuse to run."""
    if os.geteuid() != 0:
        return {}
    import pwd

    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Service:
    """A server with its own folder and port, both kept from `stop()` to the next `start()`."""

    last_signal = "KILL"

    def __enter__(self):
        self.port = free_port()
        self.process = None
        self.folder = Path(tempfile.mkdtemp(prefix=f"flask-jobs-{type(self).__name__.lower()}-"))
        try:
            if account := _unprivileged():
                os.chown(self.folder, account["user"], account["group"])
            self._prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self.stop(immediate=True)
        shutil.rmtree(self.folder)

    def start(self):
        """Start the server, and return once it answers."""
        assert self.process is None, "The server is already started"
        self.process = Process(
            self._command(),
            log=self.folder / "server.log",
            cwd=self.folder,
            last_signal=self.last_signal,
            **_unprivileged(),
        )
        self.process.wait_until(self._is_ready, 60, f"{type(self).__name__} answered")

    def stop(self, *, immediate=False):
        """Stop the server cleanly or, if `immediate`, as a crash would."""
        if self.process is None:
            return
        with self.process as process:
            self.process = None
            if not immediate:
                process.send_signal(signal.SIGINT)
                process.wait(60)

    def _prepare(self):
        """Write what the server needs into its folder."""

    def _command(self):
        raise NotImplementedError

    def _is_ready(self):
        return is_listening(self.port)


class PostgreSQL(Service):
    """A cluster whose superuser, `postgres`, needs no password.

    `settings` are server parameters. Benchmarks want `fsync=True`.
    """

    # PostgreSQL's "immediate" shutdown. After SIGKILL its shared memory would stay allocated.
    last_signal = "QUIT"

    def __init__(self, *, fsync=False, **settings):
        self._programs = Path(find_program("initdb")).resolve().parent
        self._numbers = itertools.count(1)
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "max_connections": 200,
            "fsync": "on" if fsync else "off",
            **settings,
        }

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def execute(self, statement, database="postgres"):
        """Run one statement as the superuser, and return its rows."""
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def create_database(self, like=None):
        """Make an empty database, or a copy of the one at the URL `like`, and return its URL."""
        name, template = f"test_{next(self._numbers)}", urlsplit(like or "/template1").path[1:]
        # Copying the files is quicker than going through the WAL.
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY file_copy")
        return self.url(name)

    def drop_database(self, url):
        """Remove a database, closing whatever connections it still has."""
        self.execute(f"DROP DATABASE {urlsplit(url).path[1:]} WITH (FORCE)")

    def _prepare(self):
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale"]
        subprocess.run(
            [self._programs / "initdb", "--pgdata=data", "--no-sync", *options],
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            check=True,
            **_unprivileged(),
        )

    def _command(self):
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        return [self._programs / "postgres", "-D", "data", "-p", self.port, *settings]

    def _is_ready(self):
        try:
            return self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False


class PgBouncer(Service):
    """A pooler in transaction mode, in front of every database of `postgres`."""

    def __init__(self, postgres, *, pool_size=5):
        self._program = find_program("pgbouncer")
        self._postgres = postgres
        self._pool_size = pool_size

    def url_for(self, database_url):
        """Return the URL that reaches the same database through the pooler."""
        return urlsplit(database_url)._replace(netloc=f"postgres@127.0.0.1:{self.port}").geturl()

    def _prepare(self):
        lines = [
            "[databases]",
            f"* = host=127.0.0.1 port={self._postgres.port} user=postgres",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = any",
            "pool_mode = transaction",
            f"default_pool_size = {self._pool_size}",
            # Otherwise a quiet client keeps getting one connection, which hides session state.
            "server_round_robin = 1",
        ]
        config = self.folder / "pgbouncer.ini"
        config.write_text("\n".join(lines) + "\n")
        config.chmod(0o644)

    def _command(self):
        return [self._program, "pgbouncer.ini"]


class MariaDB(Service):
    """A server whose `root` needs no password, as the database of an app that is not for jobs."""

    def __init__(self):
        self._program = find_program("mariadbd")
        self._numbers = itertools.count(1)

    def execute(self, statement):
        with pymysql.connect(host="127.0.0.1", port=self.port, user="root") as connection:
            connection.cursor().execute(statement)

    def create_database(self):
        """Make an empty database and return its URL."""
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return f"mysql+pymysql://root@127.0.0.1:{self.port}/{name}"

    def _prepare(self):
        command = [find_program("mariadb-install-db"), *self._options(), "--skip-test-db"]
        command.append("--auth-root-authentication-method=normal")
        subprocess.run(command, cwd=self.folder, capture_output=True, check=True, **_unprivileged())

    def _options(self):
        return ["--no-defaults", f"--datadir={self.folder / 'data'}", "--innodb-log-file-size=8M"]

    def _command(self):
        address = ["--bind-address=127.0.0.1", f"--port={self.port}"]
        return [self._program, *self._options(), *address, f"--socket={self.folder / 'socket'}"]

    def _is_ready(self):
        try:
            self.execute("SELECT 1")
        except pymysql.OperationalError:
            return False
        return True


class Redis(Service):
    """A Redis server that keeps nothing on disk."""

    def __init__(self):
        self._program = find_program("redis-server")

    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def _command(self):
        return [self._program, "--bind", "127.0.0.1", "--port", self.port, "--save", ""]


class Nginx(Service):
    """A proxy that ends TLS, and serves the server on `upstream` under the prefix /shop."""

    last_signal = "TERM"

    def __init__(self, upstream):
        self._upstream = upstream

    def url(self):
        return f"https://127.0.0.1:{self.port}/shop"

    def _prepare(self):
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=shop -keyout key.pem -out cert.pem"
        command = [find_program("openssl"), *request.split()]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **_unprivileged())
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off; {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                server {{
                    listen 127.0.0.1:{self.port} ssl;
                    ssl_certificate cert.pem; ssl_certificate_key key.pem;
                    location /shop/ {{
                        proxy_pass {self._upstream}/;
                        proxy_set_header X-Forwarded-Host $http_host;
                        proxy_set_header X-Forwarded-Proto https;
                        proxy_set_header X-Forwarded-Prefix /shop;
                    }}
                }}
            }}""")

    def _command(self):
        return [find_program("nginx"), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]
