"""Check the columns' roles against the data, and stop where a name has probably misled."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from offbeat.components.data.columns import Columns
from offbeat.components.data.log import format_items
from offbeat.components.data.readers.layout import START_NAMES, Roles
from offbeat.components.data.readers.libraries import dotted
from offbeat.components.data.readers.table import Table
from offbeat.components.errors import DataError

SAMPLED_STEPS = 1024
BLOCK_STEPS = 16  # two columns are compared in full only if they agree on a block of this many
MIN_CHANGES = 5  # a column that changes less often may equal another by chance
AGREEMENT = 0.9  # the share of rows on which a copy agrees; episodes' unmarked ends do not
CHANCE = 0.05  # a flag lines up with the ends if a random one would do so less often than this
JUMP = 4.0  # a reset moves a column at least this many times as far as most steps do

PAST_WORDS = re.compile(r"prev|last|lag|past|old|ago|hist|delay|before|minus|(^|\.)t\.?m?\d")
END_WORDS = re.compile(r"done|termina|success|crash|fail")
MASK_WORDS = {
    "observations": re.compile(r"mask|(^|\.)pad(ded|ding)?(\.|$)"),
    "actions": re.compile(r"mask|(^|\.)pad(ded|ding)?(\.|$)|valid|legal|allowed|avail"),
}


def check_roles(
    table: Table, roles: Roles, columns: Columns, order: np.ndarray | slice, is_last: np.ndarray
) -> None:
    """Raise a question, with the setting that answers it, if the data contradicts `roles`.

    Args:
        columns: the table's values under D4RL's names, sorted into episodes.
        order: sorts the table's rows likewise.
        is_last: the sorted rows after which the episode's name changes.
    """
    ends = is_last | columns["terminals"] | columns["timeouts"]
    within = np.flatnonzero(~ends)
    steps = within[:: len(within) // SAMPLED_STEPS + 1]  # rows whose next row follows them
    _check_episode_column(table, roles, is_last)
    _check_for_successors(roles, columns["observations"], steps)
    for role in MASK_WORDS:
        _check_for_masks(roles, role, columns[role][steps])
    if "terminated" not in roles["given"]:
        for name, flag in _unused_flags(table, roles):
            _check_unused_flag(name, flag[order], roles, columns, ends, steps)


def _check_episode_column(table: Table, roles: Roles, is_last: np.ndarray) -> None:
    """Refuse an episode column that is false except on a few scattered rows."""
    if len(roles["episode"]) != 1 or is_last.sum() != 2:
        return
    name = roles["episode"][0]
    if (flag := _as_flag(table, name)) is None:
        return
    runs = (flag[1:] & ~flag[:-1]).sum() + flag[0]
    if runs >= 2 and flag.sum() < 1.5 * runs and flag.mean() <= 1 / 3:
        raise DataError(
            f"column '{name}' is given as the episode's name, but is a flag, true in "
            f"{flag.sum():,} scattered rows. Set data.columns.episode=[]. "
            + (_use_as_starts(name) if flag[0] else _use_as_ends(name))
        )


def _check_for_successors(roles: Roles, observations: np.ndarray, steps: np.ndarray) -> None:
    """Refuse a guessed observation that another takes on in the next row.

    That is also how a present value leads a past one, so a name that says "past" is believed.
    """
    names, guessed = roles["observations"], set(roles["guessed"])
    if not guessed.intersection(names):
        return
    successors = {
        names[follower]: names[leader]
        for leader, follower in _leading_columns(observations[steps], observations[steps + 1])
        if names[leader] in guessed
        and _stem(names[leader]) != _stem(names[follower])
        and not PAST_WORDS.search(dotted(names[follower]))
    }
    if not successors:
        return
    follower, leader = next(iter(successors.items()))
    # Columns that seldom change show nothing, and go with the rest of their vector.
    leading = set(map(_stem, successors.values()))
    present = [name for name in names if _stem(name) not in leading]
    later = [name for name in names if _stem(name) in leading]
    fix = _setting("observations", present, roles)
    if len(present) == len(later):
        paired = [successors[name] for name in present if name in successors]
        fix += " " + _setting(
            "next_observations", paired if len(paired) == len(later) else later, roles
        )
    raise DataError(
        f"column '{leader}' is taken for an observation, but equals '{follower}' of the next row, "
        f"so a policy would be shown the future. If it is a successor, set {fix}. If it is known "
        f"when the action is chosen, set {_setting('observations', names, roles)}."
    )


def _leading_columns(now: np.ndarray, after: np.ndarray) -> list[tuple[int, int]]:
    """Return the pairs (i, j) for which `now[:, i]` equals `after[:, j]`, a column that moves.

    Blocks of rows are matched by their bytes, so the time is linear in the number of columns.
    """
    candidates = set()
    moves = now != after
    for start in range(0, len(now), BLOCK_STEPS):
        rows = slice(start, start + BLOCK_STEPS)
        by_content = {values.tobytes(): index for index, values in enumerate(now[rows].T)}
        for follower in np.flatnonzero(moves[rows].any(0)):
            if (leader := by_content.get(after[rows, follower].tobytes())) is not None:
                candidates.add((leader, int(follower)))
    pairs = []
    for leader, follower in sorted(candidates):
        agrees, changes = now[:, leader] == after[:, follower], moves[:, follower]
        is_switch = len(np.unique(now[:, leader])) < 3  # whose feedback comes a step later
        is_copy = min(agrees.mean(), agrees[changes].mean()) >= AGREEMENT
        if is_copy and changes.sum() >= MIN_CHANGES and not is_switch:
            pairs.append((leader, follower))
    return pairs


def _check_for_masks(roles: Roles, role: str, values: np.ndarray) -> None:
    """Refuse guessed columns of 0 and 1 that are named like a mask, or that allow every action."""
    names, guessed = roles[role], set(roles["guessed"])
    is_binary = ((values == 0) | (values == 1)).all(0)
    binary = [index for index, name in enumerate(names) if is_binary[index] and name in guessed]
    masks = {index for index in binary if MASK_WORDS[role].search(dotted(names[index]))}
    if role == "actions" and len(binary) == len(names) - 1 >= 2 and len(values) >= 20:
        codes = np.delete(values, binary, axis=1)
        is_code = np.isin(codes, np.arange(len(binary))).all() and np.ptp(codes) > 0
        if is_code and np.take_along_axis(values[:, binary], codes.astype(int), 1).all():
            masks = set(binary)
    if 0 < len(masks) < len(names):
        caught = [names[index] for index in sorted(masks)]
        others = [name for index, name in enumerate(names) if index not in masks]
        raise DataError(
            f"the {role} seem to include a mask: {format_items(caught)}. "
            f"If so, set {_setting(role, others, roles)}. If not, set "
            f"{_setting(role, names, roles)}."
        )


def _unused_flags(table: Table, roles: Roles) -> Iterator[tuple[str, np.ndarray]]:
    for name in roles["ignored"]:
        flag = _as_flag(table, name)
        if flag is not None and 0 < flag.mean() <= 0.5:
            yield name, flag


def _check_unused_flag(
    name: str, flag: np.ndarray, roles: Roles, columns: Columns, ends: np.ndarray, steps: np.ndarray
) -> None:
    """Refuse a flag with no role that marks ends which are unknown, or of an unknown kind."""
    terminals, timeouts = columns["terminals"], columns["timeouts"]
    ignore = f"To leave it unused, set {_setting('terminated', roles['terminated'], roles)}."
    if ends[flag].all():
        is_chance = ends.mean() ** flag.sum() >= CHANCE and not END_WORDS.search(dotted(name))
        marks_every_end = flag[:-1][ends[:-1]].all()
        if is_chance or roles["done"]:
            return
        if terminals.any():
            _check_time_limit(name, flag, roles, terminals, ends)
        elif not (timeouts[flag].all() and roles["truncated"]):
            is_known = roles["terminated"] or roles["library"]
            if not (marks_every_end and is_known):
                is_either_kind = timeouts.any() and flag[timeouts].all()
                raise DataError(
                    f"column '{name}' is not used, but is true only where episodes end, so "
                    f"terminations may be lost. {_use_as_ends(name, is_either_kind)} {ignore}"
                )
    elif not roles["episode"]:
        before = np.append(flag[1:], False)
        for rows, fix in ((flag, _use_as_ends(name)), (before, _use_as_starts(name))):
            if _are_resets(np.flatnonzero(rows & ~ends), columns["observations"], steps):
                raise DataError(
                    f"column '{name}' is not used, but the observations jump where it is true, as "
                    f"they do between episodes. {fix} {ignore}"
                )


def _check_time_limit(
    name: str, flag: np.ndarray, roles: Roles, terminals: np.ndarray, ends: np.ndarray
) -> None:
    """Refuse a `terminal` that marks only the longest episodes, beside a flag that marks it too.

    Libraries disagree on that word: in some it stands for the time limit.
    """
    terminal = roles["terminated"][0] if roles["terminated"] else ""
    if dotted(terminal) not in ("terminal", "terminals") or roles["truncated"]:
        return
    lengths = np.diff(np.flatnonzero(ends), prepend=-1)
    is_longest = np.array_equal(terminals[ends], lengths == lengths.max())
    if is_longest and terminals.sum() >= 2 and flag[terminals].all():
        raise DataError(
            f"column '{terminal}' is true exactly where an episode reaches {lengths.max():,} "
            f"steps, and '{name}' is not used. If that is a time limit, set "
            f"data.columns.truncated={_quoted(terminal)}. If nothing can follow such a row, set "
            f"data.columns.terminated={_quoted(terminal)}."
        )


def _are_resets(rows: np.ndarray, observations: np.ndarray, steps: np.ndarray) -> bool:
    """Return whether most of the moving columns usually jump after `rows`."""
    usual = np.setdiff1d(steps, rows)
    if len(rows) < 2 or len(usual) < 10:
        return False
    rows = rows[:: len(rows) // SAMPLED_STEPS + 1]
    strides = np.abs(observations[usual + 1] - observations[usual])
    is_moving = np.median(strides, axis=0) > 0  # set points and slow sensors always move in jumps
    jumps = np.median(np.abs(observations[rows + 1] - observations[rows]), axis=0)
    is_jump = jumps > JUMP * np.quantile(strides, 0.9, axis=0)
    return bool(is_moving.any() and is_jump[is_moving].mean() > 0.5)


def _as_flag(table: Table, name: str) -> np.ndarray | None:
    """Return a column as booleans, or None if it is no flag or the table lacks it."""
    with suppress(DataError, KeyError):  # as numbers first, which is the faster way
        values = np.nan_to_num(table.numbers(name))
        return values == 1 if ((values == 0) | (values == 1)).all() else None
    with suppress(DataError, KeyError):
        return table.flags(name, True)
    return None


def _use_as_ends(name: str, is_either_kind: bool = False) -> str:
    if is_either_kind:
        return "If it marks both kinds of end, rename it to 'done'."
    return (
        f"Set data.columns.terminated={_quoted(name)} if nothing can follow such a row, or "
        f"data.columns.truncated={_quoted(name)} if the recording merely stopped."
    )


def _use_as_starts(name: str) -> str:
    if dotted(name) in map(dotted, START_NAMES):
        return "It then marks each episode's first row."
    return f"If it marks each episode's first row, rename it to '{START_NAMES[0]}'."


def _stem(name: str) -> str:
    """Return the name of the vector that a numbered column belongs to."""
    return re.sub(r"_\d+$", "", name)


def _setting(role: str, names: Sequence[str], roles: Roles) -> str:
    """Write the setting that lists `names`, with a whole vector under its one name."""
    header = [*roles["observations"], *roles["actions"], *roles["ignored"]]
    partial = {_stem(name) for name in set(header) - set(names)} | set(header)
    listed = dict.fromkeys(name if _stem(name) in partial else _stem(name) for name in names)
    return f"data.columns.{role}=[{','.join(map(_quoted, listed))}]"


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[\w./-]+", name, re.ASCII) else f"'{name}'"
