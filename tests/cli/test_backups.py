"""`backup` and `restore` refuse what would lose something, and `doctor` finds a damaged file."""

import gc
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from flask_jobs import JobsError
from flask_jobs.admin import tokens
from flask_jobs.database import disks
from flask_jobs.database.sqlite import SQLite
from flask_jobs.database.sqlite.backups import back_up
from flask_jobs.lifecycle import attempts
from flask_jobs.model.steps import StepRecord
from flask_jobs.store import claims, steps


@pytest.fixture
def file(jobs, shop, tmp_path):
    jobs.job(repr).enqueue_many([(f"run {number}",) for number in range(200)])
    shop.extensions["jobs"].database.close()
    return tmp_path / "jobs.sqlite3"


def damage(file):
    """Change a value in the table and not in its index, which no ordinary query notices."""
    file.write_bytes(file.read_bytes().replace(b"repr1defaultready", b"rep?1defaultready"))


def test_a_backup_is_private_and_replaces_the_last_one(jobs, cli, file, tmp_path):
    target = tmp_path / "nightly.db"
    cli(f"backup {target}")
    jobs.job(repr).enqueue(1)
    jobs.backup(target)
    with closing(sqlite3.connect(target)) as copy:
        assert copy.execute("SELECT count(*) FROM flask_jobs_runs").fetchone() == (201,)
    assert target.stat().st_mode & 0o777 == 0o600
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("name", ["jobs.sqlite3", "notes.txt", "shop.db"])
def test_a_backup_overwrites_nothing_else(cli, file, tmp_path, name):
    (tmp_path / "notes.txt").write_text("Not a database.")
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.execute("CREATE TABLE orders (id)")
    before = (tmp_path / name).read_bytes()
    assert "is not a backup of jobs" in cli(f"backup {tmp_path / name}", code=1).stderr
    assert (tmp_path / name).read_bytes() == before


def test_a_missing_file_or_folder_is_named(cli, file, tmp_path):
    assert "There is no file" in cli(f"restore {tmp_path}/none.db", code=1).stderr
    assert "nobody's home folder" in cli("backup ~backups/jobs.db", code=1).stderr
    cli(f"backup {tmp_path}/new/jobs.db")
    assert "Cannot write" in cli(f"backup {tmp_path}/new/jobs.db/jobs.db", code=1).stderr
    assert "the jobs database itself" in cli(f"restore {file}", code=1).stderr


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (damage, "it is damaged"),
        (lambda file: file.write_bytes(file.read_bytes()[:50_000]), "malformed"),
        (lambda file: file.write_text("Not a database." * 10), "not a database"),
        (lambda file: file.write_bytes(b""), "no tables"),
    ],
)
def test_a_bad_backup_is_not_restored(jobs, cli, file, tmp_path, spoil, cause):
    jobs.backup(backup := tmp_path / "backup.db")
    spoil(backup)
    assert cause in cli(f"restore {backup}", code=1).stderr
    assert len(jobs.runs.list(limit=500)) == 200


def test_a_file_that_the_app_shares_is_not_restored_over(jobs, cli, file, tmp_path):
    jobs.backup(backup := tmp_path / "backup.db")
    with closing(sqlite3.connect(file)) as shop:
        shop.execute("CREATE TABLE orders (id)")
    assert "also holds other tables" in cli(f"restore {backup}", code=1).stderr


def test_litestreams_tables_are_not_the_apps(jobs, cli, file, tmp_path):
    with closing(sqlite3.connect(file)) as litestream:
        litestream.execute("CREATE TABLE _litestream_seq (id INTEGER PRIMARY KEY, seq INTEGER)")
        litestream.execute("CREATE TABLE _litestream_lock (id INTEGER)")
    for _ in range(2):
        jobs.backup(backup := tmp_path / "backup.db")
    jobs.job(len).enqueue("later")
    cli(f"restore {backup}")
    assert len(jobs.runs.list(limit=500)) == 200


@pytest.mark.parametrize("was_running", [True, False])
def test_an_attempt_that_began_before_a_restore_can_store_nothing(
    jobs, shop, cli, file, tmp_path, was_running
):
    database, ids = shop.extensions["jobs"].database, [jobs.runs.list()[0].id]
    options = {"starting": ids, "at_most_once": False, "sensitive": False}
    if not was_running:
        cli(f"backup {tmp_path}/jobs.db")
    [before] = database.write(attempts.take, ids, "worker", **options)
    if was_running:
        cli(f"backup {tmp_path}/jobs.db")
    cli(f"restore {tmp_path}/jobs.db")
    if not was_running:
        [again] = database.write(attempts.take, ids, "worker", **options)
        assert again.claims == before.claims

    assert not database.write(claims.holds, before)
    assert not database.write(steps.save_if_held, StepRecord(before.id, 1, "step", "pay"), before)
    assert ("worker" in database.read(claims.holders)) != was_running


def test_a_restore_does_not_bring_back_a_revoked_token(jobs, shop, cli, file, tmp_path):
    shop.register_blueprint(jobs.blueprint)
    revoked, kept = (cli(f"token {scope}").stdout.strip() for scope in ("api", "tick"))
    cli(f"backup {tmp_path}/jobs.db")
    cli("token api --revoke")
    cli(f"restore {tmp_path}/jobs.db")

    assert not tokens.opens(shop.extensions["jobs"], tokens.Scope.API, revoked)
    assert tokens.opens(shop.extensions["jobs"], tokens.Scope.TICK, kept)


def test_on_postgresql_both_name_pg_dump(make_app, postgres_url, cli_for):
    for command in ("backup", "restore"):
        assert "pg_dump" in cli_for(make_app(postgres_url))(f"{command} jobs.db", code=1).stderr


def test_doctor_notices_corruption(cli, file):
    damage(file)
    report = cli.json("doctor", code=1)
    assert "is corrupt" in report["problems"][0]["text"]
    assert "flask jobs restore" in report["problems"][0]["advice"]


@pytest.mark.parametrize(("kind", "name"), [("nfs4", "NFS"), ("cifs", "SMB"), ("ext4", None)])
def test_doctor_reports_a_network_disk(cli, file, tmp_path, monkeypatch, kind, name):
    mounts = tmp_path / "mounts"
    mounts.write_text(f"files:/ / nfs rw 0 0\nfiles:/shop {tmp_path} {kind} rw 0 0\n")
    monkeypatch.setattr(disks, "_MOUNTS", mounts)
    problems = cli.json("doctor", code=1)["problems"]
    found = [p["text"].split()[5] for p in problems if p["fault"] == "network_disk"]
    assert found == ([f"{name},"] if name else [])


def test_a_backup_does_not_overwrite_the_database_of_a_stopped_app(make_app, cli, file, tmp_path):
    other = make_app(f"sqlite:///{tmp_path / 'blog.db'}").extensions["jobs"].database
    other.prepare()
    other.close()
    with pytest.raises(JobsError, match="not a backup"):
        back_up(SQLite(file), tmp_path / "blog.db")


def test_apps_that_come_and_go_leave_no_descriptors_behind(file):
    def descriptors_after_one_more():
        SQLite(file).prepare()
        gc.collect()
        return len(list(Path("/proc/self/fd").iterdir()))

    counts = [descriptors_after_one_more() for _ in range(5)]
    assert counts[-1] <= counts[1]
