"""A reward computed from the columns of a row and of the row after it."""

import ast
import difflib
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from offbeat.components.data.episodes import cuts, ends_and_observed
from offbeat.components.data.log import Log, format_items, format_rows
from offbeat.components.data.missing import MAX_LOST_SHARE
from offbeat.components.data.readers.reading import Reward
from offbeat.components.data.rewards import lost_final_rewards
from offbeat.components.errors import DataError, SettingError

Readers = Mapping[str, Callable[[], np.ndarray]]  # each column, in the log's order; NaN if missing
MAX_LENGTH = 10_000


def _as_floats(function: Callable[..., Any], inputs: int) -> Callable[..., np.ndarray]:
    """Have true and false count as 1 and 0, and no integer grow without bound."""

    def wrapped(*values: Any) -> np.ndarray:
        if len(values) != inputs:  # NumPy would write into a further one
            raise TypeError(f"{function.__name__} takes {inputs} values, not {len(values)}")
        return np.asarray(function(*(np.asarray(value, float) for value in values)), float)

    return wrapped


UFUNCS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.Mod: np.mod,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
}
OPERATORS = {node: _as_floats(ufunc, ufunc.nin) for node, ufunc in UFUNCS.items()}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: _as_floats(getattr(np, name), 1)
    for name in ("abs", "sqrt", "square", "exp", "log", "log10", "sign", "sin", "cos", "tanh")
} | {
    "min": lambda first, *others: reduce(np.minimum, others, first),
    "max": lambda first, *others: reduce(np.maximum, others, first),
    "clip": _as_floats(np.clip, 3),
    "where": _as_floats(np.where, 3),
}
SYNTAX = (ast.Expr, ast.Constant, ast.Name, ast.UnaryOp, ast.BinOp, ast.Compare, ast.Call)
HELP = (
    f"A formula has numbers, columns, + - * / ** %, single comparisons, and {', '.join(FUNCTIONS)}."
    " Put a column's name in backticks if it has spaces or signs, or is a word such as yield."
)


class StepValues(Mapping[str, np.ndarray]):
    """A log's columns by name, in which `next_` before a name gives the next row's value.

    Attributes:
        of_this_row, of_next_row: the columns that have been asked for.
        is_unknown: a mask of the rows at which one of those is missing.
    """

    def __init__(self, readers: Readers, has_next: np.ndarray) -> None:
        self._readers, self._has_next = readers, has_next
        self.of_this_row, self.of_next_row = list[str](), list[str]()
        self.is_unknown = np.zeros(len(has_next), bool)

    def __getitem__(self, name: str) -> np.ndarray:
        if column := self._find(name):
            values = self._readers[column]()
            self.of_this_row.append(column)
        elif name[:5].lower() == "next_" and (column := self._find(name[5:])):
            values = np.where(self._has_next, np.roll(self._readers[column](), -1), np.nan)
            self.of_next_row.append(column)
        else:
            close = difflib.get_close_matches(name, list(self), n=1)
            hint = f"Did you mean {close[0]}?" if close else f"It has {format_items(list(self))}."
            raise DataError(f"data.reward uses '{name}', and it has no such column. {hint}")
        self.is_unknown |= np.isnan(values)
        return values.copy()

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def _find(self, name: str) -> str | None:
        if name in self._readers:
            return name
        found = [column for column in self._readers if _identifier(column) == _identifier(name)]
        if len(found) > 1:
            raise DataError(f"in data.reward, {name} may be `{found[0]}` or `{found[1]}`.")
        return next(iter(found), None)


