"""`encrypt`, `decrypt`, `set` and `status`."""

import os
import shlex
import subprocess
import sys

import pytest

from tests.secrets.samples import DATA, TOML, edit, envelopes

FLASK_SECRETS = [sys.executable, "-m", "flask", "secrets"]


def test_the_commands_work_when_the_app_cannot_start(config, project, load):
    (project / "app.py").write_text("raise RuntimeError('broken')")
    subprocess.run([*FLASK_SECRETS, "encrypt", "config.toml", "db"], check=True)
    assert len(envelopes(config)) == 3
    assert load(config) == DATA


def test_encrypting_hides_values_and_keeps_the_rest(encrypted):
    text = encrypted.read_text()
    assert "hunter2" not in text
    assert "correct horse" not in text
    assert '"  # Ask before changing.\n' in text
    assert text.endswith(TOML[TOML.index("\n# Everything else.") :])


def test_the_accounts_key_is_made_once_with_a_warning(config, secrets, keys):
    first = secrets("encrypt", config, "db")
    assert str(keys / "account.key") in first
    assert "if it is lost" in first
    assert "lost" not in secrets("encrypt", config, "mail")


def test_encrypting_again_touches_only_what_is_plain(encrypted, secrets, keys, load):
    before = encrypted.read_bytes(), envelopes(encrypted)
    assert "already encrypted" in secrets("encrypt", encrypted, "db")
    assert encrypted.read_bytes() == before[0]
    edit(encrypted, "\n# Everything", "NEW = 5\n\n# Everything")
    assert "Encrypted 1 value" in secrets("encrypt", encrypted, "db")
    assert envelopes(encrypted)[:3] == before[1]
    assert load(encrypted)["db"]["NEW"] == 5
    assert not (keys / "account.key").exists()


def test_encrypt_does_not_change_a_sections_keys(encrypted, secrets):
    secrets("keygen", "other")
    assert "rotate" in secrets("encrypt", encrypted, "db", "--key", "other", fails=True)


def test_encrypt_warns_of_keys_that_the_new_section_shuts_out(encrypted, secrets):
    assert "but not this: production" in secrets("encrypt", encrypted, "mail")


def test_ciphertext_is_never_encrypted_again(encrypted, secrets):
    output = secrets("set", encrypted, "db", "COPY", stdin=envelopes(encrypted)[0], fails=True)
    assert "encrypted twice" in output


@pytest.mark.parametrize("command", ["encrypt", "decrypt"])
def test_a_wrong_section_lists_the_sections(config, secrets, keys, command):
    assert "Its sections: db, mail." in secrets(command, config, "DB", fails=True)
    assert "It is in section db" in secrets(command, config, "POOL_SIZE", fails=True)
    assert not keys.exists()


def test_decrypt_prints_the_command_that_undoes_it(encrypted, secrets):
    status = secrets("status", encrypted)
    command = shlex.split(secrets("decrypt", encrypted, "db").splitlines()[-1])
    assert "hunter2" in encrypted.read_text()
    secrets(*command[2:])
    assert secrets("status", encrypted) == status


