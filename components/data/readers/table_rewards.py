"""Where a table's rewards come from: a column, or a formula over any of its columns."""

from functools import partial

import numpy as np

from offbeat.components.data.log import Log
from offbeat.components.data.readers.layout import DEFAULTS, END_ROLES, Roles
from offbeat.components.data.readers.reading import Reading
from offbeat.components.data.readers.row_values import note_missing
from offbeat.components.data.readers.table import Table
from offbeat.components.data.reward_formula import compute_rewards
from offbeat.components.errors import MissingColumnError
from offbeat.components.outliers import is_code, usual_range


def settle_reward_column(roles: Roles, reading: Reading) -> Roles:
    """Return a copy of the roles, in which a reward column yields to a formula."""
    if reading.reward is not None:
        return roles | {"reward": [], "ignored": [*roles["ignored"], *roles["reward"]]}
    if not roles["reward"]:
        columns = [*roles["observations"], *roles["actions"], *roles["ignored"]]
        raise MissingColumnError(
            "column 'reward' is missing. Name yours with data.columns.reward=NAME, or give a "
            'formula, such as data.reward="-abs(next_temperature - 60)". The columns are: '
            f"{', '.join(columns[:40])}.",
            role="reward",
        )
    return dict(roles)


def compute_table_rewards(log: Log, table: Table, roles: Roles, reading: Reading) -> list[str]:
    """Set the rewards from any of the table's columns, and return the names of those used."""
    assert reading.reward is not None
    indices = np.searchsorted(table.rows, log.columns["rows"])
    was_kept = log.columns["observed"] | log.columns["terminals"]
    flags = [name for role in END_ROLES for name in roles[role]]

    def read(name: str) -> np.ndarray:
        if name in flags:
            return table.flags(name, True)[indices].astype(float)
        values = table.numbers(name)[indices]
        # The dataset looks for codes in the observations and the actions.
        is_reading = name in roles["ignored"] and name.lower() not in DEFAULTS["reward"]
        return _without_codes(values) if is_reading and not reading.keeps_codes else values

    readers = {name: partial(read, name) for name in table.names}
    for name, stored in zip(roles["observations"], roles["next_observations"], strict=False):
        readers.setdefault(f"next_{name}", readers[stored])
    values = compute_rewards(log, reading.reward, readers, extras=[*flags, *roles["ignored"]])
    used, noted = [*values.of_this_row, *values.of_next_row], len(log.missing)
    for name in dict.fromkeys(name for name in used if name in roles["ignored"]):
        note_missing(log, table, name, indices[np.isnan(read(name)) & ~log.columns["closing"]])
    if len(log.missing) > noted:
        log.spoiled_steps += int((was_kept & values.is_unknown).sum())
    return used


def _without_codes(values: np.ndarray) -> np.ndarray:
    """Replace codes for a missing reading, such as -9999, with NaN."""
    if not len(known := values[~np.isnan(values)]):
        return values
    low, high = usual_range(known[:, None])
    return np.where(((values < low) | (values > high)) & is_code(values), np.nan, values)
