"""Read a step column: a counter, a time in any unit, or dates and times as people write them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offbeat.components.data.readers.numerals import matches
from offbeat.components.data.readers.table import Table
from offbeat.components.errors import DataError

DAY = 86_400
CLOCK = (
    r"(?i)^(?P<before>.*?)T?(?P<hour>\d+):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r"\s?(?P<half>[AP]M)?\s?(?:Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<zone>\d\d):?(?P<part>\d\d)?)?"
    r"(?P<after>(?:\s.*)?)$"
)
CLOCK_FORMAT = r"T?(%-?[HI]:%M(:%S([.,]%f)?)?|%[TRX])( ?%p)?( ?(%:?z|%Z|Z))?"
DATE = r"^\d{1,4}[-/. ]+(\d{1,2}|\pL{3,9})[-/. ]+\d{2,4}\b|\pL{3}\.? +\d{1,2},? +\d{4}"
DATE_FORMATS = (  # with a space for any punctuation
    *("%Y %m %d", "%Y%m%d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%Y %b %d"),
    *("%d %b %Y", "%d %b %y", "%b %d %Y", "%d %B %Y", "%B %d %Y"),
    *("%a %b %d %Y", "%a %d %b %Y", "%A %B %d %Y", "%A %d %B %Y"),
)


def has_dates(column: pa.ChunkedArray) -> bool:
    """Return whether a column's first cells look like dates, with or without times of day."""
    return pa.types.is_timestamp(column.type) or pa.types.is_date(column.type) or _has(column, DATE)


def has_clock(column: pa.ChunkedArray) -> bool:
    """Return whether a column's first cells have times of day, with or without dates."""
    return pa.types.is_time(column.type) or _has(column, CLOCK)


def holds_times(column: pa.ChunkedArray) -> bool:
    return has_dates(column) or has_clock(column) or pa.types.is_temporal(column.type)


def read_times(
    table: Table, names: Sequence[str], time_format: str | None = None, may_guess: bool = False
) -> np.ndarray:
    """Return numbers unchanged and times in seconds, with NaN for a blank.

    Args:
        names: one column, or a date and a time of day.
        may_guess: read ambiguous dates in the way that spans less time, in place of asking.
    """
    if len(names) > 1:
        if not any(has_dates(table.column(name)) for name in names):
            raise DataError(
                f"columns {' and '.join(names)} are not a date and a time of day. Choose one with "
                "data.columns.step=NAME."
            )
        dates, clocks = sorted(names, key=lambda name: not has_dates(table.column(name)))
        seconds = _seconds(table, dates, time_format, may_guess) + _seconds(table, clocks)
    else:
        column = table.column(names[0])
        if not (holds_times(column) or time_format):
            return table.numbers(names[0])
        seconds = _seconds(table, names[0], time_format, may_guess)
        known = ~np.isnan(seconds)
        if has_clock(column) and not has_dates(column) and seconds[known].max() < DAY:
            seconds[known] = np.unwrap(seconds[known], period=DAY)  # past midnight
    return np.asarray(seconds - np.fmin.reduce(seconds)).round(6)


def _has(column: pa.ChunkedArray, expression: str) -> bool:
    return pa.types.is_string(column.type) and bool(matches(column[:100], expression).any())


def _seconds(
    table: Table, name: str, time_format: str | None = None, may_guess: bool = False
) -> np.ndarray:
    column = table.column(name)
    if pa.types.is_string(column.type) and not time_format:
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):  # ISO 8601, which Arrow reads fastest
                column = column.cast(pa.timestamp("ns", zone))
                break
    if not pa.types.is_temporal(column.type) or pa.types.is_time(column.type):
        return _parse(table, name, time_format, may_guess)
    values = column.to_numpy()
    return np.asarray((values - np.zeros((), values.dtype)) / np.timedelta64(1, "s"))


def _parse(table: Table, name: str, time_format: str | None, may_guess: bool) -> np.ndarray:
    """Read the time of day of every cell, and each distinct date once."""
    text = table.labels(name)
    parts = pc.extract_regex(text, CLOCK)

    def part(key: str) -> pa.ChunkedArray:
        return pc.struct_field(parts, key)

    def number(key: str) -> np.ndarray:
        digits = pc.replace_substring(part(key).fill_null(""), ",", ".")
        return np.asarray(pc.if_else(pc.equal(digits, ""), "0", digits).cast("float64"))

    hours = number("hour")
    is_am, is_pm = (matches(part("half"), f"(?i){letter}") for letter in "ap")
    hours = np.where(is_am | is_pm, hours % 12 + 12 * is_pm, hours)
    offset = np.where(matches(part("sign"), "-"), -1, 1) * (60 * number("zone") + number("part"))
    clock = 60 * (60 * hours + number("minute") - offset) + number("second")
    dates = pc.coalesce(pc.binary_join_element_wise(part("before"), part("after"), " "), text)
    is_blank = ~matches(text, r"\d")  # as is a word, such as Total
    if is_blank.all():
        table.refuse(name, is_blank, "where a time is needed.")
    dates = pc.if_else(is_blank, "", dates)
    readings = _read_dates(table, name, dates, is_blank, time_format)
    shortest, *others = sorted(readings.values(), key=lambda days: np.ptp(days[~is_blank]))
    # Within one day, the order does not matter.
    if not may_guess and any(np.ptp((days - shortest)[~is_blank]) for days in others):
        settings = (f"data.time_format={key.replace(' ', '/')}" for key in readings)
        raise DataError(
            f"column '{name}' {table.describe_cell(name, int(is_blank.argmin()))}, and no date "
            f"shows whether the day or the month comes first. Set {' or '.join(settings)}."
        )
    return np.where(is_blank, np.nan, clock + shortest)


def _read_dates(
    table: Table, name: str, dates: pa.ChunkedArray, is_blank: np.ndarray, time_format: str | None
) -> dict[str, np.ndarray]:
    """Return the dates in seconds, by each format that fits them all."""
    distinct = pc.unique(dates)
    index = np.asarray(pc.index_in(dates, distinct))
    words = [_words(date) for date in distinct.to_pylist()]
    if not any(words):
        return {"": np.zeros(len(index))}
    formats = [_words(re.sub(CLOCK_FORMAT, " ", time_format))] if time_format else DATE_FORMATS
    first = words[index[is_blank.argmin()]]
    readings = {
        candidate: np.array([_strptime(date, candidate) for date in words])[index]
        for candidate in formats
        if not np.isnan(_strptime(first, candidate))
    }
    failures = [np.isnan(seconds) & ~is_blank for seconds in readings.values()]
    if (failed := min(failures, key=np.sum, default=~is_blank)).any():
        problem = f"does not fit {time_format}" if time_format else "is not a date like the others"
        fix = "Mend it, or say how it is written, as in data.time_format=%d/%m/%Y."
        table.refuse(name, failed, f"which {problem}. {fix}")
    return {key: readings[key] for key, x in zip(readings, failures, strict=True) if not x.any()}


def _words(text: str) -> str:
    return re.sub(r"[^\w%]+|_", " ", text.replace("%-", "%")).strip()


def _strptime(text: str, time_format: str) -> float:
    try:
        return datetime.strptime(text, time_format).replace(tzinfo=UTC).timestamp()
    except (ValueError, re.error):
        return np.nan
