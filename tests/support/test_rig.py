"""The rig's own promises, on which the other tests rest."""

import sys

import psycopg
import pytest
import redis

from tests.support.processes import is_listening
from tests.support.waiting import wait_until


@pytest.mark.parametrize("immediate", [False, True])
def test_postgres_keeps_its_data_and_address_through_a_restart(own_postgres, immediate):
    own_postgres.execute("CREATE TABLE kept AS SELECT 42")
    own_postgres.stop(immediate=immediate)
    assert not is_listening(own_postgres.port)
    own_postgres.start()
    assert own_postgres.execute("SELECT * FROM kept") == [(42,)]
    assert ("automatic recovery" in own_postgres.process.output) == immediate


def test_pgbouncer_lends_a_connection_for_one_transaction_only(pgbouncer_url):
    with (
        psycopg.connect(pgbouncer_url, autocommit=True) as first,
        psycopg.connect(pgbouncer_url, autocommit=True) as second,
    ):
        first.execute("SET work_mem = '7MB'")
        assert second.execute("SHOW work_mem").fetchone() == ("7MB",)


def test_redis_starts_empty(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        assert client.dbsize() == 0


def test_a_service_ends_when_its_owner_is_killed(spawn):
    script = """
import os, shutil
from tests.support.services import Redis
with Redis() as server:
    print(server.port)
    shutil.rmtree(server.folder)
    os.kill(os.getpid(), 9)
"""
    owner = spawn([sys.executable, "-c", script])
    assert owner.wait() == -9
    wait_until(lambda: not is_listening(int(owner.output)), what="Redis to end")


@pytest.mark.parametrize(("ci", "outcome"), [("", "1 skipped"), ("true", "1 failed")])
def test_a_missing_program_is_a_skip_except_in_ci(spawn, tmp_path, ci, outcome):
    (tmp_path / "test_it.py").write_text(
        "from tests.support.programs import find_program\n"
        "def test_it(): find_program('no-such-program')\n"
    )
    command = [sys.executable, "-m", "pytest", "-ra", "-p", "tests.support.reporting"]
    run = spawn(command, env={"CI": ci, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1})
    run.wait()
    assert outcome in run.output
    assert "Install it with" in run.output
