"""Sort a table's rows into episodes of consecutive steps."""

import numpy as np
import pyarrow.compute as pc

from offbeat.components.data.columns import VECTORS
from offbeat.components.data.log import Log, format_items, format_rows
from offbeat.components.data.readers.end_flags import apply_end_flags
from offbeat.components.data.readers.layout import Roles, natural_key
from offbeat.components.data.readers.role_checks import check_roles
from offbeat.components.data.readers.table import Table
from offbeat.components.errors import DataError

MAX_DUPLICATE_SHARE = 0.05  # up to this share of repeated rows count as duplicates


def read_episodes(table: Table, roles: Roles) -> Log:
    """Sort rows by episode and step, drop duplicates, and cut episodes where steps are missing."""
    episode = _episode_ids(table, roles["episode"])
    step = table.times(roles["step"][0]) if roles["step"] else np.arange(len(episode))
    order = _sort_order(episode, step)
    episode, step = episode[order], step[order]
    is_last = np.append(episode[1:] != episode[:-1], True)
    log = _read_values(table, roles, order, is_last | (not roles["episode"]))
    apply_end_flags(log, table, roles, order, is_last)
    check_roles(table, roles, log.columns, order, is_last)
    if roles["ignored"]:
        log.notes.append(f"Columns that are not used: {format_items(roles['ignored'])}.")

    may_repeat = ~is_last[:-1] & (not roles["library"])  # a library stores no step twice
    repeats = np.diff(step) == 0 if roles["step"] else _find_duplicates(log, may_repeat)
    selected = _drop_duplicates(log, roles, repeats & ~is_last[:-1])
    episode, step = episode[selected], step[selected]
    is_last = np.append(episode[1:] != episode[:-1], True) | log.columns["closing"]
    gaps = np.zeros_like(is_last)
    if roles["step"]:
        gaps = _find_gaps(log, roles["step"][0], np.diff(step), ~is_last[:-1])
    _mark_episode_ends(log, is_last | gaps, gaps, has_names=bool(roles["episode"]))
    return log


def _episode_ids(table: Table, names: list[str]) -> np.ndarray:
    """Number each row's episode: in file order, or by name if episodes are interleaved."""
    if not names:
        return np.zeros(len(table.rows), int)
    labels = pc.binary_join_element_wise(*map(table.labels, names), "\0")
    unique_labels = pc.unique(labels)
    episode = np.asarray(pc.index_in(labels, unique_labels))
    if (np.diff(episode) >= 0).all():
        return episode
    keys = list(map(natural_key, unique_labels.to_pylist()))
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))[episode]


def _sort_order(episode: np.ndarray, step: np.ndarray) -> np.ndarray | slice:
    change = np.diff(episode)
    in_order = ((change > 0) | ((change == 0) & (np.diff(step) >= 0))).all()
    return slice(None) if in_order else np.lexsort((step, episode))


def _read_values(table: Table, roles: Roles, order: np.ndarray | slice, is_last: np.ndarray) -> Log:
    """Read the table into D4RL's columns, sorted by `order`.

    An episode's last row may lack its next observation, or be a `closing` row, which holds only the
    final observation.
    """
    last = np.empty_like(is_last)
    last[order] = is_last

    def omitted(names: list[str]) -> np.ndarray:
        return last & np.logical_and.reduce([table.is_blank(name) for name in names])

    def read(names: list[str], optional: np.ndarray | bool = False) -> np.ndarray:
        values = np.empty((len(last), len(names)), np.float32)
        for index, name in enumerate(names):
            table.require(name, optional)
            numbers = table.numbers(name)
            values[:, index] = np.nan_to_num(numbers[order])
            notes.extend(_check_resolution(name, numbers))
        return values

    def flag(role: str) -> np.ndarray:
        return table.flags(roles[role][0], closing)[order] if roles[role] else np.zeros_like(last)

    notes: list[str] = []
    closing = omitted(roles["actions"] + roles["reward"])
    columns = {
        "observations": read(roles["observations"]),
        "actions": read(roles["actions"], closing),
        "rewards": read(roles["reward"], closing)[:, 0],
        "timeouts": flag("truncated"),
        "closing": closing[order],
        "rows": table.rows[order],
    }
    columns["terminals"] = flag("terminated") | (flag("done") & ~columns["timeouts"])
    if next_names := roles["next_observations"]:
        unknown = closing | omitted(next_names)
        columns |= {"next_observations": read(next_names, unknown), "observed": ~unknown[order]}
    return Log(
        columns,
        roles["observations"],
        roles["actions"],
        notes=notes,
        reward_name=roles["reward"][0],
    )


