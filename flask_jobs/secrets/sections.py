"""The sections of a config file: described without a private key, and found by name."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Any

from flask_jobs.secrets import key_lists
from flask_jobs.secrets.envelope import Envelope, is_ciphertext
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.files.document import Document
from flask_jobs.secrets.files.syntax import look_up, walk
from flask_jobs.secrets.key_lists import is_key_list
from flask_jobs.secrets.keys.public_keys import PublicKey, describe, fingerprint, keys_behind
from flask_jobs.secrets.names import KEY_LIST, Name, spell

# Describe the sections of a config file, without a private key and without their values.

# What commands call the top level, where they take a section's name.
TOP = "."


@dataclass(frozen=True)
class Setting:
    """One value of a config file."""

    full_name: Name
    encrypted: bool
    readers: tuple[PublicKey, ...] = ()
    """The keys that can decrypt it. After a merge, they may not be those that its section lists."""

    @property
    def name(self) -> str:
        """Its name within its section, such as `DATABASE_URL` or `smtp.password`."""
        in_section = len(self.full_name) > 1 and isinstance(self.full_name[1], str)
        return spell(self.full_name[1:] if in_section else self.full_name)


@dataclass(frozen=True)
class Section:
    """A table at the top of a config file, or else the top level, and the keys that can read it.

    A table is encrypted whole. At the top level each setting is encrypted or plain by itself.
    """

    table: Name
    settings: tuple[Setting, ...] = ()
    keys: tuple[PublicKey, ...] = ()

    @property
    def name(self) -> str:
        return str(self.table[0]) if self.table else TOP

    @property
    def title(self) -> str:
        """What to call it in the middle of a sentence."""
        return f"section {self.name}" if self.table else "the top level"

    @property
    def subject(self) -> str:
        """What to call it at the start of a sentence."""
        return self.title[0].upper() + self.title[1:]

    @property
    def encrypted(self) -> bool:
        return bool(self.keys or self.encrypted_settings)

    @property
    def encrypted_settings(self) -> tuple[Setting, ...]:
        return tuple(setting for setting in self.settings if setting.encrypted)

    @property
    def plain_settings(self) -> tuple[Setting, ...]:
        return tuple(setting for setting in self.settings if not setting.encrypted)

    @property
    def state(self) -> str:
        """Either "plain", "partly plain" or "encrypted"."""
        if self.encrypted and not self.plain_settings:
            return "encrypted"
        return "partly plain" if self.encrypted_settings else "plain"


@dataclass(frozen=True)
class ConfigFile:
    """A file's top level, its sections, and whatever is wrong with it."""

    path: Path
    top: Section = Section(())
    sections: tuple[Section, ...] = ()
    revoked_keys: tuple[PublicKey, ...] = ()
    problems: tuple[str, ...] = ()

    @property
    def settings(self) -> tuple[Setting, ...]:
        """The settings outside any section."""
        return self.top.settings

    @property
    def top_and_sections(self) -> tuple[Section, ...]:
        return (self.top, *self.sections)

    @property
    def keys(self) -> tuple[PublicKey, ...]:
        """The keys that can read any of it."""
        return tuple(dict.fromkeys(key for part in self.top_and_sections for key in part.keys))

    def as_json(self) -> dict[str, Any]:
        """What `status --json` and the admin's API give."""
        return {
            "path": str(self.path),
            "name": self.path.name,
            **_section_as_json(self.top),
            "sections": [
                {"name": section.name, "encrypted": section.encrypted, **_section_as_json(section)}
                for section in self.sections
            ],
            "revoked_keys": _keys_as_json(self.revoked_keys),
            "problems": list(self.problems),
        }

    def section(self, name: str) -> Section:
        for section in (*self.sections, self.top):
            if section.name == name:
                return section
        if any(setting.full_name[0] == name for setting in self.settings):
            raise ConfigError(
                f"{self.path}: {name} is a top-level setting, not a section. "
                f"All of those share one list of keys. To change it, give {TOP} as the section."
            )
        names = ", ".join(section.name for section in self.sections) or "none"
        raise ConfigError(f"{self.path} has no section {name!r}. Its sections: {names}.")


