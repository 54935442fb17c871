"""Sort a table's rows into episodes of consecutive steps."""

import numpy as np

from offbeat.components.data.columns import VECTORS
from offbeat.components.data.log import Log, format_items, format_rows
from offbeat.components.data.missing import MISSING
from offbeat.components.data.readers import recordings
from offbeat.components.data.readers.end_flags import apply_end_flags
from offbeat.components.data.readers.layout import Roles
from offbeat.components.data.readers.reading import Reading
from offbeat.components.data.readers.role_checks import check_roles
from offbeat.components.data.readers.row_values import note_missing, read_values
from offbeat.components.data.readers.table import Table
from offbeat.components.data.readers.table_rewards import (
    compute_table_rewards,
    settle_reward_column,
)
from offbeat.components.data.readers.times import holds_times
from offbeat.components.errors import DataError

MAX_DUPLICATE_SHARE = 0.05  # up to this share of repeated rows count as duplicates


def read_episodes(table: Table, roles: Roles, reading: Reading) -> Log:
    """Sort rows by episode and step, drop duplicates, and cut episodes where steps are missing."""
    numeric = ("observations", "actions", "reward", "next_observations")
    table.expect_numbers([name for role in numeric for name in roles[role]])
    roles = settle_reward_column(roles, reading)
    is_told = bool(roles["episode"] or roles["starts"]) or "episode" in roles["given"]
    times = recordings.find_times(table, roles, reading.time_format, is_needed=not is_told)
    is_clock = bool(roles["step"]) and holds_times(table.column(roles["step"][0]))
    episode = label = recordings.label_episodes(table, roles, times)
    if times is not None and (is_clock or not is_told):
        episode = recordings.split_at_restarts(table, roles, times, episode)
    if not is_told:
        recordings.require_one_recording(table, roles, times, episode, reading.is_part)
    step = np.arange(len(episode)) if times is None else times
    is_unplaced = (episode < 0) | np.isnan(step)
    order = _sort_order(episode, step, is_unplaced)
    episode, step = episode[order], step[order]
    log = read_values(table, roles, order, episode)
    _note_unplaced(log, table, roles, is_unplaced, times)

    same_episode = np.diff(episode) == 0
    apply_end_flags(log, table, roles, order, np.append(~same_episode, True))
    try:
        check_roles(table, roles, log.columns, order, np.append(~same_episode, True))
    except DataError as doubt:  # which must not stop a run that has already begun
        log.doubts.append(str(doubt))
    repeats = np.diff(step) == 0 if roles["step"] else _find_duplicates(log, table, roles, episode)
    selected = _drop_duplicates(log, roles, repeats & same_episode)
    episode, step = episode[selected], step[selected]
    is_last = np.append(np.diff(episode) != 0, True) | log.columns["closing"]
    if roles["step"]:
        gaps = _find_gaps(log, roles["step"][0], np.diff(step), ~is_last[:-1], is_clock)
    else:  # a row with no label may be of any episode that passes it
        gaps = np.append(np.diff(np.cumsum(is_unplaced)[step]) > 0, False) & ~is_last
    if roles["episode"]:  # a named episode goes on after its clock has gone back, as after a gap
        gaps[:-1] |= (np.diff(episode) != 0) & (np.diff(label[order][selected]) == 0)
    is_last, gaps = _cut_at_missing(log, is_last, gaps)
    _mark_episode_ends(log, is_last | gaps, gaps, has_names=bool(roles["episode"]))
    unused = roles["ignored"]
    if reading.reward is not None:
        used = compute_table_rewards(log, table, roles, reading)
        unused = [name for name in unused if name not in used]
    del log.columns["closing"]
    log.notes += table.notes
    if unused:
        log.notes.append(f"Columns that are not used: {format_items(unused)}.")
    return log


def _note_unplaced(
    log: Log, table: Table, roles: Roles, is_unplaced: np.ndarray, times: np.ndarray | None
) -> None:
    """Count the rows that have no episode or no step, and so were left out."""
    if count := int(is_unplaced.sum()):
        for name in roles["episode"]:
            note_missing(log, table, name, np.flatnonzero(table.is_blank(name)))
        if times is not None:
            note_missing(log, table, roles["step"][-1], np.flatnonzero(np.isnan(times)))
        log.dropped[MISSING] = count
        log.spoiled_steps += count