def compute_rewards(
    log: Log, reward: Reward, readers: Readers, extras: Sequence[str]
) -> StepValues:
    """Set the log's rewards. A row whose reward cannot be known only serves as a successor.

    Args:
        extras: the columns that are neither observations nor actions.
    """
    columns = log.columns
    ends, observed = ends_and_observed(columns)
    has_next, breaks = observed, np.zeros_like(ends)
    if "next_observations" in columns:
        stored, following = columns["next_observations"][:-1], columns["observations"][1:]
        breaks[:-1] = ~np.isclose(stored, following, rtol=1e-3, atol=1e-5).all(1) & ~ends[:-1]
        has_next = ~ends & ~breaks
    values = StepValues(readers, has_next)
    with np.errstate(all="ignore"):
        result = reward(values) if callable(reward) else _evaluate(reward, values)
        if np.shape(result) not in ((), ends.shape):
            raise SettingError(f"The reward has shape {np.shape(result)}, for {len(ends)} rows.")
        is_unknown = values.is_unknown | columns.get("closing", False)
        rewards = np.where(is_unknown, 0, result).astype(np.float32)
    if len(bad := np.flatnonzero(~np.isfinite(rewards))):
        rows = format_rows(columns["rows"][bad] if "rows" in columns else bad)
        raise DataError(f"data.reward gives {rewards[bad[0]]} in {rows}, where a number is needed.")
    timeouts = cuts(columns)
    last_steps = timeouts.copy() if log.last_steps is None else log.last_steps
    if values.of_next_row and breaks.mean() > MAX_LOST_SHARE:
        raise DataError(
            f"data.reward uses the next row's '{values.of_next_row[0]}', and the stored successors "
            "show that the rows are not in order. Store that value in a column of its own."
        )
    is_lost = is_unknown & (columns["terminals"] | last_steps | columns.get("closing", False))
    for name in set(values.of_this_row).intersection(extras).difference(values.of_next_row):
        if len(lost_final_rewards(np.nan_to_num(readers[name]()), is_lost, ends | is_unknown)):
            raise DataError(
                f"data.reward uses '{name}', which is different on an episode's last row. That row "
                "has no reward, as it has no successor or no action, so the difference would be "
                f"lost. Write `next_{name}`, which pays it to the step before."
            )
    if (late := columns["terminals"] & is_unknown).any():
        log.notes.append(
            f"The reward of {late.sum():,} terminal rows cannot be computed, so each is taken for "
            "the final observation of the step before."
        )
    for flags in (columns["terminals"], last_steps):
        earlier = (flags & is_unknown)[1:] & ~(ends | is_unknown)[:-1]
        flags &= ~is_unknown
        flags[:-1] |= earlier
    columns |= {"rewards": rewards, "observed": observed & ~is_unknown}
    columns["timeouts"] = timeouts | is_unknown
    log.last_steps, log.reward_name = last_steps, "data.reward"
    return values


def with_reward(log: Log, reward: Reward | None) -> Log:
    """Apply any `reward` to a log that is no table's, as of obs_0, action_0 and reward."""
    if reward is None:
        return log
    columns, readers = log.columns, {"reward": lambda: log.columns["rewards"].astype(float)}
    for key, prefix in (
        ("observations", "obs"),
        ("actions", "action"),
        ("next_observations", "next_obs"),
    ):
        for index, column in enumerate(columns[key].T if key in columns else ()):
            readers[f"{prefix}_{index}"] = partial(column.astype, float)
    compute_rewards(log, reward, readers, extras=["reward"])
    return log


def _evaluate(formula: str, values: StepValues) -> Any:
    """Evaluate a formula on whole columns. It is parsed into a tree, and never run as Python."""
    from simpleeval import InvalidExpression, SimpleEval

    if len(formula) > MAX_LENGTH:
        raise SettingError(f"data.reward may have {MAX_LENGTH:,} characters at most.")
    quoted = {f"_{i}_": name for i, name in enumerate(re.findall("`([^`]*)`", formula))}
    placeholders = iter(quoted)
    text = re.sub("`[^`]*`", lambda _: next(placeholders), formula)
    evaluator = SimpleEval(OPERATORS, FUNCTIONS, lambda node: values[quoted.get(node.id, node.id)])
    evaluator.nodes = {node: evaluator.nodes[node] for node in SYNTAX}
    try:
        tree = ast.parse(text.strip(), mode="eval").body
        if any(isinstance(getattr(node, "value", 0), str | bytes) for node in ast.walk(tree)):
            raise ValueError("it holds text in quotes")
        if re.search(r"[&|^]", text):
            raise ValueError("write ** for a power, * for 'and', and max(a, b) for 'or'")
        return np.asarray(evaluator.eval(text, previously_parsed=tree), float)
    except (InvalidExpression, SyntaxError, ValueError, TypeError, RecursionError) as error:
        if isinstance(error, DataError):
            raise
        cause = "write a < x < b as (a < x) * (x < b)" if "truth value" in str(error) else error
        raise SettingError(f"data.reward={formula} cannot be read: {cause}\n{HELP}") from None


def _identifier(name: str) -> str:
    """Return a name as a formula can write it: Temp (°C) becomes temp_c."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")
