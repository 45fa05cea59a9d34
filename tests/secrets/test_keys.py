"""Making, finding, granting, revoking and rotating keys."""

import os
import stat
import sys

import pytest

from flask_jobs.secrets import ConfigError
from tests.secrets.samples import DATA, edit, envelopes


@pytest.fixture
def readers(keys, load, monkeypatch, tmp_path):
    """Return the names of the containers that can load a file on their own."""

    def can_load(path, key_file):
        with monkeypatch.context() as patch:
            patch.setenv("JOBS_KEYS_DIR", str(tmp_path / "empty"))
            patch.setenv("JOBS_CONFIG_KEY", key_file.read_text())
            try:
                return load(path) == DATA
            except ConfigError:
                return False

    return lambda path: {file.stem for file in keys.iterdir() if can_load(path, file)}


def test_a_key_is_private_whatever_the_umask(secrets, keys):
    umask = os.umask(0)
    try:
        public = secrets("keygen", "production").splitlines()[-1]
    finally:
        os.umask(umask)
    assert stat.S_IMODE(keys.stat().st_mode) == 0o700
    assert stat.S_IMODE((keys / "production.key").stat().st_mode) == 0o600
    assert f"{public} production" in secrets("keys")


def test_a_key_is_never_overwritten(encrypted, secrets, load):
    assert "never overwritten" in secrets("keygen", "production", fails=True)
    assert load(encrypted) == DATA


@pytest.mark.parametrize("name", ["../up", "a/b", "", ".hidden", "a" * 65])
def test_a_keys_name_cannot_be_a_path(secrets, keys, name):
    assert "A key's name is" in secrets("keygen", name, fails=True)
    assert not keys.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CONFIG_HOME is for Linux")
def test_keys_go_to_the_config_folder_and_never_the_project(secrets, monkeypatch, tmp_path):
    monkeypatch.delenv("JOBS_KEYS_DIR")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home"))
    secrets("keygen", "a")
    assert (tmp_path / "home/flask-jobs/keys/a.key").exists()
    monkeypatch.setenv("XDG_CONFIG_HOME", "")
    assert "Set JOBS_KEYS_DIR" in secrets("keygen", "a", fails=True)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " "),
        lambda text: text.replace("\n", "\\n"),
        lambda text: f' "{text.strip()}" \n\n',
    ],
    ids=["bom", "crlf", "one line", "escaped", "quoted"],
)
@pytest.mark.parametrize("kind", ["age", "ssh"])
def test_a_key_works_however_it_was_copied(
    config, secrets, load, keys, ssh_key, monkeypatch, resave, kind
):
    secrets("keygen", "a")
    source = ssh_key("ed25519") if kind == "ssh" else keys / "a.key"
    secrets("encrypt", config, "db", "--key", f"{source}.pub" if kind == "ssh" else "a")
    text = resave(source.read_text())
    (keys / "a.key").write_bytes(text.encode())
    assert load(config) == DATA
    (keys / "a.key").unlink()
    monkeypatch.setenv("JOBS_CONFIG_KEY", text)
    assert load(config) == DATA


def test_a_key_file_in_utf_16_is_named(encrypted, load, keys):
    path = keys / "production.key"
    path.write_text(path.read_text(), encoding="utf-16")
    with pytest.raises(ConfigError, match=r"production\.key is not encoded as UTF-8.*UTF-16"):
        load(encrypted)


def test_a_stray_file_does_not_matter_while_a_key_fits(encrypted, load, keys):
    (keys / "notes.txt").write_bytes(b"\xff")
    assert load(encrypted) == DATA


@pytest.mark.parametrize(
    ("part", "cause"), [(slice(-3), "is damaged"), (slice(3, None), "neither")]
)
def test_a_damaged_key_is_reported_and_not_shown(encrypted, load, keys, monkeypatch, part, cause):
    private = (keys / "production.key").read_text().split()[-1]
    (keys / "production.key").unlink()
    monkeypatch.setenv("JOBS_CONFIG_KEY", private[part])
    with pytest.raises(ConfigError, match=f"JOBS_CONFIG_KEY.* {cause}") as caught:
        load(encrypted)
    assert private[20:40] not in str(caught.value)


