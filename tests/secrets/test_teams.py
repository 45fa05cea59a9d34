"""What happens to a file's keys when people decrypt, leave, merge branches and lose keys."""

import json
import re
import subprocess

import pytest

from flask_jobs.secrets import ConfigError
from tests.secrets.samples import DATA, JSON, TOML, edit, envelopes


@pytest.fixture
def team(encrypted, secrets):
    """Section `db`, which production and Bob can read."""
    secrets("keygen", "bob")
    secrets("grant", encrypted, "--key", "bob")
    return encrypted


def test_decrypt_and_then_encrypt_keeps_everyones_keys(team, secrets, keys, load):
    before = secrets("status", team)
    secrets("decrypt", team, "db")
    assert load(team) == DATA
    assert "[db] plain" in secrets("status", team, "--check", fails=True)
    secrets("encrypt", team, "db")
    assert secrets("status", team, "--check") == before
    assert not (keys / "account.key").exists()


def test_keys_are_dropped_only_on_request_and_by_name(team, secrets):
    secrets("decrypt", team, "db")
    output = secrets("encrypt", team, "db", "--key", "production")
    assert "can no longer read section db: bob" in output
    assert "no longer lists production" in secrets("decrypt", team, "db", "--forget-keys")
    assert team.read_text() == TOML


def test_a_section_merged_from_before_a_revocation_takes_no_new_secret(team, secrets, project):
    base, branch = project / "base.toml", project / "branch.toml"
    base.write_text(team.read_text())
    branch.write_text(team.read_text() + '\n[pay]\nPAY_KEY = "one"\n')
    secrets("encrypt", branch, "pay", "--key", "production", "--key", "bob")
    secrets("revoke", team, "--key", "bob")
    subprocess.run(["git", "merge-file", team, base, branch], check=True)

    status = secrets("status", "config.toml", "--check", fails=True)
    assert re.search(
        r"production \(.*\): \[db\], \[pay\]\n    bob \(.*\), revoked: \[pay\]", status
    )
    assert "revoked key" in secrets("set", team, "pay", "PAY_KEY", stdin="two", fails=True)
    edit(team, "PAY_KEY", 'TYPED = "three"\nPAY_KEY')
    assert "revoked key" in secrets("encrypt", team, "pay", fails=True)

    assert "pay.PAY_KEY" in secrets(*status.split("Run: flask secrets ")[1].split())
    secrets("encrypt", team, "pay")
    assert "revoked: nothing" in secrets("status", team, "--check")


def merge_a_new_secret(path, secrets, *command):
    """One branch sets a secret while the other runs the command."""
    base, branch = path.with_name("base.toml"), path.with_name("branch.toml")
    for copy in (base, branch):
        copy.write_text(path.read_text())
    secrets("set", branch, "db", "NEW", stdin="set on a branch")
    secrets(command[0], path, *command[1:])
    # Git would merge cleanly if the lines were further apart.
    [line] = [line for line in branch.read_text().splitlines() if line.startswith("NEW")]
    edit(path, "POOL_SIZE", f"{line}\nPOOL_SIZE")


@pytest.mark.parametrize("keeps_a_section", [False, True])
@pytest.mark.parametrize("cure", [("grant", "--key", "production"), ("decrypt", "db")])
def test_a_secret_merged_from_before_a_revocation_must_be_changed(
    team, secrets, keeps_a_section, cure
):
    if keeps_a_section:
        secrets("encrypt", team, "mail", "--key", "bob")
    merge_a_new_secret(team, secrets, "revoke", "db", "--key", "bob")
    advice = r"db\.NEW was encrypted to .*: bob .* Change the secret"
    status = secrets("status", team, "--check", fails=True)
    assert re.search(r"bob \(.*\)(, revoked)?: db\.NEW(, \[mail\])?\n", status)
    assert re.search(advice, status)
    assert re.search(advice, secrets(cure[0], team, *cure[1:]))


def test_a_secret_merged_from_before_a_grant_need_not_be_changed(team, secrets):
    secrets("revoke", team, "--key", "bob")
    secrets("keygen", "ada")
    merge_a_new_secret(team, secrets, "grant", "--key", "ada")
    status = secrets("status", team, "--check", fails=True)
    assert "revoked: nothing" in status
    assert re.search(r"ada \(.*\): db\.DATABASE_URL, db\.POOL_SIZE, db\.replica", status)
    assert "Change" not in status + secrets("grant", team, "--key", "ada")


