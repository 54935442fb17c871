"""Numbers as text, with a decimal point or a decimal comma."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

OTHER = {".": ",", ",": "."}
SPACERS = r"'\x{2019} \x{a0}\x{202f}"  # like the other mark, these only group thousands
MINUS = "\N{MINUS SIGN}"

Text: TypeAlias = pa.Array | pa.ChunkedArray


def holds(text: Text, part: str) -> np.ndarray:
    return np.asarray(pc.match_substring(text, part).fill_null(False))


def matches(text: Text, expression: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, expression).fill_null(False))


def is_number(text: Text, mark: str) -> np.ndarray:
    """Which cells are blank, or a number whose decimals follow `mark`."""
    whole = rf"(\d+|[1-9]\d{{0,2}}([{OTHER[mark]}{SPACERS}]\d{{3}})+)"
    number = rf"^[-+{MINUS}]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    return matches(text, number) | np.asarray(text.is_null())


def decimal_mark(text: pa.ChunkedArray) -> str | None:
    """That of the first cell which can be read in only one way. 1,234 and 12 tell nothing."""
    for chunk in text.chunks:
        if any(holds(chunk, mark).any() for mark in OTHER):
            by_point = is_number(chunk, ".")
            if (telling := by_point != is_number(chunk, ",")).any():
                return "." if by_point[telling.argmax()] else ","
    return None


def to_floats(text: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """Of cells that have passed `is_number`."""
    text = pc.replace_substring_regex(text, f"[{OTHER[mark]}{SPACERS}]", "")
    return pc.replace_substring(pc.replace_substring(text, mark, "."), MINUS, "-").cast("float64")
