"""Generated and awkward documents load the same encrypted, and decrypt to the same text."""

import json
import tomllib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from flask_jobs.secrets import ConfigError
from flask_jobs.secrets.files import layout
from flask_jobs.secrets.files.formats import read_document
from flask_jobs.secrets.files.syntax import walk

quick = settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)

LITERALS = [
    *["1_000", "0xFF", "-0.0", "+1e3", "nan", "-inf", "true", "07:32:00", "1979-05-27"],
    *["1979-05-27 07:32:00Z", "1979-05-27T00:32:00.5-07:00", "''", '""', r"'C:\a\'", r'"\"#\\"'],
    *['"""\na "b" ""\n[c] # d\\\n  e"""""', "'''\n''a'\n'''''", "[]", "{}", "{ }"],
    "[ # ] ' \n  1, [']'],\n  {a = 1979-05-27 07:32:00},\n]",
    "{ a.b = 1, 'c d' = { e = '}' } }",
]
texts = st.text(st.sampled_from("aé😀 \t\n\"'\\#=[]{},.:\u2028"), max_size=6)
strings = texts.map(lambda text: json.dumps(text, ensure_ascii=False))
toml_keys = st.sampled_from(["A", "B_2", "lower", "1", "-", "'x.y'"]) | strings
line_ends = st.sampled_from(["\n", "  # it's [a] = \"comment\n", "\n\n# [next]\n", " \t\n"])


@st.composite
def toml_lines(draw, prefix=""):
    keys = draw(st.lists(toml_keys, max_size=3, unique_by=lambda k: str(tomllib.loads(f"{k}=1"))))
    return "".join(
        draw(st.sampled_from(["", "  ", "\t"]))
        + prefix
        + key
        + draw(st.sampled_from([" = ", "=", " . inner\t=  "]))
        + draw(st.sampled_from(LITERALS) | strings)
        + draw(line_ends)
        for key in keys
    )


@st.composite
def toml_documents(draw):
    once = ["[s]", "[ 's' . sub ]", "[s.other.deep]", "[[s.list]]", "[[s.list]] ", "[T]", "[[u]]"]
    headers = draw(st.lists(st.sampled_from(once), unique=True, max_size=5))
    top = "" if "[s]" in headers else draw(toml_lines("s."))
    text = top + "".join(header + draw(line_ends) + draw(toml_lines()) for header in headers)
    if "s" not in tomllib.loads(text):
        text += "[s]\n"
    text = text.removesuffix(draw(st.sampled_from(["", "\n"])))
    return text.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
json_documents = st.builds(
    lambda section, other, **style: json.dumps({"t": [other], "s": section}, **style),
    st.dictionaries(texts, json_values, max_size=4),
    json_values,
    indent=st.sampled_from([None, 0, 2, "\t"]),
    separators=st.sampled_from([None, (",", ":"), (" , ", " : ")]),
    ensure_ascii=st.booleans(),
)


@pytest.fixture
def round_trip(project, secrets, load):
    def check(name, text, parse):
        path = project / name
        path.write_bytes(text.encode())
        secrets("encrypt", path, "s")
        stored = parse(path.read_text())["s"]
        assert stored.pop("_encrypted_to")
        assert all(value.startswith("ENC[age,") for _, value in walk(stored))
        assert repr(load(path)) == repr(parse(text))
        secrets("decrypt", path, "s", "--forget-keys")
        assert path.read_bytes() == text.encode()

        secrets("encrypt", path, "s")
        secrets("set", path, "s", "NEW", stdin="added")
        expected = parse(text)
        expected["s"]["NEW"] = "added"
        assert sorted(map(repr, walk(load(path)))) == sorted(map(repr, walk(expected)))

    return check


@quick
@given(text=toml_documents())
def test_generated_toml(round_trip, text):
    round_trip("config.toml", text, tomllib.loads)


@quick
@given(text=json_documents)
def test_generated_json(round_trip, text):
    round_trip("config.json", text, json.loads)


@pytest.mark.parametrize(
    "text",
    [
        "s = {}",
        "s = { A = 1, b.c = 2 }  # inline\n",
        "[s]",
        "[s]\n[s.sub]\nA = 1\n",
        "[[s.a]]\nx = 1\n[s.a.b]\nx = 2\n[[s.a]]\n[[s.a.c]]\nx = 3\n[[s.a.c]]\nx = 4\n",
        "[s]\r\nA = 1\nB = 2\r\n",
        "[s]\r\nA = [\n1]\nB = [\r\n2]\r\nC = [\r\n3]",
        "[s]\n" + "".join(f"K{i} = {literal}\n" for i, literal in enumerate(LITERALS)),
    ],
    ids=range(8),
)
def test_awkward_toml(round_trip, text):
    round_trip("config.toml", text, tomllib.loads)


def test_a_checkout_with_other_line_endings_decrypts_to_those(config, secrets):
    original = b'[s]\nA = """\none\ntwo"""\n'
    config.write_bytes(original)
    secrets("encrypt", config, "s")
    config.write_bytes(config.read_bytes().replace(b"\n", b"\r\n"))
    secrets("decrypt", config, "s", "--forget-keys")
    assert config.read_bytes() == original.replace(b"\n", b"\r\n")


@pytest.mark.parametrize("mistake", ["\n[broken", "\nELSEWHERE = 1"])
def test_an_edit_that_reads_back_wrong_is_refused(config, monkeypatch, mistake):
    monkeypatch.setattr(layout, "add_entry", lambda text, *_, **__: text + mistake)
    with pytest.raises(ConfigError, match="left as it is"):
        read_document(config).with_value(("db", "NEW"), "1")