def _sort_order(
    episode: np.ndarray, step: np.ndarray, is_unplaced: np.ndarray
) -> np.ndarray | slice:
    change = np.diff(episode)
    if not is_unplaced.any() and ((change > 0) | ((change == 0) & (np.diff(step) >= 0))).all():
        return slice(None)
    if is_unplaced.all():
        raise DataError("no row has both an episode and a step. Check data.columns.")
    order = np.lexsort((step, episode))
    return order[~is_unplaced[order]] if is_unplaced.any() else order


def _find_duplicates(log: Log, table: Table, roles: Roles, episode: np.ndarray) -> np.ndarray:
    """Mark the rows that the next row repeats in every column, in a table with no step column.

    Frequent repeats are taken for a system at rest, and none is marked.
    """
    columns = log.columns
    repeats = (np.diff(episode) == 0) & (not roles["library"])  # a library stores no step twice
    for name in columns.keys() - {"rows"}:
        equal = columns[name][1:] == columns[name][:-1]
        repeats &= equal.all(1) if equal.ndim > 1 else equal
    first = np.flatnonzero(repeats)
    pairs = (np.searchsorted(table.rows, columns["rows"][rows]) for rows in (first, first + 1))
    repeats[first] = table.agree([name for name in roles["ignored"] if name in table], *pairs)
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


def _find_gaps(
    log: Log, name: str, strides: np.ndarray, same_episode: np.ndarray, is_clock: bool
) -> np.ndarray:
    """Mark the rows whose next row is not one step later. A step is the shortest common stride."""
    if not same_episode.any():
        return np.zeros(len(same_episode) + 1, bool)
    observed = strides[same_episode]
    short = np.quantile(observed, 0.1, method="lower")
    is_counter = not is_clock and short <= 3 and (observed == observed.round()).all()
    stride = observed.min() if is_counter else np.median(observed[observed < 1.9 * short])
    if is_clock and recordings.even_share(observed) >= recordings.EVEN_SHARE:
        stride = np.median(observed)
    gaps = np.append(
        same_episode & (np.abs(strides / stride - 1) >= (0.1 if is_counter else 0.5)), False
    )
    if stride != 1:
        log.notes.append(f"One step is {stride:g} in column '{name}'.")
    if gaps.any():
        where = format_rows(log.columns["rows"][gaps])
        log.notes.append(f"Steps are missing or uneven, so episodes are cut after {where}.")
    return gaps


def _cut_at_missing(
    log: Log, is_last: np.ndarray, gaps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Drop the rows that lack an observation, and cut after those that lack an action or reward."""
    columns = log.columns
    unseen, unfinished = columns.pop("unseen"), columns.pop("unfinished")
    if not (unseen | unfinished).any():
        return is_last, gaps
    before_unseen = np.append(unseen[1:], False) & ~is_last & ~gaps
    log.spoiled_steps += int((unseen | unfinished | before_unseen).sum())
    log.dropped[MISSING] = log.dropped.get(MISSING, 0) + int(unseen.sum())
    columns["closing"] |= unfinished
    gaps = gaps | before_unseen | (unfinished & ~is_last)
    for name in columns:
        columns[name] = columns[name][~unseen]
    return is_last[~unseen], gaps[~unseen]


def _mark_episode_ends(log: Log, is_last: np.ndarray, gaps: np.ndarray, has_names: bool) -> None:
    """Set `terminals`, `timeouts`, `observed` and `last_steps`."""
    columns = log.columns
    closing, terminals = columns["closing"], columns["terminals"]
    before_closing = np.append(closing[1:], False) & ~is_last  # the next row is its successor
    terminals |= before_closing & np.roll(terminals, -1)
    terminals &= ~closing
    flagged = terminals | columns["timeouts"]
    if (early := flagged & ~is_last & ~before_closing).any() and has_names:
        where = format_rows(columns["rows"][early])
        log.notes.append(
            f"An episode goes on after it has ended, so a new one begins after {where}."
        )
    is_final = columns["timeouts"] | (is_last & ~gaps)
    log.last_steps = (is_final & ~closing) | (before_closing & np.roll(is_final, -1))
    columns["timeouts"] |= is_last
    columns.setdefault("observed", ~(flagged | is_last) | before_closing)
