"""Describe the sections of a config file, without a private key and without their values."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from flask_jobs.secrets.document import Document
from flask_jobs.secrets.envelope import Envelope, is_ciphertext
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.names import Name, spell
from flask_jobs.secrets.public_keys import PublicKey, fingerprint
from flask_jobs.secrets.syntax import look_up, walk

KEY_LIST = "_encrypted_to"


@dataclass(frozen=True)
class Setting:
    """One value of a config file."""

    full_name: Name
    encrypted: bool

    @property
    def name(self) -> str:
        """Its name within its section, such as `DATABASE_URL` or `smtp.password`."""
        in_section = len(self.full_name) > 1 and isinstance(self.full_name[1], str)
        return spell(self.full_name[1:] if in_section else self.full_name)


@dataclass(frozen=True)
class Section:
    """A table at the top of a config file, and the keys that can read it."""

    name: str
    settings: tuple[Setting, ...]
    keys: tuple[PublicKey, ...]

    @property
    def encrypted(self) -> bool:
        return bool(self.keys or self.encrypted_settings)

    @property
    def encrypted_settings(self) -> tuple[Setting, ...]:
        return tuple(setting for setting in self.settings if setting.encrypted)

    @property
    def plain_settings(self) -> tuple[Setting, ...]:
        return tuple(setting for setting in self.settings if not setting.encrypted)


@dataclass(frozen=True)
class ConfigFile:
    """A file's sections, the settings outside them, and whatever is wrong with it."""

    path: Path
    sections: tuple[Section, ...]
    settings: tuple[Setting, ...]
    problems: tuple[str, ...]

    @property
    def keys(self) -> tuple[PublicKey, ...]:
        """The keys that can read any of its sections."""
        return tuple(dict.fromkeys(key for section in self.sections for key in section.keys))

    def section(self, name: str) -> Section:
        for section in self.sections:
            if section.name == name:
                return section
        if any(setting.full_name[0] == name for setting in self.settings):
            advice = f"{name} is a setting: move it into a section to encrypt it. "
        else:
            advice = ""
        names = ", ".join(section.name for section in self.sections) or "none"
        raise ConfigError(f"{self.path} has no section {name!r}. {advice}Its sections: {names}.")


def outline(document: Document) -> ConfigFile:
    """Describe a document."""
    groups: defaultdict[str | int | None, list[Setting]] = defaultdict(list)
    for name, entry in document.layout.entries.items():
        if not entry.is_table and name[1:] != (KEY_LIST,):
            section = name[0] if isinstance(document.data[str(name[0])], dict) else None
            groups[section].append(Setting(name, is_ciphertext(look_up(document.data, name))))
    sections = tuple(
        Section(name, tuple(groups[name]), listed_keys(document, name))
        for name, value in document.data.items()
        if isinstance(value, dict)
    )
    problems = [problem for section in sections for problem in _problems_in(section, document)]
    in_place = {s.full_name for section in sections for s in section.encrypted_settings}
    problems += [
        f"{spell(name)} holds an encrypted value that belongs elsewhere. Move it back."
        for name, value in walk(document.data)
        if is_ciphertext(value) and name not in in_place
    ]
    return ConfigFile(document.path, sections, tuple(groups[None]), tuple(problems))


def listed_keys(document: Document, section: str) -> tuple[PublicKey, ...]:
    """Return the keys that a section says it is encrypted to."""
    table = document.data[section]
    if not isinstance(table, dict) or KEY_LIST not in table:
        return ()
    lines = table[KEY_LIST] if isinstance(table[KEY_LIST], list) else []
    keys = [PublicKey.parse(line) if isinstance(line, str) else None for line in lines]
    if not keys or None in keys:
        raise ConfigError(
            f"{document.path}: {spell((section, KEY_LIST))} must be a list of public keys. "
            "Restore it from version control."
        )
    return tuple(dict.fromkeys(key for key in keys if key))


def lost_key_list(section: Section) -> str:
    return (
        f"Section {section.name} has encrypted values but no {KEY_LIST} list. "
        "Restore it from version control, or decrypt the section and encrypt it again."
    )


def _problems_in(section: Section, document: Document) -> list[str]:
    if not section.keys:
        return [lost_key_list(section)] if section.encrypted else []
    problems = [
        f"{spell(setting.full_name)} is plain in an encrypted section. Run `flask secrets encrypt`."
        for setting in section.plain_settings
    ]
    for setting in section.encrypted_settings:
        name = spell(setting.full_name)
        envelope = Envelope.parse(look_up(document.data, setting.full_name))
        if envelope is None:
            problems.append(f"{name} is damaged. Restore it, or run `flask secrets set`.")
        elif envelope.fingerprint != fingerprint(section.keys):
            problems.append(
                f"{name} is encrypted to other keys than its section lists, as after a merge. "
                "Check the list, then run `flask secrets grant` with any key in it."
            )
    return problems
