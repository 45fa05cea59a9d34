"""A command that root runs leaves nothing that the app's own user cannot open."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from flask_jobs.database.sqlite import permissions

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can act for another user.")

USER, GROUP = 1234, 5678


@pytest.fixture
def home(tmp_path):
    """The app's folder. Root's umask is a strict one."""
    (home := tmp_path / "home").mkdir()
    os.chown(home, USER, GROUP)
    umask = os.umask(0o077)
    yield home
    os.umask(umask)


@pytest.fixture
def cli(jobs, make_app, cli_for, home):
    jobs.job(repr)
    app = make_app(None)
    app.instance_path = str(home / "var" / "instance")
    return cli_for(app)


def access(folder):
    """The owner, group and mode of everything in it."""
    found = {path.name: path.stat() for path in folder.rglob("*")}
    return {name: (f.st_uid, f.st_gid, f.st_mode & 0o777) for name, f in found.items()}


@contextmanager
def acting_as(user, groups):
    own_groups = os.getgroups()
    os.setgroups(groups)
    os.setegid(user)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(own_groups)


@pytest.mark.parametrize(
    ("owner", "mode", "for_folders", "for_files"),
    [(USER, 0o755, 0o700, 0o600), (0, 0o775, 0o770, 0o660), (USER, 0o777, 0o700, 0o600)],
    ids=["the user's folder", "a group's", "open to all"],
)
def test_what_is_new_belongs_to_those_who_may_write_to_the_folder(
    cli, home, owner, mode, for_folders, for_files
):
    os.chown(home, owner, GROUP)
    home.chmod(mode)
    cli("list")
    cli(f"backup {home}/backups/nightly.db")

    files = ["jobs.location", "nightly.db", *(f"jobs.sqlite3{end}" for end in ("", "-wal", "-shm"))]
    assert access(home) == {
        **dict.fromkeys(["var", "instance", "backups"], (owner, GROUP, for_folders)),
        **dict.fromkeys(files, (owner, GROUP, for_files)),
    }


def test_a_restore_into_a_folder_that_was_lost_is_the_users(cli, home, tmp_path):
    cli("list")
    cli(f"backup {tmp_path}/nightly.db")
    (home / "var").rename(tmp_path / "lost")
    cli(f"restore {tmp_path}/nightly.db")
    assert access(home) == {
        "var": (USER, GROUP, 0o700),
        "instance": (USER, GROUP, 0o700),
        "jobs.sqlite3": (USER, GROUP, 0o600),
    }


def test_a_file_that_is_replaced_keeps_its_owner_and_mode(cli, home, tmp_path):
    backup, file = tmp_path / "nightly.db", home / "var" / "instance" / "jobs.sqlite3"
    cli("list")
    cli(f"backup {backup}")
    for path in (backup, file):
        os.chown(path, 4321, 8765)
        path.chmod(0o640)
    cli(f"backup {backup}")
    cli(f"restore {backup}")
    assert access(tmp_path)["nightly.db"] == access(home)["jobs.sqlite3"] == (4321, 8765, 0o640)


@pytest.mark.parametrize(("user", "expected"), [(USER, (USER, 0o600)), (4321, (GROUP, 0o660))])
def test_only_a_guest_shares_a_new_file_with_the_folders_group(home, monkeypatch, user, expected):
    home.chmod(0o775)
    monkeypatch.chdir(home)  # These users cannot pass through the folders above it.
    with acting_as(user, [GROUP]):
        permissions.make_file(Path("jobs.sqlite3"), 0o600)
    assert access(home) == {"jobs.sqlite3": (user, *expected)}
