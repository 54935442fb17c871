"""The layouts in which other libraries store their logs, recognised by their columns' names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal


@dataclass(frozen=True)
class Library:
    """One library's layout.

    Names are written with dots, which also stand for `/` and `_`. A name covers a vector's columns
    (`obs_0`) and a group's members (`obs/goal`). Of `a|b`, the first that is present is meant.

    Attributes:
        signature: the names, separated by spaces, that must all be present.
        roles: the names for each role. A role that is left out takes Offbeat's usual names.
            `done` is a flag for either kind of end, and `observed` one for a known successor.
        successors: how an observation's name begins, and what replaces that in its successor's.
        unexplained_ends: what an episode's end means where no flag says which kind it is. With
            "by length", the longest episodes were truncated and the others terminated.
    """

    name: str
    signature: str
    roles: Mapping[str, str]
    successors: tuple[str, str] = ("", "next.")
    unexplained_ends: Literal["ask", "truncated", "by length"] = "ask"

    def columns(self, role: str, header: Sequence[str]) -> list[list[str]]:
        """Return the columns of `header` for each of a role's names."""
        return [find_columns(name, header) for name in self.roles[role].split()]

    def successor_of(self, observation: str) -> str:
        """Return the dotted name of the column that holds an observation's successor."""
        name = dotted(observation)
        before, after = self.successors if name.startswith(self.successors[0]) else ("", "next.")
        return after + name.removeprefix(before)


# The first row whose signature is present applies.
LIBRARIES = (
    Library(
        "LeRobot",
        "episode.index frame.index action",
        {
            "episode": "episode.index",
            "step": "frame.index",
            "observations": "observation.state observation.environment.state",
            "actions": "action",
            "reward": "next.reward",
            "truncated": "next.truncated",
            "done": "next.done",
        },
        unexplained_ends="truncated",
    ),
    Library(
        "TorchRL",
        "action next.reward next.terminated|next.done",
        {
            "episode": "collector.traj.ids|traj.ids",
            "observations": "observation",
            "actions": "action",
            "reward": "next.reward",
            "terminated": "next.terminated",
            "truncated": "next.truncated",
            "done": "next.done",
            "observed": "next.observed",
        },
    ),
    Library(
        "d3rlpy 2",
        "num.episodes actions rewards terminated",
        {"observations": "observations", "actions": "actions", "terminated": "terminated"},
    ),
    Library(
        "d3rlpy 1",
        "observations actions rewards terminals episode.terminals",
        {
            "observations": "observations",
            "actions": "actions",
            "terminated": "terminals",
            "done": "episode.terminals",
        },
    ),
    Library(
        "Stable Baselines", "obs actions rewards episode.starts", {}, unexplained_ends="by length"
    ),
    Library(
        "Stable Baselines3",
        "observations actions rewards dones timeouts|next.observations",
        {"observations": "observations", "actions": "actions", "truncated": "timeouts"},
    ),
    Library(
        "Tianshou",
        "obs|meta.obs act|meta.act rew|meta.rew",
        {
            "observations": "obs",
            "actions": "act",
            "reward": "rew",
            "truncated": "truncated|info.timelimit.truncated",
        },
        successors=("obs", "obs.next"),
    ),
    Library(
        "RLlib",
        "obs actions new.obs|terminateds",
        {
            "episode": "eps.id",
            "step": "t",
            "observations": "obs",
            "actions": "actions",
            "terminated": "terminateds",
            "truncated": "truncateds",
        },
        successors=("obs", "new.obs"),
    ),
    Library(
        "SCOPE-RL",
        "state action reward done terminal pscore",
        {"observations": "state", "actions": "action", "terminated": "", "truncated": "terminal"},
    ),
    Library("NeoRL-2", "obs action next.obs reward done truncated", {}),
)
BY_NAME = {library.name: library for library in LIBRARIES}


def recognise(header: Sequence[str]) -> Library | None:
    """Return the library whose layout has these column names, if there is one.

    Example:
        >>> recognise(["obs_0", "obs_1", "act", "rew", "terminated", "truncated"]).name
        'Tianshou'
    """
    present = {name for column in header for name in _names_covering(column)}
    for library in LIBRARIES:
        if all(present.intersection(names.split("|")) for names in library.signature.split()):
            return library
    return None


def find_columns(names: str, header: Sequence[str]) -> list[str]:
    """Return the columns that the first present name of `a|b` covers, in the header's order."""
    for name in names.split("|"):
        covered = [column for column in header if name in _names_covering(column)]
        if covered:
            return [column for column in covered if dotted(column) == name] or covered
    return []


def dotted(column: str) -> str:
    """Spell a column's name as the table of libraries does: `Next/Reward` as `next.reward`."""
    return re.sub(r"[\s_./-]+", ".", column.casefold()).strip(".")


@lru_cache(100_000)
def _names_covering(column: str) -> frozenset[str]:
    """Return the dotted names of a column, of the vector that it is in, and of its groups."""
    groups = [column[: separator.start()] for separator in re.finditer(r"[./]", column)]
    vector = re.sub(r"\d+$", "", column)
    return frozenset(map(dotted, [column, vector, *groups]))
