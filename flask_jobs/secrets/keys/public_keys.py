"""Public keys, as a config file lists them."""

import functools
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations, islice

_LISTS_TRIED = 5000
_LINE = re.compile(r"((?i:age1[a-z0-9]+)|ssh-(?:rsa|ed25519) [A-Za-z0-9+/=]+)(?: (.*))?")


@dataclass(frozen=True)
class PublicKey:
    """An age or SSH public key. The label is for people, and plays no part in comparisons."""

    text: str
    label: str = field(default="", compare=False)

    @classmethod
    def parse(cls, line: str) -> "PublicKey | None":
        """Read a key and the label after it, if that is what the line holds."""
        match = _LINE.fullmatch(" ".join(line.split()))
        if match is None:
            return None
        text = match[1] if match[1].startswith("ssh-") else match[1].lower()
        return cls(text, "".join(filter(str.isprintable, match[2] or "")))

    @property
    def short(self) -> str:
        """Enough to recognise the key by in a message."""
        ends = f"{self.text[:11]}...{self.text[-6:]}"
        return f"{self.label} ({ends})" if self.label else ends

    def __str__(self) -> str:
        return f"{self.text} {self.label}".rstrip()


def describe(keys: Iterable[PublicKey]) -> str:
    """List keys in a message."""
    return ", ".join(key.short for key in keys)


@functools.lru_cache(maxsize=64)
def keys_behind(
    wanted: str, listed: tuple[PublicKey, ...], known: tuple[PublicKey, ...]
) -> tuple[PublicKey, ...] | None:
    """Find the keys that have this fingerprint, trying the fewest changes to the list first."""
    changes = (each for count in range(len(known) + 1) for each in combinations(known, count))
    for changed in islice(changes, _LISTS_TRIED):
        keys = tuple(key for key in known if (key in listed) != (key in changed))
        if fingerprint(keys) == wanted:
            return keys
    return None


def fingerprint(keys: Iterable[PublicKey]) -> str:
    """Return eight characters that stand for a set of keys."""
    lines = "".join(f"{text}\n" for text in sorted({key.text for key in keys}))
    return hashlib.sha256(lines.encode()).hexdigest()[:8]