def test_decrypt_changes_nothing_if_one_value_is_damaged(encrypted, secrets):
    edit(encrypted, envelopes(encrypted)[-1], "ENC[age,")
    before = encrypted.read_bytes()
    assert "db.replica.password is damaged" in secrets("decrypt", encrypted, "db", fails=True)
    assert encrypted.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "stdin", "value"),
    [
        ([], b"s3cret\n", "s3cret"),
        ([], b"\xef\xbb\xbfs3cret\r\n", "s3cret"),
        ([], b" 007 ", " 007 "),
        ([], 'é"\\\x7f\nline two\n\n'.encode(), 'é"\\\x7f\nline two\n'),
        (["--literal"], b"[1, true]\n", [1, True]),
        (["--literal"], b'""', ""),
    ],
)
def test_set_needs_only_the_public_keys(encrypted, secrets, load, keys, options, stdin, value):
    hidden = keys.rename(keys.with_name("elsewhere"))
    for name in ["NEW", "POOL_SIZE", "replica.password", "replica.user"]:
        secrets("set", encrypted, "db", name, *options, stdin=stdin)
    hidden.rename(keys)
    db = load(encrypted)["db"]
    assert [db["NEW"], db["POOL_SIZE"], *db["replica"].values()] == [value] * 4
    assert '"\n\n# Everything else.\n[mail]' in encrypted.read_text()


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        (["db", "POOL_SIZE"], "\n", "is empty"),
        (["db", "A", "--literal"], "1 # hunter2", "not one TOML value"),
        (["db", "A", "--literal"], "1\nhunter2 = 2", "not one TOML value"),
        (["db", "A=hunter2"], "x", "name alone"),
        (["db", "replica"], "x", "is a table"),
        (["db", "POOL_SIZE.a"], "x", "no table db.POOL_SIZE"),
        (["db", "_encrypted_to"], "x", "cannot be the name"),
        (["db", "A", "hunter2"], "x", "but no value"),
        (["TITLE", "hunter2"], "x", "name alone"),
        (["db.POOL_SIZE"], "1", "two words: db POOL_SIZE"),
        (["_revoked_keys"], "x", "cannot be the name"),
        (["mail", "A"], "x", "is not encrypted"),
    ],
)
def test_a_refused_set_changes_nothing(encrypted, secrets, arguments, stdin, cause):
    before = encrypted.read_bytes()
    output = secrets("set", encrypted, *arguments, stdin=stdin, fails=True)
    assert cause in output
    assert "hunter2" not in output
    assert encrypted.read_bytes() == before


def test_set_asks_twice_at_a_terminal_and_shows_nothing(encrypted, load):
    terminal, child_end = os.openpty()
    with subprocess.Popen(
        [*FLASK_SECRETS, "set", "config.toml", "db", "TOKEN"],
        stdin=child_end,
        stdout=child_end,
        stderr=child_end,
        start_new_session=True,
    ) as process:
        os.close(child_end)
        try:
            screen = b""
            for prompt in [b"Value of db.TOKEN: ", b"confirmation: "]:
                while prompt not in screen:
                    screen += os.read(terminal, 1024)
                os.write(terminal, b"typed-by-hand\n")
            while b"Set db.TOKEN" not in screen:
                screen += os.read(terminal, 1024)
            assert process.wait(timeout=30) == 0
        finally:
            process.kill()
            os.close(terminal)
    assert b"typed" not in screen
    assert load(encrypted)["db"]["TOKEN"] == "typed-by-hand"


def test_status_shows_names_and_keys_without_a_private_key(encrypted, secrets, keys):
    public = (keys / "production.key").read_text().split()[3]
    (keys / "production.key").unlink()
    assert secrets("status", "config.toml", "--check").splitlines() == [
        "config.toml",
        "  plain      TITLE",
        "  [db] encrypted",
        f"    key        {public} production",
        "    encrypted  DATABASE_URL",
        "    encrypted  POOL_SIZE",
        "    encrypted  replica.password",
        "  [mail] plain",
        "    plain      MAIL_PASSWORD",
        "  Who can read what",
        f"    production ({public[:11]}...{public[-6:]}): [db]",
    ]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("POOL_SIZE", 'NEW = "hunter2"\nPOOL_SIZE', "db.NEW is plain"),
        ("[mail]", '[db.more]\nkey = "hunter2"\n[mail]', "db.more.key is plain"),
        ("ENC[age,", "ENC[age,!", "db.DATABASE_URL is damaged"),
        ("_encrypted_to", "# _encrypted_to", "no _encrypted_to list"),
        ('"Shop"', '"ENC[age,"', "The top level has encrypted values but no"),
        ('"Shop"', '["ENC[age,"]', "TITLE[0] holds an encrypted value that belongs elsewhere"),
    ],
)
def test_check_fails_on_what_must_not_be_committed(encrypted, secrets, old, new, cause):
    edit(encrypted, old, new)
    assert cause in secrets("status", encrypted)
    output = secrets("status", encrypted, "--check", fails=True)
    assert cause in output
    assert "hunter2" not in output


def test_a_required_section_must_not_be_left_decrypted(encrypted, secrets):
    secrets("status", encrypted, "--require", "db")
    secrets("decrypt", encrypted, "db")
    assert "db is not encrypted" in secrets("status", encrypted, "--require", "db", fails=True)