def test_status_as_json_says_who_reads_each_value_and_what_is_wrong(team, secrets):
    merge_a_new_secret(team, secrets, "revoke", "--key", "bob")
    output = secrets("status", team, "--json", "--require", "mail", fails=True)
    [file], _ = json.JSONDecoder().raw_decode(output)
    [db] = [section for section in file["sections"] if section["name"] == "db"]
    readers = {setting["name"]: setting["readers"] for setting in db["settings"]}
    [production], [bob] = ([k["key"] for k in ks] for ks in (db["keys"], file["revoked_keys"]))
    assert (readers["POOL_SIZE"], set(readers["NEW"])) == ([production], {production, bob})
    assert [problem.split()[:2] for problem in file["problems"]] == [
        ["db.NEW", "was"],
        ["section", "mail"],
    ]


def test_only_grant_lets_a_revoked_key_back_in(team, secrets):
    secrets("revoke", team, "--key", "bob")
    assert "was revoked" in secrets("encrypt", team, "mail", "--key", "bob", fails=True)
    assert "let back in" in secrets("grant", team, "--key", "bob")
    assert "revoked" not in team.read_text()


def test_a_key_that_keeps_another_section_is_not_revoked_and_set_points_it_out(team, secrets):
    secrets("encrypt", team, "mail", "--key", "production", "--key", "bob")
    secrets("revoke", team, "db", "--key", "bob")
    secrets("status", team, "--check")
    assert "but no other part: bob" in secrets("set", team, "mail", "NEW", stdin="x")
    assert "but not this: bob" in secrets("set", team, "db", "OTHER", stdin="x")


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize(
    ("name", "text"), [("a.toml", TOML), ("a.json", JSON), (".env", "A=1\n")], ids=range(3)
)
def test_conflict_markers_are_named(project, secrets, name, text, newline):
    conflict = "\n<<<<<<< HEAD\n=======\n>>>>>>> other\n"
    (project / name).write_text(text.replace("\n", conflict, 1), newline=newline)
    assert "merge conflict marker on line 2" in secrets("status", name, fails=True)


def test_conflict_markers_are_named_in_a_file_of_keys(encrypted, secrets, project):
    (project / "team.pub").write_text("<<<<<<< HEAD\n")
    assert "merge conflict" in secrets("grant", encrypted, "--key", "team.pub", fails=True)


def test_someone_who_lost_the_only_key_starts_over(encrypted, secrets, keys, load):
    (keys / "production.key").unlink()
    secrets("keygen", "next")
    assert "rotate --lost" in secrets("rotate", encrypted, "--key", "next", fails=True)
    output = secrets("rotate", encrypted, "--key", "next", "--lost")
    assert output.endswith("  db.DATABASE_URL\n  db.POOL_SIZE\n  db.replica.password\n")
    secrets("set", encrypted, "db", "DATABASE_URL", stdin=DATA["db"]["DATABASE_URL"])
    secrets("set", encrypted, "db", "POOL_SIZE", "--literal", stdin="16")
    with pytest.raises(ConfigError, match=r"db\.replica\.password .* lost key"):
        load(encrypted)
    secrets("set", encrypted, "db", "replica.password", stdin="correct horse")
    secrets("status", encrypted, "--check")
    assert load(encrypted) == DATA


def test_starting_over_loses_nothing_that_a_colleague_can_read(team, secrets, keys, load, project):
    (keys / "production.key").unlink()
    (keys / "bob.key").rename(project / "bob.key")
    before = envelopes(team)
    secrets("keygen", "next")
    secrets("rotate", team, "--key", "next", "--old", "production", "--lost")
    assert envelopes(team) == before
    (project / "bob.key").rename(keys / "bob.key")
    secrets("grant", team, "--key", "next")
    (keys / "bob.key").unlink()
    assert load(team) == DATA


def test_a_grant_does_not_call_a_decrypted_section_encrypted(team, secrets):
    secrets("decrypt", team, "db")
    secrets("keygen", "ada")
    assert "Section db now lists" in secrets("grant", team, "--key", "ada")
