"""Read the ways of marking an episode's end other than `terminated` and `truncated`."""

import numpy as np

from offbeat.components.data.log import Log
from offbeat.components.data.readers.layout import Roles
from offbeat.components.data.readers.libraries import BY_NAME
from offbeat.components.data.readers.table import Table


def apply_end_flags(
    log: Log, table: Table, roles: Roles, order: np.ndarray | slice, is_last: np.ndarray
) -> None:
    """Add to the flags of `log` what the roles `starts`, `ends` and `observed` and a library say.

    Args:
        order: sorts the table's rows as those of `log` are sorted.
        is_last: the rows of `log` after which the episode's name changes.
    """
    columns = log.columns
    for name in roles["starts"]:
        columns["timeouts"][:-1] |= table.flags(name)[order][1:]
    for name in roles["ends"]:
        columns["timeouts"] |= table.flags(name, True)[order] & ~columns["terminals"]
    if not roles["library"]:
        return
    library = BY_NAME[roles["library"][0]]
    log.notes.insert(0, f"The columns are read in the layout of {library.name}.")
    for name in roles["done"]:
        done = table.flags(name, True)[order]
        # A `done` that is false at some time limit stands for terminations alone.
        if (table.flags(roles["truncated"][0], True)[order] & ~done).any():
            columns["terminals"] |= done
    if roles["observed"] and "observed" in columns:
        _restore_observed(log, table, roles, order)
    is_told = roles["terminated"] or roles["truncated"] or "terminated" in roles["given"]
    if library.unexplained_ends == "by length" and not is_told:
        _terminate_short_episodes(log, is_last | columns["timeouts"])


def _restore_observed(log: Log, table: Table, roles: Roles, order: np.ndarray | slice) -> None:
    """Read back the keys that `to_transitions` adds to TorchRL's."""
    columns, observed = log.columns, table.flags(roles["observed"][0])[order]
    if roles["episode"] == ["episode"] and not (observed & columns["terminals"]).any():
        # Trajectories go on past their terminal rows, whose true successors must be kept.
        columns["episode"] = table.numbers("episode")[order].astype(np.int64)
        observed |= columns["terminals"]
    columns["observed"] &= observed


def _terminate_short_episodes(log: Log, ends: np.ndarray) -> None:
    """Take the longest episode for the time limit, which a shorter one cannot have reached."""
    last_rows = np.flatnonzero(ends)
    lengths = np.diff(last_rows, prepend=-1)
    is_short = lengths < lengths.max()
    log.columns["terminals"][last_rows[is_short]] = True
    if is_short.any():
        log.notes.append(
            f"No column says how episodes ended. The {is_short.sum():,} that are shorter than "
            f"{lengths.max():,} steps are taken as terminated. If they were cut off, set "
            "data.columns.terminated=[]."
        )
