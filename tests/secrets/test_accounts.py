"""`grant --user`, checked by reading as that user."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Reads Linux's access lists")


@pytest.fixture
def server_keys(monkeypatch, secrets):
    """A keys folder that other accounts can walk to, as they cannot to pytest's folders."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        monkeypatch.setenv("JOBS_KEYS_DIR", f"{folder}/keys")
        secrets("keygen", "production"), secrets("keygen", "other")
        yield Path(folder, "keys")


def can_read(account, path):
    command = ["ls" if path.is_dir() else "cat", str(path)]
    if os.geteuid() == 0:
        done = subprocess.run(command, user=account, group=65534, extra_groups=[], cwd="/")
    elif subprocess.run("sudo -n true", shell=True).returncode == 0:
        done = subprocess.run(["sudo", "-n", "-u", account, *command], cwd="/")
    else:
        pytest.skip("Reading as another account needs root or sudo")
    return done.returncode == 0


def test_only_that_account_can_read_only_that_key(server_keys, secrets):
    key = server_keys / "production.key"
    assert not can_read("nobody", key)
    secrets("grant", "--user", "nobody", "--key", "production")
    assert can_read("nobody", key)
    assert can_read("nobody", server_keys)
    assert not can_read("nobody", server_keys / "other.key")
    assert not can_read("daemon", key)


def test_a_second_grant_keeps_the_first_unless_chmod_took_it_away(server_keys, secrets):
    key = server_keys / "production.key"
    secrets("grant", "--user", "nobody", "--key", "production")
    secrets("grant", "--user", "daemon", "--key", "production")
    assert can_read("nobody", key)
    key.chmod(0o600)
    secrets("grant", "--user", "daemon", "--key", "production")
    assert can_read("daemon", key)
    assert not can_read("nobody", key)


def test_a_closed_parent_folder_is_named_and_stays_closed(server_keys, secrets):
    server_keys.parent.chmod(0o700)
    output = secrets("grant", "--user", "nobody", "--key", "production", fails=True)
    assert f"{server_keys.parent} is closed" in output
    assert server_keys.parent.stat().st_mode & 0o077 == 0


def test_an_unknown_account_or_key_is_named(server_keys, secrets):
    assert "no account" in secrets("grant", "--user", "no-such", "--key", "other", fails=True)
    assert "no key called 'account'" in secrets("grant", "--user", "nobody", fails=True)
