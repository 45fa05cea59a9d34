""".env files: their language, and edits to them."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from flask_jobs.secrets import disk, errors
from flask_jobs.secrets.envelope import is_ciphertext
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.files import layout, syntax_errors
from flask_jobs.secrets.files.document import Document
from flask_jobs.secrets.keys import containers, keyring
from flask_jobs.secrets.names import KEY_LIST, REVOKED_LIST, Name

# The language of .env files, through python-dotenv, which is imported only when first needed.

# python-dotenv says where a statement is, but not where its value is. It has already accepted the
# statement, so these only have to find the value's two ends.
_BEFORE_VALUE = re.compile(r"\s*(?:export\s+)?(?:'[^']+'|[^=#\s]+)\s*=[^\S\r\n]*")
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_NEWLINE = re.compile(r"\r\n|\r|\n")
# There is no escape for "${", even in single quotes. This is a variable with no name, which is
# never set, and "$" for its default.
_DOLLAR = "${:-$}"
EMPTY = "${:-}"
"""Stands for no text at all after a name, since what is encrypted cannot be empty."""
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})


@dataclass(frozen=True)
class Statement:
    """A `NAME=value`, a comment, which has no name, or a name alone, which has no value.

    `start` and `end` enclose the value's literal. Without one, they enclose the whole line.
    """

    name: str | None
    value: str | None = field(repr=False)
    line: int
    start: int
    end: int


def parse(text: str) -> list[Statement]:
    """Read a whole file, with each `${NAME}` left as it is. Bad text raises `ValueError`."""
    if "\0" in text:
        raise ValueError("it has a NUL, as text in UTF-16 does. Save it as UTF-8")
    statements = []
    offset = 0
    # The text as it is gives the places. The values are those of the text as Flask opens it, with
    # LF for every line ending.
    for written, read in zip(_bindings(text, ""), _bindings(text, None), strict=True):
        source = written.original.string
        blank = source[: len(source) - len(source.lstrip())]
        line = written.original.line + len(_NEWLINE.findall(blank))
        if read.error or "=" in (read.key or ""):
            raise ValueError(
                f"line {line} is not NAME=value. Check its quotes, which a value of several "
                "lines needs, or make it a comment with #"
            )
        if read.value is None:
            start, end = max(blank.rfind("\n"), blank.rfind("\r")) + 1, len(source)
        else:
            start, end = _place_of(read.value, source)
        statements.append(Statement(read.key, read.value, line, offset + start, offset + end))
        offset += len(source)
    return statements


def parse_literal(literal: str) -> str:
    """Read one value, as it would be written after a name."""
    text = f"NAME={literal}"
    first = parse(text)[0]
    if first.value is None or first.end != len(text):
        raise ValueError("it is not one value")
    return first.value


def quote(text: str) -> str:
    """Write text so that nothing in it has a special meaning."""
    return '"' + text.translate(_ESCAPES).replace("${", _DOLLAR + "{") + '"'


def _with_lf(text: str) -> str:
    return _NEWLINE.sub("\n", text)


def references(value: str) -> list[str]:
    """Return the name in each `${NAME}` of a value."""
    return [atom.name for atom in _atoms(value) if hasattr(atom, "name")]


def expand(value: str, variables: Mapping[str, str | ConfigError]) -> str:
    """Replace each `${NAME}` and `${NAME:-default}`. A variable that is an error is raised."""
    for name in references(value):
        if isinstance(error := variables.get(name), ConfigError):
            raise error
    return "".join(atom.resolve(variables) for atom in _atoms(value))


def find_env_file(path: str) -> str | None:
    """Look for a file as the `flask` command does: in the working folder, then in those above."""
    return errors.load_extra("dotenv").find_dotenv(path, usecwd=True) or None


def _place_of(value: str, source: str) -> tuple[int, int]:
    before = _BEFORE_VALUE.match(source)
    assert before, "the parser accepted this text"
    quoted = _QUOTED.match(source, before.end())
    return before.end(), quoted.end() if quoted else before.end() + len(value)


def _bindings(text: str, newline: str | None) -> list[Any]:
    bindings = errors.load_extra("dotenv.parser").parse_stream(io.StringIO(text, newline=newline))
    return list(bindings)


def _atoms(value: str) -> Iterator[Any]:
    yield from errors.load_extra("dotenv.variables").parse_variables(value)


# A .env file, with edits that are checked by parsing their result.

# Lists of keys are comments, one key to a line, so that they never become variables.
_LIST_LINE = re.compile(rf"\s*#\s*({KEY_LIST}|{REVOKED_LIST})\s*:(.*)\s*")
_NEW_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
# Encrypted, FLASK_DEBUG=0 would switch the debugger on: to Flask, any other text means yes.
_READ_BY_FLASK = re.compile(r"FLASK_(APP|DEBUG|ENV_FILE|SKIP_DOTENV|RUN_.*)")


@dataclass(frozen=True)
class EnvDocument(Document):
    """Every value is a string at the top level. `data` has the last value of each name."""

    statements: list[Statement] = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        text_on_disk = disk.read_text(path)
        text = text_on_disk.lstrip(disk.BOM)
        try:
            statements = parse(text)
        except ValueError as error:
            syntax_errors.refuse_conflict(path, text)
            raise ConfigError(f"{path} is not a valid .env file: {error}.") from None
        return cls(path, text, _data(text, statements), text_on_disk, statements)

    @property
    def language(self) -> str:
        return ".env"

    @property
    def names(self) -> list[Name]:
        return [(name,) for name in self.data]

    @property
    def problems(self) -> list[str]:
        encrypted = dict.fromkeys(s.name for s in self.statements if is_ciphertext(s.value))
        repetitions = (self._repetition((str(name),)) for name in encrypted)
        problems = [text for text in repetitions if text]
        if encrypted and containers.holds_private_key(self.data.get(keyring.VARIABLE, "")):
            problems.append(
                f"{keyring.VARIABLE} holds a private key, so whoever has the file can decrypt it. "
                "Keep the key elsewhere."
            )
        return problems

    def parse_literal(self, literal: str) -> str:
        return parse_literal(literal)

    def quote(self, text: str) -> str:
        if "\0" in text:
            raise ConfigError("An environment variable cannot hold a NUL. Is the value in UTF-16?")
        return quote(text)

    def literal(self, name: Name) -> str:
        statement = self._only(name)
        literal = _with_lf(self.text[statement.start : statement.end])
        # It is about to become the only copy of the value.
        if self.parse_literal(literal) != statement.value:
            raise self._cannot_edit()
        return literal or EMPTY

    def with_values(self, literals: Mapping[Name, str]) -> Self:
        text = self.text
        literals = {name: "" if new == EMPTY else new for name, new in literals.items()}
        for name in sorted(literals, key=lambda name: -self._only(name).start):
            statement = self._only(name)
            literal = literals[name].replace("\n", layout.newline_of(self.text, statement.end))
            text = text[: statement.start] + literal + text[statement.end :]
        values = {str(name[0]): self.parse_literal(literal) for name, literal in literals.items()}
        return self._edited(text, self.data | values)

    def with_value(self, name: Name, literal: str) -> Self:
        if name[0] in self.data:
            return self.with_values({name: literal})
        newline = layout.newline_of(self.text)
        gap = newline if self.text and not self.text.endswith(("\n", "\r")) else ""
        line = f"{name[0]}={literal}\n".replace("\n", newline)
        expected = self.data | {str(name[0]): self.parse_literal(literal)}
        return self._edited(self.text + gap + line, expected)

    def with_list(self, name: Name, items: Sequence[str]) -> Self:
        text, start = self.text, 0
        for statement in reversed(self.statements):
            if (entry := _list_entry(self.text, statement)) and entry[0] == name[0]:
                text, start = text[: statement.start] + text[statement.end :], statement.start
        lines = "".join(f"# {name[0]}: {item}{layout.newline_of(self.text)}" for item in items)
        expected = {key: value for key, value in self.data.items() if key != name[0]}
        if items:
            expected[str(name[0])] = list(items)
        return self._edited(text[:start] + lines + text[start:], expected)

    def why_plain(self, name: Name) -> str | None:
        variable = str(name[0])
        if variable in keyring.VARIABLES:
            return "it is needed to find the key"
        if _READ_BY_FLASK.fullmatch(variable):
            return "the flask command reads it before the app can decrypt it"
        if variable not in self.data and not _NEW_NAME.fullmatch(variable):
            return "a variable's name is letters, digits and underscores, and no digit comes first"
        return None

    def _assignments(self, name: Name) -> list[Statement]:
        return [s for s in self.statements if s.name == name[0] and s.value is not None]

    def _repetition(self, name: Name) -> str | None:
        lines = [str(statement.line) for statement in self._assignments(name)]
        if len(lines) < 2:
            return None
        return f"{name[0]} is set on lines {' and '.join(lines)}. The last one counts: keep one."

    def _only(self, name: Name) -> Statement:
        # Encrypting one line of the two would leave the other secret plain.
        if repetition := self._repetition(name):
            raise ConfigError(f"{self.path}: {repetition}")
        return self._assignments(name)[0]

    def _edited(self, text: str, expected: dict[str, Any]) -> Self:
        try:
            statements = parse(text)
        except ValueError:
            raise self._cannot_edit() from None
        if _data(text, statements) != expected:
            raise self._cannot_edit()
        return replace(self, text=text, data=expected, statements=statements)

    def _cannot_edit(self) -> ConfigError:
        return ConfigError(
            f"{self.path} was left as it is: the edit would not read back as intended. "
            "Move any comment after the value to a line of its own and try again."
        )


def _data(text: str, statements: list[Statement]) -> dict[str, Any]:
    lists: dict[str, Any] = {}
    for statement in statements:
        if entry := _list_entry(text, statement):
            lists.setdefault(entry[0], []).append(entry[1])
    return lists | {s.name: s.value for s in statements if s.name and s.value is not None}


def _list_entry(text: str, statement: Statement) -> tuple[str, str] | None:
    """Return the name of a list and one key in it, if the statement is such a comment."""
    match = None if statement.name else _LIST_LINE.fullmatch(text, statement.start, statement.end)
    return (match[1], match[2].strip()) if match else None
