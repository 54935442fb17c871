"""Map a table's columns to their roles: observations, actions, reward, episode and so on."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Self

from offbeat.components.data.log import format_items
from offbeat.components.data.readers.libraries import Library, dotted, recognise
from offbeat.components.errors import DataError, SettingError

Choice = str | Sequence[str] | None
# The header's names for each role of `Layout`, and for these, which are found but never set:
#   done: a flag for either kind of end, beside `truncated`. What is not truncated is terminated.
#   ends: flags that end an episode, and do not make it terminated.
#   starts: a flag on each episode's first row.
#   observed: a flag on the rows whose stored successor is the true one.
# And, under the keys of `REMARKS`, how the columns were chosen:
#   ignored: the columns that have no role.
#   guessed: the columns that a pattern caught, and that nobody named.
#   given: the roles that the user or a library's layout has settled, even if to no column.
#   library: the name of the library whose layout was recognised, if any.
Roles = dict[str, list[str]]
REMARKS = ("ignored", "guessed", "given", "library")

# Each role's default patterns. The first pattern that matches a column is used.
DEFAULTS = {
    "episode": ("episode", "episode_id"),
    "observations": (
        "obs_*",
        "observation_*",
        "observations_*",
        "obs",
        "observation",
        "observations",
    ),
    "actions": ("action_*", "actions_*", "action", "actions"),
    "reward": ("reward", "rewards"),
    "step": ("step",),
    "next_observations": (),
    "terminated": ("terminated", "terminations", "terminal", "terminals"),
    "truncated": ("truncated", "truncations", "timeout", "timeouts"),
}
REQUIRED_ROLES = ("observations", "actions", "reward", "episode")
SINGLE_COLUMN_ROLES = ("reward", "step", "terminated", "truncated")
END_ROLES = ("terminated", "truncated", "done", "observed")
DONE_NAMES = ("done", "dones")
START_NAMES = ("episode_starts", "episode_start", "is_first")
SEQUENCE_END = "last_in_sequence"  # the flag that keeps apart a buffer's sequences, once joined
SUSPECT_SUFFIXES = ("_next", "_prob", "_probs", "_probability", "_logp", "_logprob", "_propensity")
MAX_COLUMNS = 10_000


@dataclass(frozen=True)
class Layout:
    """The columns of each role, given as a name, a pattern with `*`, or a list of them.

    Letter case and spaces are ignored. A list keeps its order, and a pattern's matches are sorted
    with numbers by value. None selects a role's default names, and `[]` gives it no column.
    Where the header has the layout of a known library, None selects that library's names.

    Example:
        >>> layout = Layout(episode="Batch", observations=["Level", "temp_*"])
        >>> header = ["batch", "temp_10", "temp_2", "level", "action_0", "reward"]
        >>> layout.resolve(header)["observations"]
        ['level', 'temp_2', 'temp_10']
    """

    episode: Choice = None
    step: Choice = None
    observations: Choice = None
    actions: Choice = None
    reward: Choice = None
    next_observations: Choice = None
    terminated: Choice = None
    truncated: Choice = None

    def __post_init__(self) -> None:
        for role in fields(self):
            choice = getattr(self, role.name)
            listed = choice if isinstance(choice, list | tuple) else [choice]
            if choice is not None and not all(isinstance(name, str | int) for name in listed):
                raise SettingError(f"data.columns.{role.name} must be a name or a list of names.")

    @classmethod
    def of(cls, choices: Mapping[str, Any]) -> Self:
        """Build a layout from a mapping of roles to columns, refusing unknown roles."""
        if unknown := choices.keys() - DEFAULTS.keys():
            raise SettingError(f"Columns have the roles {', '.join(DEFAULTS)}, not {min(unknown)}.")
        return cls(**choices)

    def found_in(self, header: Sequence[str]) -> int:
        """Count the required roles that have a column in `header`."""
        if recognise(header):
            return len(REQUIRED_ROLES)
        return sum(
            any(
                _matching_columns(pattern, header)
                for pattern in self._patterns(role) or DEFAULTS[role]
            )
            for role in REQUIRED_ROLES
        )

    def resolve(self, header: Sequence[str]) -> Roles:
        """Return the columns of each role, refusing ambiguous ones.

        Observations and actions must be present. Any other role may be left with no column.
        """
        if (library := recognise(header)) is None:
            return self._resolve(header, None)
        roles = self._resolve(header, library)
        # A table that needs nothing from the library only happens to share its names.
        with suppress(DataError):
            plain = self._resolve(header, None)
            is_whole = plain["episode"] or self._is_given("episode")
            essentials = (*REQUIRED_ROLES, *END_ROLES)
            agrees = all(plain[role] == roles[role] for role in essentials)
            if is_whole and agrees and library.unexplained_ends != "by length":
                return plain
        return roles

    def _resolve(self, header: Sequence[str], library: Library | None) -> Roles:
        """Take each role from the user, or else from the library, or else by its default names."""
        roles = {role: self._find(role, header) for role in DEFAULTS if self._is_given(role)}
        named = {name for role in roles for name in self._find(role, header, wildcards=False)}
        if library:
            known = _library_columns(library, _unclaimed(header, roles))
            named |= {name for role in known.keys() - roles for name in known[role]}
            roles = known | roles
        given = [role for role in DEFAULTS if role in roles]
        if library and "episode" not in given:
            given.append("episode")  # every library keeps its rows in time order
        # A column that was named for one role is not picked up by another's default pattern.
        unclaimed = _unclaimed(header, roles)
        for role in DEFAULTS:
            if role not in roles:
                roles[role] = _default_columns(role, unclaimed)
                named.update(*_by_default_names(role, unclaimed))
        for role in ("observations", "actions"):
            if not roles[role]:
                raise missing_column_error(role, DEFAULTS[role][0], header)
        if not self._is_given("next_observations"):
            roles["next_observations"] = _next_columns(roles["observations"], unclaimed, library)
        roles |= self._end_flags(roles, unclaimed, library)
        _check_roles(roles, header)
        used = set(in_use(roles))
        return roles | {
            "ignored": [name for name in header if name and name not in used],
            "guessed": [name for name in in_use(roles) if name not in named],
            "given": given,
            "library": [library.name] if library else [],
        }

    def _is_given(self, role: str) -> bool:
        return getattr(self, role) is not None

    def _patterns(self, role: str) -> list[str]:
        choice = getattr(self, role)
        listed = choice if isinstance(choice, list | tuple) else [choice]
        return [] if choice is None else [str(name) for name in listed]

    def _find(self, role: str, header: Sequence[str], wildcards: bool = True) -> list[str]:
        names = []
        for pattern in self._patterns(role):
            if "*" in pattern and not wildcards:
                continue
            if not (found := select_columns(pattern, header)):
                raise missing_column_error(role, pattern, header)
            names += found
        return names

    def _end_flags(self, roles: Roles, unclaimed: Sequence[str], library: Library | None) -> Roles:
        """Return the roles that mark episodes' ends, other than `terminated` and `truncated`."""

        def called(*names: str) -> list[str]:
            return [name for name in unclaimed if _normalize(name) in names][:1]

        done, ends = roles.get("done", called(*DONE_NAMES)), called(SEQUENCE_END)
        if roles["terminated"] or self._is_given("terminated"):
            done, ends = [], ends + (done if library else [])
        elif not roles["truncated"] and library and library.unexplained_ends == "truncated":
            done = []
        elif done and not roles["truncated"]:
            raise DataError(
                f"column '{done[0]}' does not say whether an episode reached a final state or was "
                f"cut off. Set data.columns.terminated={done[0]} if nothing can follow such a row, "
                f"or data.columns.truncated={done[0]} if the recording merely stopped."
            )
        starts = [] if roles["episode"] else called(*START_NAMES)
        return {"done": done, "ends": ends, "starts": starts, "observed": roles.get("observed", [])}


