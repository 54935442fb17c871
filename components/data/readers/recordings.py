"""Tell which episode each row of a table belongs to, and when it was logged."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offbeat.components.data.log import format_rows, quote
from offbeat.components.data.readers.layout import Roles, natural_key
from offbeat.components.data.readers.table import Table
from offbeat.components.data.readers.times import has_clock, has_dates, read_times
from offbeat.components.errors import DataError, MissingColumnError

TIME_NAME = re.compile(r"(?i)(t|time|time_?stamp|date_?time|elapsed)([\W_].*)?")
EVEN_SHARE = 0.7  # of the strides, for a column to show that rows follow each other
CROWDED = 0.75  # of the usual stride; rows that come closer once sorted are of other stretches
TRIAL_ROWS = 20_000
JUMP = 4.0  # times the usual change of the observations


def find_times(
    table: Table, roles: Roles, time_format: str | None, is_needed: bool
) -> np.ndarray | None:
    """Return each row's step or time. An unused column of even times becomes `roles["step"]`.

    Args:
        is_needed: nothing else says which rows follow each other.
    """
    if roles["step"]:
        return read_times(table, roles["step"], time_format)
    if "step" in roles["given"] or roles["library"]:
        return None
    for names in _time_columns(table, roles, with_numbers=is_needed):
        try:
            times = read_times(table, names, time_format, may_guess=not is_needed)
        except DataError:
            if is_needed or time_format:
                raise
            continue
        if _is_a_clock(times, _number_labels(table, roles)):
            roles["step"] = names
            roles["ignored"] = [name for name in roles["ignored"] if name not in names]
            return times
    return None


def _time_columns(table: Table, roles: Roles, with_numbers: bool) -> Iterator[list[str]]:
    head = table.head(100)
    columns = {name: head.column(name) for name in roles["ignored"] if name in table}
    dates = [name for name, column in columns.items() if has_dates(column)]
    clocks = [name for name, column in columns.items() if has_clock(column)]
    days, hours = [x for x in dates if x not in clocks], [x for x in clocks if x not in dates]
    if days and hours:
        yield [days[0], hours[0]]
    numbers = filter(TIME_NAME.fullmatch, columns) if with_numbers else ()
    yield from ([name] for name in dict.fromkeys([*dates, *clocks, *numbers]))


def even_share(strides: np.ndarray) -> float:
    """Return the share of strides that are the median one, give or take half."""
    strides = strides[~np.isnan(strides)]
    usual = np.median(strides) if len(strides) else 0
    return float(np.mean(np.abs(strides - usual) < usual / 2)) if usual > 0 else 0


def _is_a_clock(times: np.ndarray, episode: np.ndarray) -> bool:
    """Return whether each episode's times are even, as they stand or once they are sorted."""

    def is_even(order: np.ndarray) -> bool:
        strides = np.diff(times[order])[np.diff(episode[order]) == 0]
        return even_share(np.abs(strides)) >= EVEN_SHARE

    return is_even(np.argsort(episode, kind="stable")) or is_even(np.lexsort((times, episode)))


def _labels(table: Table, roles: Roles) -> pa.ChunkedArray:
    first, *others = roles["episode"]
    if not others and pa.types.is_integer(table.column(first).type):
        return table.column(first)  # which is faster to tell apart than its text
    return pc.binary_join_element_wise(*map(table.labels, roles["episode"]), "\0")


def _number_labels(table: Table, roles: Roles) -> np.ndarray:
    return _number(_labels(table, roles))[0] if roles["episode"] else np.zeros(len(table.rows), int)


def label_episodes(table: Table, roles: Roles, times: np.ndarray | None) -> np.ndarray:
    """Number each row's episode: in file order, or by name if episodes are interleaved.

    A row with a blank label gets -1.
    """
    if not roles["episode"]:
        return np.zeros(len(table.rows), int)
    labels = _labels(table, roles)
    episode, names = _number(labels)
    has_variants = len(pc.unique(_fold(names))) < len(names)
    return _merge_variants(table, labels, episode, names, times) if has_variants else episode


