"""Parse numbers that are written with a decimal point or a decimal comma."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

OTHER = {".": ",", ",": "."}
SPACERS = r"'\x{2019} \x{a0}\x{202f}"  # thousands separators, besides the other mark
MINUS = "\N{MINUS SIGN}"

Text: TypeAlias = pa.Array | pa.ChunkedArray


def holds(text: Text, part: str) -> np.ndarray:
    """Return a mask of the cells that contain the substring `part`."""
    return np.asarray(pc.match_substring(text, part).fill_null(False))


def matches(text: Text, expression: str) -> np.ndarray:
    """Return a mask of the cells that match a regular expression."""
    return np.asarray(pc.match_substring_regex(text, expression).fill_null(False))


def is_number(text: Text, mark: str) -> np.ndarray:
    """Return a mask of the cells that are blank, or a number with the decimal mark `mark`."""
    integer_part = rf"(\d+|[1-9]\d{{0,2}}([{OTHER[mark]}{SPACERS}]\d{{3}})+)"
    number = rf"^[-+{MINUS}]?({integer_part}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    return matches(text, number) | np.asarray(text.is_null())


def decimal_mark(text: pa.ChunkedArray) -> str | None:
    """Return the decimal mark of the first unambiguous cell, if any. 1,234 and 12 are ambiguous."""
    for chunk in text.chunks:
        if any(holds(chunk, mark).any() for mark in OTHER):
            valid_with_point = is_number(chunk, ".")
            if (unambiguous := valid_with_point != is_number(chunk, ",")).any():
                return "." if valid_with_point[unambiguous.argmax()] else ","
    return None


def to_floats(text: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """Convert cells that have passed `is_number` to float64."""
    text = pc.replace_substring_regex(text, f"[{OTHER[mark]}{SPACERS}]", "")
    return pc.replace_substring(pc.replace_substring(text, mark, "."), MINUS, "-").cast("float64")
