"""`set` never changes a value's type unless it is told to."""

import json
from datetime import date

import pytest

TYPES = "[s]\nFLAG = true\nSIZE = 5\nHOSTS = ['a']\nPIN = '1'\nDAY = 2020-01-01\n"


@pytest.fixture
def typed(config, secrets):
    config.write_text(TYPES)
    secrets("encrypt", config, "s")
    return config


@pytest.mark.parametrize(
    ("arguments", "stdin", "value"),
    [
        (["FLAG"], "false\n", False),
        (["FLAG"], "False \r\n", False),
        (["SIZE"], "2.5", 2.5),
        (["HOSTS"], '["b"]', ["b"]),
        (["DAY"], "2021-02-03", date(2021, 2, 3)),
        (["PIN"], "1234", "1234"),
        (["PIN"], "false", "false"),
        (["NEW"], "1234", "1234"),
        (["NEW", "--literal"], "false", False),
        (["FLAG", "--string"], "false", "false"),
    ],
)
def test_a_value_keeps_its_type(typed, secrets, load, arguments, stdin, value):
    secrets("set", typed, "s", *arguments, stdin=stdin)
    assert repr(load(typed)["s"][arguments[0]]) == repr(value)


@pytest.mark.parametrize(
    ("name", "stdin", "has_key", "cause"),
    [
        ("FLAG", "no", True, "s.FLAG is a boolean, and the new value is not"),
        ("FLAG", "0", True, "s.FLAG is a boolean"),
        ("HOSTS", "a,b", True, "s.HOSTS is an array"),
        ("NEW", "false", True, "could be a boolean or a string"),
        ("FLAG", "FALSE", False, "could be a boolean or a string"),
        ("SIZE", "20", False, "could be a number or a string, and its old value cannot be read"),
    ],
)
def test_a_value_of_doubtful_type_is_refused(typed, secrets, keys, name, stdin, has_key, cause):
    if not has_key:
        (keys / "account.key").unlink()
    before = typed.read_bytes()
    assert cause in secrets("set", typed, "s", name, stdin=stdin, fails=True)
    assert typed.read_bytes() == before


def test_set_says_which_type_it_stored(typed, secrets):
    output = secrets("set", typed, "s", "NEW", stdin="20")
    assert "Set s.NEW to a string" in output
    assert "If it should be a number" in output


def test_a_plain_json_value_gives_its_type_too(project, secrets, load):
    data = {"FLAG": True, "UNSET": None}
    (project / "a.json").write_text(json.dumps(data))
    secrets("set", "a.json", "FLAG", stdin="false")
    secrets("set", "a.json", "UNSET", stdin="text")
    assert load("a.json") == {"FLAG": False, "UNSET": "text"}
