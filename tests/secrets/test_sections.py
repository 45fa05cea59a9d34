"""`load_config(..., sections=[...])`, for a file with a section for each environment."""

import pytest

from flask_jobs.secrets import ConfigError, encrypt_loaded_section, load_config

LAYERS = """\
TITLE = "Shop"
POOL = 1
[production]
TOKEN = "live"
POOL = 20
[default]
TOKEN = "test"
POOL = 5
[mail]
MAIL_LOGIN = "postmaster"
[STRIPE]
SECRET_KEY = "sk"
"""


@pytest.fixture
def layers(config, secrets):
    config.write_text(LAYERS)
    for key in ("production", "ada", "bob"):
        secrets("keygen", key)
    secrets("encrypt", config, "production", "--key", "production")
    secrets("encrypt", config, "default", "--key", "ada", "--key", "bob")
    return config


def test_later_sections_override_earlier_ones_and_the_top_level(site, layers):
    load_config(site, layers, sections=["default", "production"])
    assert [site.config[key] for key in ("TITLE", "TOKEN", "POOL")] == ["Shop", "live", 20]
    assert (site.config["STRIPE"], site.config["SECRET_KEY"]) == ({"SECRET_KEY": "sk"}, None)
    assert "MAIL_LOGIN" not in site.config


def test_a_section_that_is_not_read_needs_no_key(site, layers, keys):
    (keys / "production.key").unlink()
    data = load_config(site, layers, sections=["default"])
    assert list(data) == ["TITLE", "POOL", "default", "STRIPE"]
    assert site.config["TOKEN"] == "test"
    keys_used = encrypt_loaded_section(site, layers, "mail").keys
    assert [key.label for key in keys_used] == ["ada", "bob"]


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        (None, r"POOL is defined both at the top and in section production.*sections=\["),
        (["default", "prod"], "no section 'prod'. Its sections: production, default, mail"),
        (["STRIPE"], "one setting and is always read"),
        ("default", "as a list"),
    ],
)
def test_a_wrong_choice_is_explained_and_loads_nothing(site, layers, sections, cause):
    with pytest.raises(ConfigError, match=cause):
        load_config(site, layers, sections=sections)
    assert "TITLE" not in site.config


def test_the_commands_accept_a_setting_that_is_in_several_sections(layers, secrets):
    assert "sections=[" in secrets("set", layers, "production", "MAIL_LOGIN", stdin="live")
    assert "sections=[" in secrets("status", layers, "--check")
    assert secrets("get", layers, "production", "POOL") == "20\n"
    assert secrets("get", layers, "POOL") == "1\n"
    assert "put default before the name" in secrets("get", layers, "TOKEN", fails=True)
