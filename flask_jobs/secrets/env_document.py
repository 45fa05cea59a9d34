"""A .env file, with edits that are checked by parsing their result."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from flask_jobs.secrets import containers, env_syntax, keyring, reading, splicing, syntax_errors
from flask_jobs.secrets.document import Document
from flask_jobs.secrets.env_syntax import Statement
from flask_jobs.secrets.envelope import is_ciphertext
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.names import KEY_LIST, REVOKED_LIST, Name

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
        text_on_disk = reading.read_text(path)
        text = text_on_disk.lstrip(reading.BOM)
        try:
            statements = env_syntax.parse(text)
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
        return env_syntax.parse_literal(literal)

    def quote(self, text: str) -> str:
        if "\0" in text:
            raise ConfigError("An environment variable cannot hold a NUL. Is the value in UTF-16?")
        return env_syntax.quote(text)

    def literal(self, name: Name) -> str:
        statement = self._only(name)
        literal = env_syntax.with_lf(self.text[statement.start : statement.end])
        # It is about to become the only copy of the value.
        if self.parse_literal(literal) != statement.value:
            raise self._cannot_edit()
        return literal or env_syntax.EMPTY

    def with_values(self, literals: Mapping[Name, str]) -> Self:
        text = self.text
        literals = {name: "" if new == env_syntax.EMPTY else new for name, new in literals.items()}
        for name in sorted(literals, key=lambda name: -self._only(name).start):
            statement = self._only(name)
            literal = literals[name].replace("\n", splicing.newline_of(self.text, statement.end))
            text = text[: statement.start] + literal + text[statement.end :]
        values = {str(name[0]): self.parse_literal(literal) for name, literal in literals.items()}
        return self._edited(text, self.data | values)

    def with_value(self, name: Name, literal: str) -> Self:
        if name[0] in self.data:
            return self.with_values({name: literal})
        newline = splicing.newline_of(self.text)
        gap = newline if self.text and not self.text.endswith(("\n", "\r")) else ""
        line = f"{name[0]}={literal}\n".replace("\n", newline)
        expected = self.data | {str(name[0]): self.parse_literal(literal)}
        return self._edited(self.text + gap + line, expected)

    def with_list(self, name: Name, items: Sequence[str]) -> Self:
        text, start = self.text, 0
        for statement in reversed(self.statements):
            if (entry := _list_entry(self.text, statement)) and entry[0] == name[0]:
                text, start = text[: statement.start] + text[statement.end :], statement.start
        lines = "".join(f"# {name[0]}: {item}{splicing.newline_of(self.text)}" for item in items)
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
            statements = env_syntax.parse(text)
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
