"""What `load_env` puts into the environment, and that ciphertext never gets past `init_app`."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import dotenv
import flask.cli
import pytest
from werkzeug.local import LocalProxy

from flask_jobs import ConfigError, JobScheduler, load_config, load_env
from flask_jobs.masking import masker
from flask_jobs.secrets import MASK, mask
from tests.secrets.samples import edit, envelopes

URL = "postgresql://shop:hunter2@db.example/shop"
AWKWARD = r"""
# A comment, and a name with no value.
BARE
HOST=db.example
export PASSWORD = 'it\'s # not a comment'  # A comment.
	SPACED =  two words   # A comment.
HASH=#a#b
EMPTY=
EMPTY_TOO= # A comment.
ESCAPES="tab\t, \"quote\", é, backslash\\"#A comment.
PEM="-----BEGIN-----
  line two

# line four
-----END-----"
'QUOTED NAME'=1
URL=pg://shop:${PASSWORD}@${HOST}/${NAME:-shop}${BARE:-unused}
NESTED='${URL}?from=${OUTSIDE}'
SELF=${SELF:-first}:more
AFTER_SELF=${SELF}
EARLY=[${LATE}]
LATE=late
LAST="no line ending" """
NAMES = re.findall(r"^(?:export)?\s*'?([A-Z_]+(?: NAME)?)'? ?=", AWKWARD, re.MULTILINE)


@contextmanager
def new_process():
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


def environment_after(*loaders):
    with new_process():
        for load in loaders:
            load()
        return dict(os.environ)


@pytest.mark.parametrize("names", [NAMES, NAMES[::2], NAMES[1::2]], ids=["all", "even", "odd"])
@pytest.mark.parametrize("real", [{}, {"PASSWORD": "real", "HOST": "real"}], ids=["", "real"])
@pytest.mark.parametrize("saved", [("utf-8", "\n"), ("utf-8-sig", "\r\n")], ids=["lf", "windows"])
def test_values_are_those_that_load_dotenv_reads_from_the_plain_file(
    project, secrets, names, real, saved
):
    os.environ.update(OUTSIDE="outside", **real)
    path = project / ".env"
    path.write_text(AWKWARD, encoding=saved[0], newline=saved[1])
    expected = environment_after(lambda: dotenv.load_dotenv(path))
    assert expected["PEM"].count("\n") == 4
    secrets("encrypt", path, *names)
    assert len(envelopes(path)) == len(names)
    assert environment_after(load_env) == expected  # As under gunicorn.
    assert environment_after(flask.cli.load_dotenv, load_env) == expected
    assert environment_after(lambda: dotenv.load_dotenv(path), load_env) == expected
    assert environment_after(flask.cli.load_dotenv, load_env, load_env) == expected


def test_a_config_class_gets_its_values_from_the_flask_command(env_file, project):
    (project / ".flaskenv").write_text("FLASK_APP=shop\nSECRET_KEY=only for development\n")
    (project / "shop.py").write_text(
        "import os, flask, flask_jobs\n"
        "flask_jobs.load_env()\n"
        "class Config:\n"
        "    SECRET_KEY, DB_URL = os.environ['SECRET_KEY'], os.environ['DB_URL']\n"
        "app = flask.Flask(__name__)\n"
        "app.config.from_object(Config)\n"
        "flask_jobs.JobScheduler(app)\n"
        "app.cli.command('show')(lambda: print(app.secret_key, app.config['DB_URL']))\n"
    )
    output = subprocess.check_output([sys.executable, "-m", "flask", "show"], text=True)
    assert output == f"correct horse {URL}\n"


def test_a_child_process_masks_what_it_inherits_even_with_no_key(env_file, keys, monkeypatch):
    load_env()
    assert (mask("correct horse"), mask("Shop")) == (MASK, "Shop")
    monkeypatch.setattr(masker, "_spellings", set())
    (keys / "production.key").unlink()
    load_env()
    assert (os.environ["DB_URL"], mask("correct horse")) == (URL, MASK)


def test_a_key_is_needed_only_for_values_that_are_used(env_file, keys):
    (keys / "production.key").unlink()
    os.environ.update(SECRET_KEY="dummy")
    before = dict(os.environ)
    with pytest.raises(ConfigError, match="DB_PASSWORD is encrypted to production"):
        load_env()
    assert os.environ == before
    os.environ["DB_PASSWORD"] = "dummy"
    load_env()
    assert (os.environ["SHOP_TITLE"], os.environ["SECRET_KEY"]) == ("Shop", "dummy")
    assert os.environ["DB_URL"] == URL.replace("hunter2", "dummy")


def as_docker_run(path):
    lines = [line for line in path.read_text().splitlines() if "=" in line and line[0] != "#"]
    return dict(line.removeprefix("export ").split("=", 1) for line in lines)


def as_systemd(path):
    return dotenv.dotenv_values(path, interpolate=False)


@pytest.mark.parametrize("read", [as_docker_run, as_systemd, dotenv.dotenv_values])
@pytest.mark.parametrize("has_file", [True, False])
@pytest.mark.parametrize("password", ["hunter2", "override"])
def test_the_values_are_the_same_whoever_passes_the_file(
    env_file, secrets, read, has_file, password
):
    with env_file.open("a") as file:
        file.write('REPLICA="${DB_URL}-2"  # Ask first.\nBOTH=${SHOP_TITLE} ${REPLICA}\n')
    secrets("encrypt", env_file, "BOTH")
    secrets("set", env_file, "DOLLARS", stdin="${DB_PASSWORD}")
    os.environ.update(read(env_file))  # With `${NAME}` replaced, as Compose does it.
    if password == "override":
        os.environ["DB_PASSWORD"] = password
    if not has_file:
        env_file.unlink()
    url = URL.replace("hunter2", password)
    for _ in range(2):
        load_env(missing_ok=True)
        values = [os.environ[name] for name in ("SECRET_KEY", "DB_URL", "BOTH", "DOLLARS")]
        assert values == ["correct horse", url, f"Shop {url}-2", "${DB_PASSWORD}"]


def test_passed_ciphertext_is_masked_in_a_child_process_too(env_file, monkeypatch):
    os.environ.update(dotenv.dotenv_values(env_file))
    for _ in ("parent", "child"):
        monkeypatch.setattr(masker, "_spellings", set())
        load_env("absent.env", missing_ok=True)
        assert mask("correct horse") == MASK


def test_passed_ciphertext_that_cannot_be_read_gets_its_cause(env_file, keys):
    os.environ["PASSED"] = envelopes(env_file)[0][:-20]
    with pytest.raises(ConfigError, match="variable PASSED is damaged"):
        load_env()
    os.environ["PASSED"] = envelopes(env_file)[0]
    (keys / "production.key").unlink()
    with pytest.raises(ConfigError, match=r"PASSED is encrypted\. No private key .* JOBS_CONFIG"):
        load_env("absent.env", missing_ok=True)


def test_another_files_ciphertext_never_gets_this_files_value(env_file, project, secrets):
    (project / ".env.production").write_text("SECRET_KEY=production-only\n")
    secrets("encrypt", ".env.production", "SECRET_KEY")
    flask.cli.load_dotenv(".env.production")  # flask --env-file .env.production
    load_env()
    assert os.environ["SECRET_KEY"] == "production-only"


def test_a_line_may_refer_to_another_files_ciphertext(env_file, project):
    (project / "local.env").write_text("COPY=${SECRET_KEY}\n")
    flask.cli.load_dotenv()
    load_env("local.env")
    assert os.environ["COPY"] == "correct horse"


def test_decrypt_restores_every_line_as_it_was_written(project, secrets):
    (path := project / ".env").write_text(text := f'QUOTES=""\n{AWKWARD}')
    secrets("encrypt", path, "QUOTES", *NAMES)
    assert secrets("get", path, "EMPTY") == "\n"
    secrets("decrypt", path, "QUOTES", *NAMES, "--forget-keys")
    assert path.read_text() == text


def test_the_file_may_say_where_its_key_is(env_file, keys):
    edit(env_file, "SHOP_TITLE", f"JOBS_KEYS_DIR={keys}\nSHOP_TITLE")
    del os.environ["JOBS_KEYS_DIR"]
    load_env()
    assert os.environ["DB_URL"] == URL


def test_the_file_is_found_above_the_working_folder(env_file, project, monkeypatch):
    (project / "shop").mkdir()
    monkeypatch.chdir(project / "shop")
    load_env()
    assert os.environ["DB_URL"] == URL


def test_a_missing_file_is_an_error_unless_it_may_be_missing(project):
    with pytest.raises(ConfigError, match=f"no file absent.env in {project}.*missing_ok"):
        load_env("absent.env")
    load_env("absent.env", missing_ok=True)


def test_each_loader_names_the_other_for_the_wrong_kind_of_file(env_file, config, site):
    with pytest.raises(ConfigError, match="load_config"):
        load_env(config)
    with pytest.raises(ConfigError, match="load_env"):
        load_config(site, env_file)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("SECRET_KEY", "RENAMED", "RENAMED holds the value encrypted for SECRET_KEY"),
        ("ENC[age,", "ENC[", "SECRET_KEY is damaged"),
        ("=Shop", "='hunter2", "line 3 is not NAME=value"),
        ("SHOP_TITLE=Shop", "\n\nSHOP_TITLE: hunter2", "line 5 is not NAME=value"),
        ("Shop", "S\0h\0", "UTF-16"),
    ],
)
def test_a_bad_file_gets_its_cause_and_sets_nothing(env_file, old, new, cause):
    edit(env_file, old, new)
    before = dict(os.environ)
    with pytest.raises(ConfigError, match=cause) as caught:
        load_env()
    assert "hunter2" not in str(caught.value)
    assert os.environ == before


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the environment is always Unicode")
def test_a_locale_that_cannot_hold_a_value_is_named(project):
    (project / ".env").write_text("CITY=Zürich\n", encoding="utf-8")
    script = "from flask_jobs import load_env; load_env()"
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    done = subprocess.run([sys.executable, "-c", script], env=ascii_only, capture_output=True)
    assert b"CITY has a character that this process's locale" in done.stderr


def test_without_python_dotenv_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "dotenv", None)
    with pytest.raises(ConfigError, match="secrets extra"):
        load_env()


def test_init_app_says_that_load_env_was_forgotten(env_file, site):
    flask.cli.load_dotenv()
    with pytest.raises(ConfigError, match=r"SECRET_KEY, DB_PASSWORD, DB_URL\. Call .*load_env"):
        JobScheduler(site)
    assert "jobs" not in site.extensions


@pytest.mark.parametrize("wrap", [str, str.encode, lambda url: {"main": [url]}])
def test_init_app_says_that_load_env_came_too_late(env_file, site, wrap):
    flask.cli.load_dotenv()
    site.config["BINDS"] = wrap(os.environ["DB_URL"])
    load_env()
    with pytest.raises(ConfigError, match=r"app\.config: BINDS\..*before they are read"):
        JobScheduler(site)


def test_init_app_accepts_unusual_settings(site):
    os.environ["COMMIT_MESSAGE"] = "Explain ENC[age,...]"
    loop = []
    loop.append(loop)
    site.config.update(LOOP=loop, LAZY=LocalProxy(lambda: 1 / 0), TESTING=True)
    JobScheduler(site)
    assert "jobs" in site.extensions
