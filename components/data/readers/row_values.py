"""Read the numbers and flags of a table's rows, and find the readings that they lack."""

import numpy as np

from offbeat.components.data.log import Log, MissingCells
from offbeat.components.data.missing import refuse_lost_terminations, too_many_missing
from offbeat.components.data.readers.layout import Roles
from offbeat.components.data.readers.table import Table
from offbeat.components.errors import DataError


def read_values(table: Table, roles: Roles, order: np.ndarray | slice, episode: np.ndarray) -> Log:
    """Read the table into D4RL's columns, sorted by `order`, and add three masks.

    A `closing` row ends an episode, and holds only its final observation. An `unseen` row lacks
    part of its observation. An `unfinished` row lacks part of its action, its reward or its stored
    successor, so it can only be the successor of the row before.
    """
    indices = np.arange(len(table.rows))[order]
    log = Log({"rows": table.rows[order]}, roles["observations"], roles["actions"])
    is_last = np.append(np.diff(episode) != 0, True)
    may_end = is_last | (not roles["episode"])

    def omitted(names: list[str]) -> np.ndarray:
        return may_end & np.logical_and.reduce([table.is_blank(name) for name in names])[order]

    def read(role: str, optional: np.ndarray | bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return a role's values, and a mask of the rows that lack one and should not."""
        values = np.empty((len(indices), len(roles[role])), np.float32)
        is_incomplete = np.zeros(len(indices), bool)
        for place, name in enumerate(roles[role]):
            numbers = table.numbers(name)
            log.notes.extend(_check_resolution(name, numbers))
            values[:, place] = numbers = numbers[order]
            if (is_nan := np.isnan(numbers)).any():
                values[is_nan, place] = 0
                is_incomplete |= (is_missing := is_nan & np.logical_not(optional))
                note_missing(log, table, name, indices[is_missing])
        return values, is_incomplete

    def flag(role: str) -> np.ndarray:
        if not roles[role]:
            return np.zeros(len(indices), bool)
        optional = np.ones(len(table.rows), bool)
        optional[order] = closing | unseen | unfinished
        return table.flags(roles[role][0], optional)[order]

    columns, closing = log.columns, omitted(roles["actions"] + roles["reward"])
    columns["observations"], unseen = read("observations")
    columns["actions"], no_action = read("actions", closing)
    rewards, no_reward = read("reward", closing)
    columns["rewards"] = rewards[:, 0] if roles["reward"] else np.zeros(len(indices), np.float32)
    unfinished = no_action | no_reward
    if roles["next_observations"]:
        unknown = closing | omitted(roles["next_observations"])
        columns["next_observations"], no_successor = read("next_observations", unknown)
        unfinished |= no_successor
        columns["observed"] = ~(unknown | unfinished)
    if unseen.all():
        raise too_many_missing(log.missing, len(indices), len(indices))
    columns |= {"closing": closing, "unseen": unseen, "unfinished": unfinished}
    columns["timeouts"] = flag("truncated")
    columns["terminals"] = flag("terminated") | (flag("done") & ~columns["timeouts"])
    if roles["reward"]:
        log.reward_name = roles["reward"][0]
        _refuse_late_rewards(log, no_reward[np.roll(is_last, 1)], (no_action & ~no_reward)[is_last])
    terminals = columns["terminals"]
    refuse_lost_terminations(log.missing, (terminals & unseen).sum(), terminals.sum())
    return log


def note_missing(log: Log, table: Table, name: str, indices: np.ndarray) -> None:
    """Record that a column lacks a reading in the table's rows with these indices."""
    if len(indices):
        first = int(indices.min())
        content = table.describe_cell(name, first)
        log.missing.append(MissingCells(name, len(indices), int(table.rows[first]), content))


def _refuse_late_rewards(log: Log, first_lacks: np.ndarray, last_has: np.ndarray) -> None:
    """Refuse a log that writes each reward beside the observation that it came with."""
    if len(first_lacks) > 1 and (first_lacks.all() or last_has.all()):
        sign = "first row has no reward" if first_lacks.all() else "last row has no action"
        raise DataError(
            f"every episode's {sign}. If a row's reward is for the action in the row before, set "
            f"data.reward='`next_{log.reward_name}`'. Otherwise set "
            f"data.reward='`{log.reward_name}`'."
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
