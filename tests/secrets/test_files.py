"""Writes are all or nothing, and leave no plain text lying about."""

import os
import signal
import stat
import subprocess
import sys

import pytest

from flask_jobs.secrets import ConfigError, disk
from flask_jobs.secrets.files.formats import read_document
from tests.secrets.samples import DATA, TOML, envelopes

KILLED_AT = """
import os, signal, sys
from flask_jobs.secrets.cli import secrets

function, when, *arguments = sys.argv[1:]
real = getattr(os, function)

def die(*args, **kwargs):
    if when == "after":
        real(*args, **kwargs)
    os.kill(os.getpid(), signal.SIGKILL)

setattr(os, function, die)
secrets(arguments)
"""


def kill_during(function, when, *arguments):
    done = subprocess.run([sys.executable, "-c", KILLED_AT, function, when, *arguments])
    assert done.returncode == -signal.SIGKILL


@pytest.fixture(params=["unnamed", "named"])
def _either_staging(request, monkeypatch):
    if request.param == "named":
        monkeypatch.setattr(disk, "_stage_unnamed", lambda *_: False)


@pytest.mark.parametrize(
    ("function", "when", "gone"),
    [
        ("fsync", "before", "next"),
        ("replace", "before", "next"),
        ("replace", "after", "production"),
    ],
)
def test_a_killed_rotation_is_wholly_old_or_wholly_new(
    encrypted, secrets, load, keys, project, function, when, gone
):
    secrets("encrypt", encrypted, "mail", "--key", "production")
    secrets("keygen", "next")
    kill_during(function, when, "rotate", "config.toml", "--key", "next")
    (keys / f"{gone}.key").unlink()
    assert load(encrypted) == DATA
    assert not any(b"hunter2" in path.read_bytes() for path in project.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has files without a name")
def test_a_decrypt_killed_while_writing_leaves_no_file(encrypted, project):
    kill_during("fsync", "after", "decrypt", "config.toml", "db")
    assert list(project.iterdir()) == [encrypted]
    assert len(envelopes(encrypted)) == 3


@pytest.mark.usefixtures("_either_staging")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444], ids=oct)
def test_mode_owner_and_links_are_kept(config, secrets, project, mode):
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(config, *owner)
    config.chmod(mode)
    link = project / "link.toml"
    link.symlink_to(config)
    secrets("encrypt", link, "db")
    status = config.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (mode, *owner)
    assert link.is_symlink()
    assert len(envelopes(config)) == 3


@pytest.mark.usefixtures("_either_staging")
def test_a_change_made_meanwhile_is_not_lost(config, project):
    edited = read_document(config).with_value(("db", "MINE"), "1")
    config.write_text(TOML + "THEIRS = 2\n")
    with pytest.raises(ConfigError, match="changed by something else"):
        edited.save()
    assert config.read_text() == TOML + "THEIRS = 2\n"
    assert list(project.iterdir()) == [config]


@pytest.mark.usefixtures("_either_staging")
def test_a_full_disk_changes_nothing(encrypted, secrets, project, keys, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in secrets("decrypt", encrypted, "db", fails=True)
    assert "No space left" in secrets("keygen", "new", fails=True)
    assert len(envelopes(encrypted)) == 3
    assert [*project.iterdir(), *keys.iterdir()] == [encrypted, keys / "production.key"]


def test_a_file_is_never_made_too_large_to_load(config, secrets, monkeypatch):
    monkeypatch.setattr(disk, "MAX_BYTES", 1000)
    assert "would grow past the limit" in secrets("encrypt", config, "db", fails=True)
    assert config.read_text() == TOML