@pytest.mark.parametrize("options", [["ed25519"], ["rsa", "-b", "2048"]], ids=lambda o: o[0])
def test_an_ssh_key_can_be_granted_and_revoked(
    encrypted, secrets, load, keys, ssh_key, monkeypatch, options
):
    private = ssh_key(*options)
    public = private.with_suffix(".pub")
    public.write_text(public.read_text(), encoding="utf-8-sig", newline="\r\n")
    secrets("grant", encrypted, "--key", public)
    (keys / "production.key").unlink()
    monkeypatch.setenv("JOBS_CONFIG_KEY", str(private))
    assert load(encrypted) == DATA
    assert "will not start here" in secrets("revoke", encrypted, "--key", "ada@laptop")
    with pytest.raises(ConfigError, match="do not fit"):
        load(encrypted)


def test_an_ssh_key_with_a_passphrase_is_explained(config, secrets, load, ssh_key, monkeypatch):
    private = ssh_key("ed25519", "-a", "1", passphrase="open sesame")
    secrets("encrypt", config, "db", "--key", private.with_suffix(".pub").read_text())
    monkeypatch.setenv("JOBS_CONFIG_KEY", str(private))
    with pytest.raises(ConfigError, match="passphrase"):
        load(config)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("prod", "production. Make one"),
        ("age1qqqq", "mistyped"),
        ("ecdsa-sha2-nistp256 AAAA", "Only age, SSH Ed25519 and SSH RSA"),
        ("AGE-SECRET-KEY-1QQQQ", "That is a private key"),
        ("config.toml", "Line 2 of config.toml is not a public key"),
    ],
)
def test_an_unusable_key_is_refused(encrypted, secrets, key, cause):
    assert cause in secrets("grant", encrypted, "--key", key, fails=True)


def test_revoking_names_the_secrets_of_a_section_that_is_being_edited(encrypted, secrets):
    secrets("grant", encrypted, "--key", secrets("keygen", "ada").splitlines()[-1])
    secrets("decrypt", encrypted, "db")
    assert "  db.DATABASE_URL\n" in secrets("revoke", encrypted, "--key", "ada")


def test_revoking_names_the_secrets_that_the_key_could_read(encrypted, secrets, readers):
    secrets("encrypt", encrypted, "mail", "--key", "production")
    public = secrets("keygen", "ada").splitlines()[-1]
    secrets("grant", encrypted, "--key", public)
    assert readers(encrypted) == {"production", "ada"}
    assert "db." not in secrets("revoke", encrypted, "mail", "--key", "ada")
    output = secrets("revoke", encrypted, "--key", "ada")
    assert "Old commits stay readable" in output
    assert output.endswith("  db.DATABASE_URL\n  db.POOL_SIZE\n  db.replica.password\n")
    assert readers(encrypted) == {"production"}
    assert "not among" in secrets("revoke", encrypted, "--key", "ada", fails=True)


def test_the_last_key_of_any_section_stays(encrypted, secrets):
    secrets("keygen", "ada")
    secrets("grant", encrypted, "--key", "ada")
    secrets("encrypt", encrypted, "mail", "--key", "ada")
    before = encrypted.read_bytes()
    assert "last key of section mail" in secrets("revoke", encrypted, "--key", "ada", fails=True)
    assert encrypted.read_bytes() == before


def test_after_rotation_only_the_new_key_reads(encrypted, secrets, readers, load):
    secrets("encrypt", encrypted, "mail", "--key", "production")
    secrets("keygen", "next")
    assert "mail.MAIL_PASSWORD" in secrets("rotate", encrypted, "--key", "next")
    assert readers(encrypted) == {"next"}
    assert load(encrypted) == DATA
    assert "Nothing to replace" in secrets("rotate", encrypted, "--key", "next")


def test_rotation_never_guesses_which_key_to_drop(encrypted, secrets, readers):
    secrets("keygen", "ada"), secrets("keygen", "next")
    secrets("grant", encrypted, "--key", "ada")
    for key in ["next", "production"]:
        assert "--old" in secrets("rotate", encrypted, "--key", key, fails=True)
    secrets("rotate", encrypted, "--key", "next", "--old", "production")
    assert readers(encrypted) == {"ada", "next"}


def test_a_value_merged_from_before_a_grant_is_caught_and_fixed(encrypted, secrets, readers):
    from_other_branch = envelopes(encrypted)[0]
    secrets("keygen", "ada")
    secrets("grant", encrypted, "--key", "ada")
    edit(encrypted, envelopes(encrypted)[0], from_other_branch)
    assert "as after a merge" in secrets("status", encrypted, "--check", fails=True)
    secrets("grant", encrypted, "--key", "ada")
    secrets("status", encrypted, "--check")
    assert readers(encrypted) == {"production", "ada"}
