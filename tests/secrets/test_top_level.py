"""The commands on settings outside any section: those of .env files, and of flat TOML and JSON."""

import os
import re

import flask.cli
import pytest

from flask_jobs import load_config, load_env
from tests.secrets.samples import DATA, ENV, edit, envelopes

FILES = {
    ".env": "# Mail\nTITLE=Shop\nexport TOKEN='hunter2'  # Ask first.\nPEM=\"one\ntwo\"\n",
    "flat.toml": "# Mail\nTITLE = 'Shop'\nTOKEN = 'hunter2'  # Ask first.\nPEM = '''one\ntwo'''\n",
    "flat.json": '{\n  "TITLE": "Shop",\n  "TOKEN": "hunter2",\n  "PEM": "one\\ntwo"\n}\n',
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("bom", "newline"), [("", "\n"), ("\ufeff", "\r\n")], ids=["lf", "crlf"])
def test_every_command_works_and_the_text_comes_back(project, secrets, keys, name, bom, newline):
    path, original = project / name, (bom + FILES[name].replace("\n", newline)).encode()
    path.write_bytes(original)
    for key in "abc":
        secrets("keygen", key)
    assert "Encrypted TOKEN, PEM to a" in secrets("encrypt", name, "TOKEN", "PEM", "--key", "a")
    assert "Already encrypted: TOKEN" in secrets("encrypt", name, "TOKEN")
    secrets("grant", name, "--key", "b")
    written = path.read_bytes().decode()
    assert ("hunter2" in written, "Shop" in written) == (False, True)
    assert set(re.findall("\r?\n", written)) == {newline}
    assert re.search(r"\n    b \(.*\): TOKEN, PEM\n", secrets("status", name, "--require", "PEM"))
    assert "TITLE is not encrypted" in secrets("status", name, "--require", "TITLE", fails=True)
    rotated = project / f"rotated{name}"
    rotated.write_text(written, newline="")
    secrets("decrypt", name, ".", "--forget-keys")
    assert path.read_bytes() == original

    assert "  TOKEN\n  PEM\nAlso change any top-level secret" in secrets(
        "revoke", rotated, "--key", "a"
    )
    secrets("rotate", rotated, "--key", "c")
    secrets("set", rotated, "NEW", stdin="added")
    (keys / "c.key").rename(project / "c.key")
    assert "do not fit" in secrets("get", rotated, "TOKEN", fails=True)
    (project / "c.key").rename(keys / "c.key")
    values = [secrets("get", rotated, setting) for setting in ("TITLE", "PEM", "NEW")]
    assert values == ["Shop\n", "one\ntwo\n", "added\n"]


def test_the_top_level_and_a_section_have_keys_of_their_own(config, secrets, site):
    secrets("keygen", "a"), secrets("keygen", "b")
    secrets("encrypt", config, "TITLE", "db", "--key", "a")
    assert "share one list" in secrets("grant", config, "TITLE", "--key", "b", fails=True)
    secrets("grant", config, ".", "--key", "b")
    assert re.search(r" a .*: TITLE, \[db\]\n    b .*: TITLE\n$", secrets("status", config))
    assert load_config(site, config) == DATA
    assert site.config["TITLE"] == "Shop"


@pytest.mark.parametrize(
    ("name", "text"), [(".env", ""), (".env", "A=1"), ("a.toml", "[db]\n"), ("a.json", "{}")]
)
def test_set_can_make_a_files_first_secret(project, secrets, name, text):
    (project / name).write_text(text)
    assert "Made a key" in secrets("set", name, "TOKEN", stdin="hunter2")
    assert secrets("get", name, "TOKEN") == "hunter2\n"
    assert "hunter2" not in (project / name).read_text()


@pytest.mark.parametrize(
    "value", ["false", " a # b ", "p${SHOP_TITLE}$${", "'\"\\", "one\r\ntwo\\n", "é\x1b[1m"]
)
def test_set_stores_exactly_what_it_is_given(env_file, secrets, value):
    secrets("set", env_file, "SECRET_KEY", stdin=value.encode())
    load_env()
    assert os.environ["SECRET_KEY"] == value
    assert secrets("get", env_file, "SECRET_KEY") == value.replace("\r\n", "\n") + "\n"
    assert '"  # Ask before changing.\n' in env_file.read_text()


def test_a_literal_may_refer_to_other_variables(env_file, secrets):
    assert "kept as text" in secrets("set", env_file, "DSN", stdin="u:${DB_PASSWORD}")
    secrets("set", env_file, "DSN", "--literal", stdin="u:${DB_PASSWORD}")
    flask.cli.load_dotenv()  # As the flask command has, before any `flask secrets`.
    assert secrets("get", env_file, "DSN") == "u:hunter2\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["encrypt", "shop_title"], "Did you mean SHOP_TITLE?"),
        (["encrypt", "SHOP_TITLE", "ABSENT"], "no setting 'ABSENT'"),
        (["encrypt", "NEW=hunter2"], "name alone"),
        (["encrypt", "FLASK_DEBUG"], "the flask command reads it"),
        (["encrypt", "TWICE"], "set on lines 8 and 9"),
        (["set", "TWICE"], "set on lines 8 and 9"),
        (["set", "JOBS_CONFIG_KEY"], "needed to find the key"),
        (["set", "TWO WORDS"], "letters, digits and underscores"),
        (["set", "SECRET_KEY", "hunter2"], "name alone"),
        (["set", "NEW", "--literal"], "not one .env value"),
        (["get", "DB_PASSWRD"], "Did you mean DB_PASSWORD?"),
        (["decrypt", "SECRET_KEY", "--forget-keys"], "still needed for DB_PASSWORD"),
    ],
)
def test_a_refused_command_changes_nothing(env_file, secrets, arguments, cause):
    env_file.write_text(before := env_file.read_text() + "FLASK_DEBUG=0\nTWICE=1\nTWICE=2\n")
    output = secrets(arguments[0], env_file, *arguments[1:], stdin="a\nB=hunter2", fails=True)
    assert cause in output
    assert "hunter2" not in output
    assert env_file.read_text() == before


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("SHOP_TITLE=Shop", "SECRET_KEY=left behind", "SECRET_KEY is set on lines 3 and 4"),
        ("# _encrypted_to", "#", "no _encrypted_to list"),
        ("SHOP_TITLE=Shop", "JOBS_CONFIG_KEY=AGE-SECRET-KEY-1QQ", "holds a private key"),
    ],
)
def test_check_fails_on_an_env_file_that_must_not_be_committed(env_file, secrets, old, new, cause):
    secrets("status", env_file, "--check")
    edit(env_file, old, new)
    assert cause in secrets("status", env_file, "--check", fails=True)


def test_decrypting_one_variable_leaves_the_others_and_the_keys(env_file, secrets):
    command = secrets("decrypt", ".env", "SECRET_KEY").splitlines()[-1]
    assert command == "  flask secrets encrypt .env SECRET_KEY"
    assert len(envelopes(env_file)) == 1
    secrets("decrypt", env_file, "DB_PASSWORD")
    assert env_file.read_text().endswith(f" production\n{ENV}")
    assert "to production" in secrets("encrypt", env_file, "SECRET_KEY")
