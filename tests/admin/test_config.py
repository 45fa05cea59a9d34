"""The page for the config files that the app has loaded."""

import pytest
from click.testing import CliRunner
from flask import Flask

from flask_jobs import load_config, load_env
from flask_jobs.secrets import env_loading
from flask_jobs.secrets.cli import secrets
from tests.admin.visitor import Visitor


@pytest.fixture
def config_file(site, jobs, tmp_path, monkeypatch):
    monkeypatch.setenv("JOBS_KEYS_DIR", str(tmp_path / "keys"))
    monkeypatch.delenv("JOBS_CONFIG_KEY", raising=False)
    path = tmp_path / "config.toml"
    path.write_text('SHOP_NAME = "Corner-Shop"\n[mail]\nMAIL_LOGIN = "postmaster-71"\n')
    load_config(site, path)
    jobs.admin_guard(lambda: True)
    return path


def test_a_section_is_encrypted_from_the_page_and_no_value_is_ever_shown(site, config_file):
    admin = Visitor(site)
    before = admin.open("/config")
    after = admin.press(before, "Encrypt section")
    assert "mail Plain MAIL_LOGIN" in before.text
    assert "mail Encrypted MAIL_LOGIN encrypted Readable with" in after.text
    assert "Encrypt section" not in after.text
    assert "postmaster-71" not in config_file.read_text()
    assert load_config(Flask("restarted"), config_file)["mail"]["MAIL_LOGIN"] == "postmaster-71"
    shown = before.html + after.html + str(admin.get("/config"))
    assert "SHOP_NAME" in shown
    assert "postmaster-71" not in shown
    assert "Corner-Shop" not in shown


def test_only_a_loaded_file_can_be_encrypted(site, config_file):
    other = config_file.with_name("other.toml")
    other.write_text(text := config_file.read_text())
    admin = Visitor(site)
    refused = admin.press(admin.open("/config"), "Encrypt section", path=str(other))
    assert (refused.status, other.read_text()) == (409, text)


def test_a_file_that_has_since_been_broken_is_reported(site, config_file):
    config_file.write_text("[mail")
    page = Visitor(site).open("/config")
    assert page.status == 200
    assert ("li", {"class": "failed"}) in page.tags


def test_a_loaded_env_file_and_top_level_settings_show_what_is_encrypted(
    site, config_file, monkeypatch
):
    monkeypatch.setattr(env_loading, "_paths", [])
    for name in ("SHOP_TOKEN", "SHOP_CITY"):
        monkeypatch.setenv(name, "")  # So that it is unset again after the test.
        monkeypatch.delenv(name)
    env_file = config_file.with_name(".env")
    env_file.write_text("SHOP_TOKEN=token-4471\nSHOP_CITY=Ghent\n")
    for path, name in [(env_file, "SHOP_TOKEN"), (config_file, "SHOP_NAME")]:
        assert CliRunner().invoke(secrets, ["encrypt", str(path), name]).exit_code == 0
    load_env(env_file)
    page = Visitor(site).open("/config")
    assert "Settings Partly plain SHOP_TOKEN encrypted SHOP_CITY plain Readable with" in page.text
    assert "Outside any section Encrypted SHOP_NAME encrypted Readable with" in page.text
    assert page.text.count("flask secrets encrypt") == page.text.count("encrypt .env NAME") == 1
    assert not any(value in page.html for value in ["token-4471", "Ghent", "ENC["])
