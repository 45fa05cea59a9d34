"""The one shape of this package's errors: the value, what is wrong with it, and a good one."""

from dataclasses import dataclass

_LONGEST_SHOWN = 80


def shown(value: object) -> str:
    """The value as an error message quotes it, cut to a readable length."""
    # Python refuses to print an int of thousands of digits.
    if isinstance(value, int) and abs(value) >= 10**_LONGEST_SHOWN:
        return f"A number of over {_LONGEST_SHOWN} digits"
    text = repr(value)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


@dataclass(frozen=True)
class Expected:
    """A kind of value that users give, with examples of it."""

    noun: str
    examples: str
    longest: int = 100

    def refuse(self, value: object, cause: str = "") -> ValueError:
        """The error to raise for a value that is not of this kind."""
        because = f": {cause}" if cause else ""
        stop = "" if cause.endswith("?") else "."
        return ValueError(f"{shown(value)} is not {self.noun}{because}{stop} Use {self.examples}.")

    def text(self, value: object) -> str:
        """The value with its spaces normalised, if it is text of a sane length."""
        if not isinstance(value, str):
            raise self.refuse(value)
        if len(value) > self.longest:
            raise self.refuse(value, f"it is longer than {self.longest} characters")
        return " ".join(value.split())