def _fold(labels: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove what typing varies in a label: its case, its form of accents and a closing period."""
    return pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(labels, "NFKC")), ".")


def _number(labels: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    names = pc.unique(labels).drop_null()
    episode = np.asarray(pc.index_in(labels, names).fill_null(-1))
    names = names.cast("string")
    if (np.diff(episode[episode >= 0] if labels.null_count else episode) >= 0).all():
        return episode, names
    keys = list(map(natural_key, names.to_pylist()))
    ranks = np.argsort(sorted(range(len(keys)), key=keys.__getitem__))
    return np.append(ranks, -1)[episode], names


def _merge_variants(
    table: Table,
    labels: pa.ChunkedArray,
    episode: np.ndarray,
    names: pa.Array,
    times: np.ndarray | None,
) -> np.ndarray:
    """Take NORTH and north for one episode, if the steps show that they can be."""
    spellings: dict[str, list[str]] = {}
    for name, folded in zip(names.to_pylist(), _fold(names).to_pylist(), strict=True):
        spellings.setdefault(folded, []).append(name.replace("\0", " "))
    one, other, *_ = next(group for group in spellings.values() if len(group) > 1)
    merged = _number(_fold(labels))[0]
    is_one = times is not None and _distinct(merged, times) == _distinct(episode, times)
    verdict = "one episode" if is_one else "different episodes"
    table.notes.append(f"Labels such as '{one}' and '{other}' are taken for {verdict}.")
    return merged if is_one else episode


def _distinct(episode: np.ndarray, times: np.ndarray) -> int:
    return len(np.unique(episode + 1j * times))


def require_one_recording(
    table: Table, roles: Roles, times: np.ndarray | None, episode: np.ndarray, is_part: bool
) -> None:
    """Refuse a table with no episode column, unless its rows seem to follow each other.

    Args:
        episode: the stretches between the times' restarts.
        is_part: it is one file of several, and so an episode.
    """
    if times is None and not is_part and not _has_ends(table, roles):
        raise MissingColumnError(
            "column 'episode' is missing, and no times or flags show that each row follows the one "
            "before. Name yours with data.columns.episode=NAME, or a counter or the time with "
            "data.columns.step=NAME. If the rows are one recording in time order, set "
            f"data.columns.episode=[]. The columns are: {', '.join(table.names[:40])}.",
            role="episode",
        )
    if not roles["next_observations"]:
        _refuse_hidden_episodes(table.head(TRIAL_ROWS), roles, times, episode)


def _has_ends(table: Table, roles: Roles) -> bool:
    flags = [*roles["terminated"], *roles["truncated"], *roles["ends"]]
    return bool(roles["next_observations"]) or any(table.flags(x, True).any() for x in flags)


def split_at_restarts(
    table: Table, roles: Roles, times: np.ndarray, episode: np.ndarray
) -> np.ndarray:
    """Begin an episode where times go back over a span that they have covered.

    A counter does so, and a clock in autumn, and a second unit's log below the first's. Rows that
    are only shuffled or repeated are left to be sorted.
    """
    placed = np.flatnonzero((episode >= 0) & ~np.isnan(times))
    order = placed[np.argsort(episode[placed], kind="stable")]
    same = np.diff(episode[order]) == 0
    if same.any() and np.median(np.diff(times[order])[same]) < 0:  # the newest row is first
        order = order[::-1][np.argsort(episode[order[::-1]], kind="stable")]
    strides = np.diff(times[order])
    forward, back = same & (strides > 0), same & (strides <= 0)
    if not 0 < back.sum() <= forward.sum() / 2:
        return episode

    def differ(rows: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        used = [*roles["observations"], *roles["actions"]]
        return ~table.agree(used, rows[pairs], rows[pairs + 1])

    by_time = placed[np.lexsort((times[placed], episode[placed]))]
    closeness = np.where(np.diff(episode[by_time]) == 0, np.diff(times[by_time]), np.inf)
    is_crowded = ((closeness > 0) & (closeness < CROWDED * np.median(strides[forward]))).any()
    if not (is_crowded or differ(by_time, np.flatnonzero(closeness == 0)[:TRIAL_ROWS]).any()):
        return episode
    stalls = np.flatnonzero(same & (strides == 0))
    back[stalls] = differ(order, stalls)
    if back.any():
        where = format_rows(table.rows[order[1:][back]])
        table.notes.append(f"Column '{roles['step'][-1]}' goes back, so episodes begin at {where}.")
    split = np.full(len(episode), -1)
    split[order] = np.cumsum(np.append(False, back | ~same))
    return split


def _refuse_hidden_episodes(
    head: Table, roles: Roles, times: np.ndarray | None, episode: np.ndarray
) -> None:
    """Ask about an unused label at whose changes the observations jump, such as a batch's name."""
    count = len(head.rows)
    follows = np.diff(episode[:count]) == 0
    for name in (*roles["terminated"], *roles["truncated"]):
        follows &= ~head.flags(name, True)[:-1]
    if times is not None and count > 1:
        strides = np.abs(np.diff(times[:count]))
        follows &= strides < 1.5 * np.median(strides[~np.isnan(strides)])
    observations = np.column_stack([head.numbers(name) for name in roles["observations"][:32]])
    for name in (name for name in roles["ignored"] if name in head):
        column = head.column(name)
        if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
            continue
        if not 1 < len(distinct := pc.unique(column)) <= count / 4:
            continue
        labels = np.asarray(pc.index_in(column, distinct))
        changes = np.flatnonzero((np.diff(labels) != 0) & follows)
        order = np.argsort(labels, kind="stable")
        same = np.flatnonzero(np.diff(labels[order]) == 0)
        across = _typical_change(observations, changes, changes + 1)
        within = _typical_change(observations, order[same], order[same + 1])
        if (across > JUMP * within)[within > 0].sum() >= max(1, (within > 0).sum() / 2):
            raise DataError(
                f"the observations jump where column '{name}' changes, as after "
                f"{format_rows(head.rows[changes])}. If it names episodes, set "
                f"data.columns.episode={quote(name)}. If the rows are one recording, set "
                "data.columns.episode=[]."
            )


def _typical_change(observations: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return each column's mean absolute change between two sets of rows."""
    changes = np.abs(observations[rows] - observations[others])
    return np.asarray(np.nansum(changes, 0) / max(1, len(rows)))
