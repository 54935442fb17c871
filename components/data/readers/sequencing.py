"""From a table's rows, in any order, to episodes in which each row follows the one before."""

import numpy as np
import pyarrow.compute as pc

from offbeat.components.data.columns import VECTORS
from offbeat.components.data.log import Log, name_rows, name_some
from offbeat.components.data.readers.layout import Roles, natural_key
from offbeat.components.data.readers.table import Table
from offbeat.components.errors import DataError

RARE = 0.05


def read_episodes(table: Table, roles: Roles) -> Log:
    episode = _episodes(table, roles["episode"])
    step = table.times(roles["step"][0]) if roles["step"] else np.arange(len(episode))
    order = _order(episode, step)
    episode, step = episode[order], step[order]
    is_last = np.append(episode[1:] != episode[:-1], True)
    log = _values(table, roles, order, is_last | (not roles["episode"]))
    if roles["ignored"]:
        log.notes.append(f"Columns that are not used: {name_some(roles['ignored'])}.")

    repeats = np.diff(step) == 0 if roles["step"] else _copies(log, ~is_last[:-1])
    kept = _without_repeats(log, roles, repeats & ~is_last[:-1])
    episode, step = episode[kept], step[kept]
    is_last = np.append(episode[1:] != episode[:-1], True) | log.columns["closing"]
    gaps = np.zeros_like(is_last)
    if roles["step"]:
        gaps = _gaps(log, roles["step"][0], np.diff(step), ~is_last[:-1])
    _close_episodes(log, is_last | gaps, gaps, has_names=bool(roles["episode"]))
    return log


def _episodes(table: Table, names: list[str]) -> np.ndarray:
    """Each row's episode, numbered in the file's order or, if they are mixed, by name."""
    if not names:
        return np.zeros(len(table.rows), int)
    labels = pc.binary_join_element_wise(*map(table.labels, names), "\0")
    known = pc.unique(labels)
    episode = np.asarray(pc.index_in(labels, known))
    if (np.diff(episode) >= 0).all():
        return episode
    keys = list(map(natural_key, known.to_pylist()))
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))[episode]


def _order(episode: np.ndarray, step: np.ndarray) -> np.ndarray | slice:
    change = np.diff(episode)
    in_order = ((change > 0) | ((change == 0) & (np.diff(step) >= 0))).all()
    return slice(None) if in_order else np.lexsort((step, episode))


def _values(table: Table, roles: Roles, order: np.ndarray | slice, is_last: np.ndarray) -> Log:
    """An episode's last row may hold only its final observation, or lack its successor."""
    last = np.empty_like(is_last)
    last[order] = is_last

    def left_out(names: list[str]) -> np.ndarray:
        return last & np.logical_and.reduce([table.is_blank(name) for name in names])

    def read(names: list[str], optional: np.ndarray | bool = False) -> np.ndarray:
        values = np.empty((len(last), len(names)), np.float32)
        for place, name in enumerate(names):
            table.require(name, optional)
            numbers = table.numbers(name)
            values[:, place] = np.nan_to_num(numbers[order])
            notes.extend(_check_resolution(name, numbers))
        return values

    def flag(role: str) -> np.ndarray:
        return table.flags(roles[role][0], closing)[order] if roles[role] else np.zeros_like(last)

    notes: list[str] = []
    closing = left_out(roles["actions"] + roles["reward"])
    columns = {
        "observations": read(roles["observations"]),
        "actions": read(roles["actions"], closing),
        "rewards": read(roles["reward"], closing)[:, 0],
        "timeouts": flag("truncated"),
        "closing": closing[order],
        "rows": table.rows[order],
    }
    columns["terminals"] = flag("terminated") | (flag("done") & ~columns["timeouts"])
    if successors := roles["next_observations"]:
        unknown = closing | left_out(successors)
        columns |= {"next_observations": read(successors, unknown), "observed": ~unknown[order]}
    return Log(
        columns,
        roles["observations"],
        roles["actions"],
        notes=notes,
        reward_name=roles["reward"][0],
    )


def _check_resolution(name: str, numbers: np.ndarray) -> list[str]:
    """Refuse a signal that float32 would round away. A smaller spread is float64's own noise."""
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


def _copies(log: Log, inside: np.ndarray) -> np.ndarray:
    """With no step column: rows that the next one repeats, unless the plant often stands still."""
    same, columns = inside.copy(), log.columns
    for name in columns.keys() - {"rows"}:
        equal = columns[name][1:] == columns[name][:-1]
        same &= equal.all(1) if equal.ndim > 1 else equal
    if same.sum() <= max(1, RARE * len(same)):
        return same
    log.notes.append(
        f"The row before is repeated exactly in {name_rows(columns['rows'][1:][same])}. So many "
        "are taken for a plant at rest. If they are duplicates, add a step column."
    )
    return np.zeros_like(same)


def _without_repeats(log: Log, roles: Roles, repeats: np.ndarray) -> np.ndarray | slice:
    """Drop the rows that repeat a step exactly, and refuse those that contradict it."""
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
            pair, place = np.argwhere(differs)[0]
            raise DataError(
                f"rows {rows[first[pair]]} and {rows[first[pair] + 1]} have the same episode and "
                f"'{roles['step'][0]}', and differ in column '{names[role][place]}'. Delete one; "
                "or if they are of different episodes, give each episode its own name."
            )
    log.dropped["duplicate"] = len(first)
    log.notes.append(f"Duplicated steps are dropped: {name_rows(rows[first + 1])}.")
    kept = np.append(True, ~repeats)
    for name in columns:
        columns[name] = columns[name][kept]
    return kept


def _gaps(log: Log, name: str, strides: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Rows that the following one is not one step after. A step is the shortest usual stride."""
    if not inside.any():
        return np.zeros(len(inside) + 1, bool)
    seen = strides[inside]
    short = np.quantile(seen, 0.1, method="lower")
    is_counter = short <= 3 and (seen == seen.round()).all()
    stride = seen.min() if is_counter else np.median(seen[seen < 1.9 * short])
    gaps = np.append(inside & (np.abs(strides / stride - 1) >= (0.1 if is_counter else 0.5)), False)
    if stride != 1:
        log.notes.append(f"One step is {stride:g} in column '{name}'.")
    if gaps.any():
        where = name_rows(log.columns["rows"][gaps])
        log.notes.append(f"Steps are missing or uneven, so episodes are cut after {where}.")
    return gaps


def _close_episodes(log: Log, is_last: np.ndarray, gaps: np.ndarray, has_names: bool) -> None:
    columns = log.columns
    closing, terminals = columns.pop("closing"), columns["terminals"]
    is_closed = np.append(closing[1:], False) & ~is_last  # the following row is its successor
    terminals |= is_closed & np.roll(terminals, -1)
    terminals &= ~closing
    flagged = terminals | columns["timeouts"]
    if (early := flagged & ~is_last & ~is_closed).any() and has_names:
        where = name_rows(columns["rows"][early])
        log.notes.append(
            f"An episode goes on after it has ended, so a new one begins after {where}."
        )
    log.last_steps = ((columns["timeouts"] | (is_last & ~gaps)) & ~closing) | is_closed
    columns["timeouts"] |= is_last
    columns.setdefault("observed", ~(flagged | is_last) | is_closed)
