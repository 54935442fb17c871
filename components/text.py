"""Showing users' text, such as a column's name, on a terminal."""

import json
import re

# Control characters other than tabs and line feeds, marks that reorder text, and undecodable bytes.
UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    r"""Return `text` with all that a terminal would act on written out as Python escapes it.

    Example:
        >>> print(printable("level\x1b[2J"))
        level\x1b[2J
    """
    return UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def show(value: object) -> str:
    """Return a setting's value as it is written on a command line."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
