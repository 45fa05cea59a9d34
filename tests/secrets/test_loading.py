"""What `load_config` gives an app, and what it says when it cannot."""

import re
import subprocess
import sys

import pytest

from flask_jobs.secrets import ConfigError, load_config, mask
from flask_jobs.secrets.disk import MAX_BYTES
from tests.secrets.samples import DATA, JSON, TOML, URL, edit, envelopes

both_syntaxes = pytest.mark.parametrize(
    ("name", "text"), [("config.toml", TOML), ("CONFIG.JSON", JSON)], ids=["toml", "json"]
)


def refusal(site, path):
    before = dict(site.config)
    with pytest.raises(ConfigError) as caught:
        load_config(site, path)
    assert site.config == before
    assert str(path) in str(caught.value)
    assert "hunter2" not in str(caught.value)
    return str(caught.value)


def test_upper_case_keys_reach_the_config_and_everything_is_returned(site, encrypted, monkeypatch):
    monkeypatch.chdir(encrypted.parent.parent)
    before = set(site.config)
    assert load_config(site, "config.toml") == DATA
    assert {key: site.config[key] for key in set(site.config) - before} == {
        "TITLE": "Shop",
        "DATABASE_URL": URL,
        "POOL_SIZE": 16,
        "MAIL_PASSWORD": "battery staple",
    }


def test_an_upper_case_table_is_one_setting(site, config, secrets):
    config.write_text('[STRIPE]\nSECRET_KEY = "sk_test"\n')
    secrets("encrypt", config, "STRIPE")
    load_config(site, config)
    assert site.config["STRIPE"] == {"SECRET_KEY": "sk_test"}
    assert site.config["SECRET_KEY"] is None


def test_a_plain_file_needs_no_key_and_no_extra(config, keys):
    script = (
        "import sys, flask, flask_jobs.secrets as secrets\n"
        "app = flask.Flask('site', root_path='.')\n"
        "secrets.load_config(app, 'config.toml'), secrets.loaded_files(app)\n"
        "print(app.config['TITLE'], 'pyrage' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "Shop False\n"
    assert not keys.exists()


def test_an_encrypted_file_without_the_extra_says_how_to_install_it(site, encrypted, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyrage", None)
    assert 'pip install ".[secrets]"' in refusal(site, encrypted)


@pytest.mark.parametrize(
    ("key", "places"),
    [("POOL_SIZE", "in section db and in section mail"), ("TITLE", "top and in section mail")],
)
def test_a_key_defined_twice_names_both_places(site, config, key, places):
    config.write_text(f"{TOML}{key} = 1\n")
    assert re.search(f"{key} .*{places}", refusal(site, config))


def test_a_missing_key_names_the_key_and_where_to_put_it(site, encrypted, keys):
    (keys / "production.key").unlink()
    message = refusal(site, encrypted)
    assert "db.DATABASE_URL is encrypted to production" in message
    assert "No private key was found" in message
    assert str(keys) in message


def test_a_wrong_key_is_named(site, encrypted, keys, secrets):
    (keys / "production.key").unlink()
    secrets("keygen", "staging")
    assert f"do not fit: {keys / 'staging.key'}" in refusal(site, encrypted)


def test_no_damage_to_a_value_lets_ciphertext_through(site, encrypted):
    text, envelope = encrypted.read_text(), envelopes(encrypted)[0]
    start = len("ENC[age,01234567,")
    positions = [*range(len("ENC[age,")), *range(start, len(envelope) - 5, 7)]
    changed = [envelope[:i] + "QR"[envelope[i] == "Q"] + envelope[i + 1 :] for i in positions]
    for damaged in [*changed, envelope[:-1], envelope[:12], envelope[:-9] + "]", envelope[start:]]:
        encrypted.write_text(text.replace(envelope, damaged))
        assert "db.DATABASE_URL is damaged" in refusal(site, encrypted)


@pytest.mark.parametrize(
    ("line", "name"),
    [('COPY = "{}"', "mail.COPY"), ('LIST = [1, {{a = "{}"}}]', "mail.LIST[1].a")],
)
def test_a_moved_value_names_both_places(site, encrypted, line, name):
    edit(encrypted, "[mail]", "[mail]\n" + line.format(envelopes(encrypted)[0]))
    assert f"{name} holds the value encrypted for db.DATABASE_URL" in refusal(site, encrypted)


@both_syntaxes
@pytest.mark.parametrize("bom", ["", "\ufeff"], ids=["", "bom"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_files_as_editors_save_them_load_and_edit_alike(
    project, secrets, load, name, text, bom, newline
):
    path, original = project / name, (bom + text.replace("\n", newline)).encode()
    path.write_bytes(original)
    assert load(path) == DATA
    secrets("keygen", "a"), secrets("keygen", "b")
    secrets("encrypt", path, "db", "--key", "a", "--key", "b")
    written = path.read_bytes().decode()
    assert written.startswith("\ufeff") == bool(bom)
    assert set(re.findall("\r?\n", written)) == {newline}
    assert load(path) == DATA
    secrets("decrypt", path, "db", "--forget-keys")
    assert path.read_bytes() == original


@both_syntaxes
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_is_named(site, project, name, text, encoding):
    (project / name).write_text(text, encoding=encoding)
    assert "UTF-16" in refusal(site, project / name)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.toml", b'A = 1\nB = "caf\xe9"', "not encoded as UTF-8 (see line 2)"),
        ("a.toml", b"A = 1\nB = hunter2", "line 2"),
        ("a.json", b'{"A": 1,\n"B": hunter2}', "line 2"),
        ("a.json", b'{"db": {"A": 1, "A": 2}}', "A appears twice"),
        ("a.json", b"[]", "one object"),
        ("a.json", b"\r\n", "The file is empty"),
        ("a.json", b'{\r\n  // Mail\r\n  "A": 1}', "Only TOML has comments"),
        ("a.json", b'{"A": 1,\n}', " comma before "),
        ("a.json", '{"A": \u201chunter2\u201d}'.encode(), "is a LEFT DOUBLE QUOTATION MARK"),
        ("a.toml", "A = 1\r\nB =\xa02".encode(), "is a NO-BREAK SPACE"),
        ("a.json", b"[" * 100_000, "nested more than 50"),
        ("a.toml", b"a." * 60 + b"b = 1", "nested more than 50"),
        ("a.toml", b"#" * (MAX_BYTES + 1), "limit of 5 MB"),
        ("a.yaml", b"A: 1", ".toml or .json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_cause(site, project, name, content, cause):
    (project / name).write_bytes(content)
    assert cause in refusal(site, project / name)


def test_a_missing_file_is_named_in_full(site, project):
    assert "No such file" in refusal(site, project / "absent.toml")


def test_loading_masks_what_was_encrypted_and_nothing_else(encrypted, load):
    text = f"{URL} refused hunter2!x; correct horse, battery staple, 16 times"
    assert "refused hunter2!x; correct horse" in mask(text)
    load(encrypted)
    assert mask(text) == "******** refused ********; ********, battery staple, 16 times"
