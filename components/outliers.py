"""Telling an absurd value, such as a sensor's error code, from the tail of a distribution.

A tail thins out by degrees. An outlier lies beyond a gap that is many times as wide as the range of
all the values before it.
"""

import math

import numpy as np

MIN_ROWS = 100  # in fewer, one value is too large a share to be called rare
RARE = 0.005  # the largest share of a column that may be outliers, on each side
GAP = 10.0  # in ranges of the other values
# One value that is repeated far from all others is a code, and may be more common.
CODE_MIN_ROWS, CODE_SHARE, CODE_GAP = 20, 0.05, 50.0
ROUNDING = 16 * float(np.finfo(np.float32).eps)  # of a value's size
SAMPLE_ROWS = 20_000


def usual_range(rows: np.ndarray, gap: float = GAP) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's least and greatest value that is not an outlier, for `rows` [N, C].

    Args:
        gap: how many ranges make a gap. It must also be `GAP` times the spread of the tail.

    Example:
        >>> readings = np.append(np.linspace(20, 30, 500), -9999)[:, None]
        >>> usual_range(readings)
        (array([20.]), array([30.]))
    """
    low, high = rows.min(0).astype(float), rows.max(0).astype(float)
    if len(rows) < CODE_MIN_ROWS:
        return low, high
    # Only a column that reaches far beyond its bulk is worth sorting.
    bulk_low, bulk_high = np.quantile(sample(rows).astype(float), [0.1, 0.9], axis=0)
    reach = np.maximum(high - bulk_high, bulk_low - low)
    for column in np.flatnonzero(reach > gap * (bulk_high - bulk_low)):
        rising = np.sort(rows[:, column]).astype(float)
        low[column], high[column] = -_greatest(-rising[::-1], gap), _greatest(rising, gap)
    return low, high


def sample(rows: np.ndarray) -> np.ndarray:
    """Return at most `SAMPLE_ROWS` of the rows, the same at every call."""
    if len(rows) <= SAMPLE_ROWS:
        return rows
    return rows[np.sort(np.random.default_rng(0).integers(len(rows), size=SAMPLE_ROWS))]


def _greatest(rising: np.ndarray, gap: float) -> float:
    """Return the last of the sorted values before the first gap in their upper tail."""
    common = int(CODE_SHARE * len(rising))
    below_top = max(0, int(np.searchsorted(rising, rising[-1])) - 1)
    if common >= len(rising) - 1 - below_top > 0:
        width = _widths(rising, rising[common], rising[below_top : below_top + 1])[0]
        if rising[-1] - rising[below_top] > CODE_GAP * width:
            return _greatest(rising[: below_top + 1], gap)
    if len(rising) < MIN_ROWS:
        return float(rising[-1])
    rare = math.ceil(RARE * len(rising))
    places = np.arange(len(rising) - 1 - rare, len(rising) - 1)
    steps = rising[places + 1] - rising[places]
    tail_spreads = rising[places] - rising[places - 10 * rare]
    widths = _widths(rising, rising[common], rising[places])
    is_gap = (steps > gap * widths) & (steps > GAP * tail_spreads)
    return float(rising[places[is_gap.argmax()]] if is_gap.any() else rising[-1])


def _widths(rising: np.ndarray, start: float, stops: np.ndarray) -> np.ndarray:
    """Return the ranges from `start` to `stops`, with a floor for columns that hardly move.

    A set point is measured by its own size. A column that rests at 0, such as a sparse reward or
    a dose, is measured by its usual other value.
    """
    middle = rising[len(rising) // 2]
    floor = 0.01 * abs(middle)
    if rising[-1 - int(CODE_SHARE * len(rising))] - start <= ROUNDING * abs(middle):
        others = np.abs(rising[rising != 0])
        floor = abs(middle) or (np.quantile(others, 0.5, method="lower") if len(others) else 0)
    return np.maximum(stops - start, floor)