def in_use(roles: Roles) -> list[str]:
    """Return the names of all columns that have a role."""
    return [name for role, names in roles.items() if role not in REMARKS for name in names]


def select_columns(pattern: str, header: Sequence[str]) -> list[str]:
    """Return the columns that a setting's name or pattern stands for, which may be a group's."""
    groups = (_matching_columns(f"{pattern}{separator}*", header) for separator in "/.")
    return _matching_columns(pattern, header) or in_array_order(next(filter(None, groups), []))


def in_array_order(names: Sequence[str]) -> list[str]:
    """Sort columns by the name of the array that they are of, and then by their place in it."""
    return sorted(
        names,
        key=lambda name: [natural_key(_normalize(n)) for n in (re.sub(r"_\d+$", "", name), name)],
    )


def match_keys(names: Sequence[str], keys: Sequence[str]) -> list[str]:
    """Order the keys of a simulator's `Dict` observation like the columns named after them."""
    ordered = []
    for name in names:
        matching = [
            key
            for key in keys
            if re.fullmatch(rf"(.*[_./])?{re.escape(_normalize(key))}(_?\d+)?", _normalize(name))
        ]
        ordered += [max(matching, key=len)] if matching else []
    ordered = list(dict.fromkeys(ordered))
    if len(ordered) < len(keys) > 1:
        raise SettingError(
            f"The simulator observes {', '.join(keys)}, and the columns {format_items(names)} do "
            "not say which is which. End each column's name with its key, or flatten the simulator."
        )
    return ordered or list(keys)