def _check_resolution(name: str, numbers: np.ndarray) -> list[str]:
    """Refuse or warn of a column whose variation float32 would round away.

    A relative spread under 1e-12 is float64's rounding noise, and passes.
    """
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    was_float32 = all(
        end in (float(np.float32(end)), float(str(np.float32(end)))) for end in (low, high)
    )
    levels = (high - low) / float(np.spacing(np.float32(abs(high))))
    if was_float32 or not (1e-12 * abs(high) < high - low and levels < 64):
        return []
    problem = (
        f"'{name}' runs only from {low} to {high}, between which float32 has {levels + 1:.0f} "
        "values. Subtract an offset from it, or leave it out."
    )
    if levels < 4:
        raise DataError(f"column {problem}")
    return [f"Column {problem}"]


def _find_duplicates(log: Log, same_episode: np.ndarray) -> np.ndarray:
    """Mark the rows that the next row repeats exactly, in a table with no step column.

    Frequent repeats are taken for a system at rest, and none is marked.
    """
    repeats, columns = same_episode.copy(), log.columns
    for name in columns.keys() - {"rows"}:
        equal = columns[name][1:] == columns[name][:-1]
        repeats &= equal.all(1) if equal.ndim > 1 else equal
    if repeats.sum() <= max(1, MAX_DUPLICATE_SHARE * len(repeats)):
        return repeats
    log.notes.append(
        f"The row before is repeated exactly in {format_rows(columns['rows'][1:][repeats])}. So "
        "many are taken for a plant at rest. If they are duplicates, add a step column."
    )
    return np.zeros_like(repeats)


def _drop_duplicates(log: Log, roles: Roles, repeats: np.ndarray) -> np.ndarray | slice:
    """Drop exact repeats of a step, refuse conflicting ones, and index the remaining rows."""
    columns, first = log.columns, np.flatnonzero(repeats)
    if not len(first):
        return slice(None)
    rows = columns["rows"]
    names = {role: roles[role] for role in VECTORS if role in columns} | {
        "rewards": roles["reward"],
        "terminals": roles["terminated"] or roles["done"],
        "timeouts": roles["truncated"],
    }
    for role in names:
        differs = (columns[role][first] != columns[role][first + 1]).reshape(len(first), -1)
        if differs.any():
            pair, index = np.argwhere(differs)[0]
            raise DataError(
                f"rows {rows[first[pair]]} and {rows[first[pair] + 1]} have the same episode and "
                f"'{roles['step'][0]}', and differ in column '{names[role][index]}'. Delete one; "
                "or if they are of different episodes, give each episode its own name."
            )
    log.dropped["duplicate"] = len(first)
    log.notes.append(f"Duplicated steps are dropped: {format_rows(rows[first + 1])}.")
    selected = np.append(True, ~repeats)
    for name in columns:
        columns[name] = columns[name][selected]
    return selected


def _find_gaps(log: Log, name: str, strides: np.ndarray, same_episode: np.ndarray) -> np.ndarray:
    """Mark the rows whose next row is not one step later. A step is the shortest common stride."""
    if not same_episode.any():
        return np.zeros(len(same_episode) + 1, bool)
    observed = strides[same_episode]
    short = np.quantile(observed, 0.1, method="lower")
    is_counter = short <= 3 and (observed == observed.round()).all()
    stride = observed.min() if is_counter else np.median(observed[observed < 1.9 * short])
    gaps = np.append(
        same_episode & (np.abs(strides / stride - 1) >= (0.1 if is_counter else 0.5)), False
    )
    if stride != 1:
        log.notes.append(f"One step is {stride:g} in column '{name}'.")
    if gaps.any():
        where = format_rows(log.columns["rows"][gaps])
        log.notes.append(f"Steps are missing or uneven, so episodes are cut after {where}.")
    return gaps


def _mark_episode_ends(log: Log, is_last: np.ndarray, gaps: np.ndarray, has_names: bool) -> None:
    """Set `terminals`, `timeouts`, `observed` and `last_steps`, and remove the `closing` mask."""
    columns = log.columns
    closing, terminals = columns.pop("closing"), columns["terminals"]
    before_closing = np.append(closing[1:], False) & ~is_last  # the next row is its successor
    terminals |= before_closing & np.roll(terminals, -1)
    terminals &= ~closing
    flagged = terminals | columns["timeouts"]
    if (early := flagged & ~is_last & ~before_closing).any() and has_names:
        where = format_rows(columns["rows"][early])
        log.notes.append(
            f"An episode goes on after it has ended, so a new one begins after {where}."
        )
    log.last_steps = ((columns["timeouts"] | (is_last & ~gaps)) & ~closing) | before_closing
    columns["timeouts"] |= is_last
    columns.setdefault("observed", ~(flagged | is_last) | before_closing)
