"""Work out which sections and settings the names on a command line mean."""

from collections.abc import Sequence
from difflib import get_close_matches

from flask_jobs.secrets.document import Document
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.key_lists import is_key_list
from flask_jobs.secrets.names import KEY_LIST, Name, spell
from flask_jobs.secrets.sections import TOP, ConfigFile, Section, Setting

_NAME_ALONE = "Give the name alone. The value comes from the file, a prompt or standard input."


def choose(file: ConfigFile, names: Sequence[str]) -> dict[Section, list[Setting]]:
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