def _section_as_json(section: Section) -> dict[str, Any]:
    settings = [
        {"name": s.name, "encrypted": s.encrypted, "readers": [key.text for key in s.readers]}
        for s in section.settings
    ]
    return {"state": section.state, "keys": _keys_as_json(section.keys), "settings": settings}


def _keys_as_json(keys: tuple[PublicKey, ...]) -> list[dict[str, str]]:
    return [{"key": key.text, "label": key.label} for key in keys]


def outline(document: Document) -> ConfigFile:
    """Describe a document."""
    tables: list[Name] = [(key,) for key, value in document.data.items() if isinstance(value, dict)]
    lists = {table: key_lists.listed_keys(document, table) for table in [(), *tables]}
    revoked = key_lists.revoked_keys(document)
    known = tuple(dict.fromkeys(chain(revoked, *lists.values())))
    groups: defaultdict[Name, list[Setting]] = defaultdict(list)
    for name in document.names:
        if not key_lists.is_key_list(name):
            table, value = key_lists.table_of(document, name), look_up(document.data, name)
            readers: tuple[PublicKey, ...] = ()
            if is_ciphertext(value) and (envelope := Envelope.parse(value)):
                # If the file no longer has all of its keys, any that was revoked may be among them.
                found = keys_behind(envelope.fingerprint, lists[table], known)
                readers = found or (*lists[table], *revoked)
            groups[table].append(Setting(name, is_ciphertext(value), readers))
    parts = [Section(table, tuple(groups[table]), keys) for table, keys in lists.items()]
    problems = [problem for part in parts for problem in _problems_in(part, document)]
    in_place = {setting.full_name for part in parts for setting in part.encrypted_settings}
    problems += [
        f"{spell(name)} holds an encrypted value that belongs elsewhere. Move it back."
        for name, value in walk(document.data)
        if is_ciphertext(value) and name not in in_place
    ]
    return ConfigFile(
        document.path, parts[0], tuple(parts[1:]), revoked, (*problems, *document.problems)
    )


def lost_key_list(section: Section) -> str:
    return (
        f"{section.subject} has encrypted values but no {KEY_LIST} list. "
        "Restore it from version control, or decrypt the values and encrypt them again."
    )


def revoked_reader(document: Document, section: Section) -> str | None:
    """Say so if a key that was revoked can read a section."""
    keys = [key for key in key_lists.revoked_keys(document) if key in section.keys]
    if not keys:
        return None
    options = [word for key in keys for word in ("--key", key.text)]
    return (
        f"{section.subject} is encrypted to a revoked key, as after a merge: {describe(keys)}. "
        f"Run: {shlex.join(['flask', 'secrets', 'revoke', str(document.path), *options])}"
    )


def unlisted_reader(section: Section, setting: Setting) -> str | None:
    """Say so if a key that has lost its access can read a value. Encrypting again is no cure."""
    if not (keys := [key for key in setting.readers if key not in section.keys]):
        return None
    return (
        f"{spell(setting.full_name)} was encrypted to a key that is no longer listed, as after a "
        f"merge or a lost key: {describe(keys)}. That key can read it in every commit that has it. "
        "Change the secret where it was issued, then `flask secrets set` it."
    )


def _problems_in(section: Section, document: Document) -> list[str]:
    if not section.keys:
        return [lost_key_list(section)] if section.encrypted else []
    problems = [
        f"{spell(setting.full_name)} is plain in an encrypted section. Run `flask secrets encrypt`."
        for setting in section.plain_settings
        if section.table
    ]
    if revoked := revoked_reader(document, section):
        problems.append(revoked)
    for setting in section.encrypted_settings:
        name = spell(setting.full_name)
        envelope = Envelope.parse(look_up(document.data, setting.full_name))
        if envelope is None:
            problems.append(f"{name} is damaged. Restore it, or run `flask secrets set`.")
        elif exposure := unlisted_reader(section, setting):
            problems.append(exposure)
        elif envelope.fingerprint != fingerprint(section.keys):
            problems.append(
                f"{name} is encrypted to other keys than are listed, as after a merge or a lost "
                "key. Check the list, then run `flask secrets grant` with any key in it, "
                "or `flask secrets set` the value. If a key was taken off the list, change the "
                "secret too."
            )
    return problems