def natural_key(text: str) -> list[str | tuple[int, str]]:
    """Return a sort key that puts obs_2 before obs_10."""
    parts = re.split(r"0*([0-9]+)", text)
    return [(len(part), part) if index % 2 else part for index, part in enumerate(parts)]


@lru_cache(4 * MAX_COLUMNS)
def _normalize(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _matching_columns(pattern: str, header: Sequence[str]) -> list[str]:
    """Return a pattern's columns. A name with no exact match selects name_0, name_1 and so on."""
    normalized = _normalize(pattern)
    if exact := [name for name in header if _normalize(name) == normalized]:
        return exact
    escaped = ".*".join(map(re.escape, normalized.split("*")))
    expression = re.compile(escaped if "*" in normalized else escaped + "_?[0-9]+")
    found = [name for name in header if expression.fullmatch(_normalize(name))]
    return sorted(found, key=lambda name: natural_key(_normalize(name)))


def _unclaimed(header: Sequence[str], roles: Roles) -> list[str]:
    claimed = set(in_use(roles))
    return [name for name in header if name not in claimed]


def _library_columns(library: Library, header: Sequence[str]) -> Roles:
    """Return the roles that a library's layout settles. Its flags have no default names."""
    found = {
        role: [name for names in library.columns(role, header) for name in in_array_order(names)]
        for role in library.roles
    }
    return {role: names for role, names in found.items() if names or role in END_ROLES}


def _default_columns(role: str, header: Sequence[str]) -> list[str]:
    """Return the columns that match a role's default patterns, refusing ambiguous matches.

    Logs often store other things under an action's or observation's prefix, such as `action_prob`.
    """
    first, *others = [_matching_columns(pattern, header) for pattern in DEFAULTS[role]] or [[]]
    found = next(filter(None, [first, *others]), [])
    if role in ("observations", "actions"):
        unclear = [name for other in others for name in other if name not in found]
        unclear += [name for name in found if _normalize(name).endswith(SUSPECT_SUFFIXES)]
        if unclear:
            raise DataError(
                f"it is not clear whether column '{unclear[0]}' is among the {role}, which may be "
                f"{format_items(found)}. List them with data.columns.{role}=[NAME,...]."
            )
        return found or next(filter(None, _by_default_names(role, header)), [])
    return found


def _by_default_names(role: str, header: Sequence[str]) -> list[list[str]]:
    """Return the columns of each of a role's default names that is no pattern."""
    return [select_columns(name, header) for name in DEFAULTS[role] if "*" not in name]


def _next_columns(
    observations: Sequence[str], header: Sequence[str], library: Library | None
) -> list[str]:
    if library:
        by_name = {dotted(name): name for name in header}
        wanted = [library.successor_of(name) for name in observations]
    else:
        by_name = {_normalize(name): name for name in header}
        wanted = [f"next_{_normalize(name)}" for name in observations]
    found = [by_name[name] for name in wanted if name in by_name]
    if found and len(found) < len(wanted):
        absent = next(name for name in wanted if name not in by_name)
        raise DataError(
            f"it has column '{found[0]}' and no '{absent}'. Add it, or set "
            "data.columns.next_observations=[] to take each successor from the next row."
        )
    return found


def missing_column_error(role: str, pattern: str, header: Sequence[str]) -> DataError:
    """Return the error for a role whose `pattern` matches no column of `header`."""
    shown = ", ".join(name for name in header[:40] if name) + (", ..." if len(header) > 40 else "")
    hint = ", or with [] if the rows are one recording in time order" if role == "episode" else ""
    return DataError(
        f"column '{pattern}' is missing. Name yours with data.columns.{role}=NAME{hint}. "
        f"The columns are: {shown or 'none'}."
    )


def _check_roles(roles: Roles, header: Sequence[str]) -> None:
    used = in_use(roles)
    if len(used) > MAX_COLUMNS:
        raise DataError(f"it has {len(used):,} columns to read, and the limit is {MAX_COLUMNS:,}.")
    in_header = Counter(map(_normalize, header))
    for name, count in Counter(used).items():
        if in_header[_normalize(name)] > 1:
            raise DataError(f"it has more than one column '{name}'. Rename or remove one.")
        if count > 1:
            raise DataError(
                f"column '{name}' is given {count} times in data.columns. Give it once."
            )
    for role in SINGLE_COLUMN_ROLES:
        if len(roles[role]) > 1:
            raise DataError(
                f"columns {', '.join(roles[role])} could each be the {role}. "
                f"Choose one with data.columns.{role}=NAME."
            )
    sizes = [len(roles[role]) for role in ("next_observations", "observations")]
    if sizes[0] not in (0, sizes[1]):
        raise DataError(f"it has {sizes[0]} columns of successors for {sizes[1]} of observations.")
