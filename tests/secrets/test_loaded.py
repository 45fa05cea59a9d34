"""What a running app can show and encrypt."""

import pytest

from flask_jobs.secrets import (
    ConfigError,
    encrypt_loaded_section,
    load_config,
    loaded_files,
    mask,
)
from tests.secrets.samples import DATA, TOML


def test_files_are_described_without_values_or_a_key(site, encrypted, keys):
    assert loaded_files(site) == ()
    load_config(site, "config.toml"), load_config(site, encrypted)
    (keys / "production.key").unlink()
    [file] = loaded_files(site)
    db, mail = file.sections
    assert (file.path, file.problems) == (encrypted, ())
    assert [setting.name for setting in file.settings] == ["TITLE"]
    assert [s.name for s in db.settings] == ["DATABASE_URL", "POOL_SIZE", "replica.password"]
    assert (db.encrypted, [key.label for key in db.keys]) == (True, ["production"])
    assert (mail.encrypted, mail.keys) == (False, ())
    assert not any(value in repr(file) for value in ["Shop", "hunter2", "battery", "ENC["])


def test_a_file_broken_since_start_up_is_described_by_its_problem(site, config):
    load_config(site, config)
    config.write_text("[broken")
    [file] = loaded_files(site)
    assert file.sections == ()
    assert "not valid TOML" in file.problems[0]


def test_a_section_gets_the_key_that_the_app_already_needs(site, encrypted, keys, load):
    load_config(site, encrypted)
    done = encrypt_loaded_section(site, str(encrypted), "mail")
    assert (done.count, [key.label for key in done.keys]) == (1, ["production"])
    assert loaded_files(site)[0].section("mail").plain_settings == ()
    assert mask("battery staple") == "********"
    assert load(encrypted) == DATA
    assert not (keys / "account.key").exists()


def test_the_key_may_come_from_another_loaded_file(site, encrypted, project):
    (project / "more.json").write_text('{"api": {"TOKEN": "abc"}}')
    load_config(site, "more.json"), load_config(site, encrypted)
    [key] = encrypt_loaded_section(site, project / "more.json", "api").keys
    assert key.label == "production"


def test_a_plain_file_gets_the_key_in_the_environment(
    site, config, secrets, keys, load, monkeypatch
):
    secrets("keygen", "a")
    monkeypatch.setenv("JOBS_CONFIG_KEY", (keys / "a.key").read_text())
    (keys / "a.key").unlink()
    load_config(site, config)
    [key] = encrypt_loaded_section(site, config, "db").keys
    assert (key.label, list(keys.iterdir())) == ("JOBS_CONFIG_KEY", [])
    assert load(config) == DATA


def test_with_no_key_at_all_one_is_made_and_the_operator_is_told(site, config, keys, load):
    load_config(site, config)
    done = encrypt_loaded_section(site, config, "db")
    assert f"{keys / 'account.key'}. Back it up" in done.message
    assert load(config) == DATA


def test_nothing_is_encrypted_that_the_app_could_not_read(site, encrypted, keys):
    load_config(site, encrypted)
    (keys / "production.key").unlink()
    with pytest.raises(ConfigError, match="could not start again"):
        encrypt_loaded_section(site, encrypted, "mail")
    assert "battery staple" in encrypted.read_text()


def test_only_a_loaded_file_can_be_encrypted(site, config):
    with pytest.raises(ConfigError, match="has not loaded"):
        encrypt_loaded_section(site, config, "db")
    assert config.read_text() == TOML