# Work out which sections and settings the names on a command line mean.

_NAME_ALONE = "Give the name alone. The value comes from the file, a prompt or standard input."


def choose_settings(file: ConfigFile, names: Sequence[str]) -> dict[Section, list[Setting]]:
    """Return the settings that the names of sections and of top-level settings stand for."""
    chosen: dict[Section, list[Setting]] = {}
    for name in names:
        if settings := [s for s in file.settings if s.full_name[0] == name]:
            section = file.top
        elif name in (part.name for part in file.top_and_sections):
            section = file.section(name)
            settings = list(section.settings)
        else:
            raise _no_such_name(file, name)
        chosen[section] = list(dict.fromkeys([*chosen.get(section, []), *settings]))
    return chosen


def section_and_name(file: ConfigFile, words: Sequence[str]) -> tuple[Section, str]:
    """Read `[SECTION] NAME`."""
    *before, spelled = words
    if before and any(setting.full_name[0] == before[0] for setting in file.settings):
        raise ConfigError(f"{file.path}: {before[0]} is a setting, not a section. {_NAME_ALONE}")
    if "=" in "".join(before):
        raise ConfigError(_NAME_ALONE)
    section = file.section(before[0] if before else TOP)
    first, _, rest = spelled.partition(".")
    if not before and any(first == other.name for other in file.sections):
        raise ConfigError(
            f"{file.path}: {first} is a section. Give it and the setting as two words: "
            f"{first} {rest or 'NAME'}"
        )
    return section, spelled.strip()


def name_to_get(file: ConfigFile, section: Section, spelled: str) -> Name:
    """Return the full name of a setting that exists."""
    if name := _existing(section, spelled):
        return name
    hint = _hint(spelled, [setting.name for setting in section.settings])
    for other in file.sections:
        if _existing(other, spelled):
            hint = f" {other.subject} has one: put {other.name} before the name."
    raise ConfigError(f"{file.path}: {section.title} has no setting {spelled!r}.{hint}")


def name_to_set(document: Document, section: Section, spelled: str) -> Name:
    """Return the full name of a setting that exists, or that could be added."""
    if existing := _existing(section, spelled):
        return existing
    if "=" in spelled:
        raise ConfigError(_NAME_ALONE)
    parts = spelled.split(".") if section.table else [spelled]
    name = (*section.table, *parts)
    if not all(parts) or KEY_LIST in parts or is_key_list(name):
        raise ConfigError(f"{spelled!r} cannot be the name of a setting.")
    table = document.data
    for depth, part in enumerate(name[:-1], 1):
        inner = table.get(str(part))
        if not isinstance(inner, dict):
            raise ConfigError(f"{document.path} has no table {spell(name[:depth])}.")
        table = inner
    if name[-1] in table:
        raise ConfigError(f"{document.path}: {spell(name)} is a table. Name a value inside it.")
    return name


def _existing(section: Section, spelled: str) -> Name | None:
    for setting in section.settings:
        if spelled == setting.name or (*section.table, spelled) == setting.full_name:
            return setting.full_name
    return None


def _no_such_name(file: ConfigFile, name: str) -> ConfigError:
    if "=" in name:
        return ConfigError(_NAME_ALONE)
    sections = [section.name for section in file.sections]
    hint = _hint(name, [*sections, *(setting.name for setting in file.settings)])
    if not sections:
        return ConfigError(f"{file.path} has no setting {name!r}.{hint}")
    for section in file.sections:
        if _existing(section, name.removeprefix(f"{section.name}.")):
            hint = f" It is in {section.title}, which is encrypted whole."
    return ConfigError(
        f"{file.path} has no section or top-level setting {name!r}.{hint} "
        f"Its sections: {', '.join(sections)}."
    )


def _hint(name: str, known: Sequence[str]) -> str:
    spellings = {other.lower(): other for other in known}
    close = get_close_matches(name.lower(), spellings, n=1)
    return f" Did you mean {spellings[close[0]]}?" if close else ""
