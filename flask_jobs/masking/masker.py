"""The one rule for what is a secret, which every page, command, log and stored text goes by.

A secret is a value that was decrypted, one that has a secret's name, or the password in a URL.
Finding it in free text is best effort. Only `sensitive=True` is a promise.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from flask_jobs.masking import places, spellings
from flask_jobs.masking.secret_names import is_secret, is_secret_setting
from flask_jobs.masking.spellings import SHORTEST

MASK = "********"

Name: TypeAlias = tuple[str | int, ...]
"""A setting's name, followed by the keys and indexes that lead to a value inside it."""

# These are only ever added to, by single calls, and so need no lock that a fork could inherit.
_spellings: set[str] = set()
_decrypted: set[Name] = set()
_never_masked: set[str] = set()


class Masker:
    """Hides secrets in text, along with those that it has learned from one run's data."""

    def __init__(self) -> None:
        self._by_ending: dict[str, set[str]] = {}
        """The spellings by their last characters, since a run may have thousands of tokens."""

    def learn(self, name: str, value: object) -> None:
        """From now on, also hide the secrets in this value wherever they turn up."""
        for spelling in _spellings_in(name, value):
            self._by_ending.setdefault(spelling[-SHORTEST:], set()).add(spelling)

    def __call__(self, text: str) -> str:
        known = set(_spellings)
        if self._by_ending:
            for ending in {text[n : n + SHORTEST] for n in range(len(text))}:
                known.update(self._by_ending.get(ending, ()))
        known -= _never_masked
        spans = [span for spelling in known for span in spellings.find(spelling, text)]
        pieces: list[str] = []
        done = 0
        for start, end in sorted([*spans, *places.in_text(text)]):
            # Secrets that overlap share one mask, so that no end of either is left showing.
            if start >= done:
                pieces += [text[done:start], MASK]
            done = max(done, end)
        return "".join(pieces) + text[done:]


def mask(text: str) -> str:
    """Return the text with each secret in it replaced by asterisks."""
    return Masker()(text)


def secrets_in(value: object) -> list[str]:
    """The texts inside a value that would be masked, in whole or in part."""
    return [text for _, item in _texts_in(value, ()) if mask(text := str(item)) != text]


def has_secret(name: str, value: object) -> bool:
    """Whether any part of a value would be masked, for its text or for the name that it has."""
    by_name = (is_secret(each, item) for names, item in _texts_in(value, (name,)) for each in names)
    return any(by_name) or bool(secrets_in(value))


def remember(name: Name, value: object) -> None:
    """Have every masker hide a decrypted value, or each value inside a decrypted table or array."""
    _decrypted.add(name)
    # A section's name, such as [secrets], says nothing of each value in it.
    setting = next((str(part) for part in reversed(name) if isinstance(part, str)), "")
    for names, text in _texts_in(value, (setting,)):
        if not _is_ordinary(str(text)) or any(is_secret_setting(each, text) for each in names):
            _spellings.update(spellings.of_secret(str(text)))


def remember_secrets_in(name: str, value: object) -> None:
    """Have every masker hide what `Masker.learn` would."""
    _spellings.update(list(_spellings_in(name, value)))


def never_mask(names: Iterable[str]) -> None:
    """For the names of jobs, queues, schedules and zones, even if a decrypted value is one."""
    _never_masked.update(list(names))


def was_decrypted(setting: str, *keys: str) -> bool:
    """Whether this part of a setting, or a part of that, was encrypted in a file."""
    # As `from_prefixed_env` reads it, FLASK_A__b is the key b of the setting A.
    wanted = "".join(f"{key}__" for key in keys)
    for name in _decrypted.copy():
        _, found, rest = "".join(f"{part}__" for part in name).partition(f"{setting}__")
        if found and (wanted.startswith(rest) or rest.startswith(wanted)):
            return True
    return False


def _spellings_in(name: str, value: object) -> Iterator[str]:
    for names, item in _texts_in(value, (name,)):
        text = str(item)
        is_whole = any(is_secret(each, item) for each in names)
        for start, end in [(0, len(text))] if is_whole else places.in_text(text):
            yield from spellings.of_secret(text[start:end])


def _is_ordinary(text: str) -> bool:
    """Whether a value is so short that it would turn up in unrelated messages too.

    An encrypted section also holds values such as "orders" and 100000. Masking those everywhere
    would make messages unreadable.
    """
    length = len(text.strip())
    if text.replace("_", "").isalpha():
        return length < 16
    return length < (12 if text.isdigit() else 8)


def _texts_in(value: object, names: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str | int]]:
    """Each string and whole number, with the names that it is under."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _texts_in(item, (*names, str(key)))
    elif isinstance(value, list | tuple | set | frozenset):
        items = list(value)
        for name, item in zip(places.names_in(items), items, strict=True):
            yield from _texts_in(item, (*names, name))
    elif isinstance(value, bytes):
        yield names, value.decode(errors="replace")
    elif isinstance(value, str | int) and not isinstance(value, bool):
        yield names, value
