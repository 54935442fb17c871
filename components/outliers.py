"""Telling an absurd value, such as a sensor's error code, from the tail of a distribution.

A tail thins out by degrees. An outlier lies beyond a gap that is many times as wide as the range of
all the values before it. It is also rare, unless it is a value that loggers use as a code.
"""

import math

import numpy as np

MIN_ROWS = 100  # in fewer, one value is too large a share to be called rare
RARE = 0.005  # the largest share of a column that may be outliers, on each side
TAIL = 0.05  # the share of a column, on each side, that is not its bulk
GAP = 10.0  # in ranges of the other values
INTEGER_LIMITS = (2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1, 2**32)
ROUNDING = 16 * float(np.finfo(np.float32).eps)  # of a value's size
SAMPLE_ROWS = 20_000
FOLDED_ROWS = 256
LEAST_CODE = 999


def usual_range(rows: np.ndarray, gap: float = GAP) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's least and greatest value that is not an outlier, for `rows` [N, C].

    Args:
        gap: how many ranges make a gap. It must also be `GAP` times the spread of the tail.

    Example:
        >>> readings = np.append(np.linspace(20, 30, 500), -9999)[:, None]
        >>> usual_range(readings)
        (array([20.]), array([30.]))
    """
    low, high = extremes(rows)
    # Only a column that reaches far beyond its bulk is worth sorting.
    bulk_low, bulk_high = np.quantile(sample(rows).astype(float), [0.1, 0.9], axis=0)
    reaches_far = np.maximum(high - bulk_high, bulk_low - low) > gap * (bulk_high - bulk_low)
    for column in np.flatnonzero(reaches_far | is_code(low) | is_code(high)):
        rising = _without_codes(np.sort(rows[:, column]).astype(float))
        low[column], high[column] = -_greatest(-rising[::-1], gap), _greatest(rising, gap)
    return low, high


def extremes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's least and greatest value. NumPy is slow to reduce many short rows."""
    whole = len(rows) // FOLDED_ROWS * FOLDED_ROWS
    if whole and rows.flags.c_contiguous:
        folded = rows[:whole].reshape(-1, FOLDED_ROWS, rows.shape[1])
        rows = np.vstack([folded.min(0), folded.max(0), rows[whole:]])
    return rows.min(0).astype(float), rows.max(0).astype(float)


def is_code(values: np.ndarray) -> np.ndarray:
    """Return which values look like a code for a missing reading.

    Those are ±999, ±9999.9 and the like, a power of ten from a million, the limit of an integer
    type, and anything from 1e30.
    """
    size = np.abs(values).clip(min=1)
    power = 10 ** np.round(np.log10(size))
    is_nines = (power >= 1e3) & (power - 1 <= size) & (size < power)
    is_round = (power >= 1e6) & np.isclose(size, power, rtol=1e-7)
    return is_nines | is_round | np.isin(size, INTEGER_LIMITS) | (size >= 1e30)


def sample(rows: np.ndarray) -> np.ndarray:
    """Return at most `SAMPLE_ROWS` of the rows, the same at every call."""
    if len(rows) <= SAMPLE_ROWS:
        return rows
    return rows[np.sort(np.random.default_rng(0).integers(len(rows), size=SAMPLE_ROWS))]


def _without_codes(rising: np.ndarray) -> np.ndarray:
    """Return the sorted values less any codes that lie beyond a gap, however many they are."""
    if max(-rising[0], rising[-1]) < LEAST_CODE:
        return rising
    readings = rising[~is_code(rising)]
    if len(readings) in (0, len(rising)):
        return rising
    start = readings[int(TAIL * len(readings))]
    stop = readings[-1 - int(TAIL * len(readings))]
    margin = GAP * max(stop - start, _least_width(readings))
    return rising[(rising >= readings[0] - margin) & (rising <= readings[-1] + margin)]


def _greatest(rising: np.ndarray, gap: float) -> float:
    """Return the last of the sorted values before the first gap in their upper tail."""
    if len(rising) < MIN_ROWS:
        return float(rising[-1])
    rare = math.ceil(RARE * len(rising))
    places = np.arange(len(rising) - 1 - rare, len(rising) - 1)
    steps = rising[places + 1] - rising[places]
    tail_spreads = rising[places] - rising[places - 10 * rare]
    widths = np.maximum(rising[places] - rising[int(TAIL * len(rising))], _least_width(rising))
    is_gap = (steps > gap * widths) & (steps > GAP * tail_spreads)
    return float(rising[places[is_gap.argmax()]] if is_gap.any() else rising[-1])


def _least_width(rising: np.ndarray) -> float:
    """Return a yardstick for a column that hardly moves, and so has no range to go by.

    A set point is measured by its own size. A column that rests at 0, such as a sparse reward or
    a dose, is measured by the median of its other values, each counted once.
    """
    size, tail = abs(rising[len(rising) // 2]), int(TAIL * len(rising))
    if rising[-1 - tail] - rising[tail] > ROUNDING * size:
        return 0.01 * size
    others = np.unique(np.abs(rising[rising != 0]))
    return float(size or (others[(len(others) - 1) // 2] if len(others) else 0))
