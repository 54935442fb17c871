"""Summarise a dataset: its episodes, columns, quality and coverage."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from tensordict import TensorDictBase

from offbeat.components.analysis.jumps import find_breaks, find_jumps
from offbeat.components.analysis.profile import coverage as measures
from offbeat.components.data.dataset import OfflineDataset
from offbeat.components.data.episodes import is_first_attempt
from offbeat.components.envs.spaces import Spaces, logged_spaces
from offbeat.components.envs.task import Task
from offbeat.components.policies.scalers import Scalers

NEAR_LIMIT = 0.01  # an action within this share of its range from a limit counts as saturated
LISTED_ROWS = 100


@dataclass(frozen=True)
class Episodes:
    """Per-episode statistics. A return counts up to the first terminal row, or the step limit."""

    returns: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray

    @classmethod
    def of(cls, transitions: TensorDictBase, step_limit: int | None = None) -> Self:
        next_step = transitions["next"]
        ends = next_step["done"][:, 0].numpy()
        ids = np.asarray(transitions.get("episode", np.cumsum(ends) - ends))
        starts = np.flatnonzero(np.diff(ids, prepend=-1))
        rewards = (next_step["reward"][:, 0] * is_first_attempt(transitions)).numpy()
        lengths = np.diff(starts, append=len(ids))
        if step_limit:
            rewards[np.arange(len(ids)) - starts.repeat(lengths) >= step_limit] = 0
        return cls(
            np.add.reduceat(rewards, starts, dtype=float),
            lengths,
            np.logical_or.reduceat(next_step["terminated"][:, 0].numpy(), starts),
        )


def profile_dataset(
    dataset: OfflineDataset,
    reference: tuple[float, float] | None = None,
    spaces: Spaces | None = None,
    has_reward: bool = True,
) -> dict[str, Any]:
    """Return the summary of a dataset that `offbeat inspect --json` prints.

    Args:
        reference: the returns that score 0 and 100. Without them, quality has no scale.
        spaces: a simulator's action limits; by default, the logged range.
        has_reward: if false, the rewards are placeholders, and what rests on them is None.

    Example:
        >>> from offbeat.components import load_dataset, record
        >>> profile = profile_dataset(load_dataset(record("Pendulum-v1", steps=400)))
        >>> profile["episodes"], profile["suggestion"]["method"]
        ({'count': 2, 'terminated': 0, 'truncated': 2}, 'neubay')
    """
    logged, source = dataset[:], dataset.source
    episodes, spaces = Episodes.of(logged), spaces or logged_spaces(logged)
    scalers = Scalers(spaces.observation_size, spaces.action_low, spaces.action_high)
    scalers.standardize(logged["observation"])
    observations = _column_statistics(
        logged["observation"].numpy(), dataset.observation_names, "obs"
    )
    actions = _column_statistics(logged["action"].numpy(), dataset.action_names, "action")
    for index, column in enumerate(actions):
        limits = (spaces.action_low[index], spaces.action_high[index])
        column |= _saturation(logged["action"][:, index].numpy(), *map(float, limits))
    (reward,) = _column_statistics(logged["next", "reward"].numpy(), ["reward"], "")
    quality = _quality(Episodes.of(logged, spaces.step_limit), reference)
    coverage = measures.action_coverage(logged, scalers)
    method, reason = measures.suggest(quality["score"] if has_reward else None, coverage)
    terminated = int(episodes.terminated.sum())
    return {
        "source": {
            "name": source.name,
            "kind": source.kind,
            "description": str(source),
            "sha256": source.sha256,
        },
        "rows": {"read": dataset.rows_read, "kept": len(dataset), "dropped": dataset.dropped},
        "episodes": {
            "count": len(episodes.lengths),
            "terminated": terminated,
            "truncated": len(episodes.lengths) - terminated,
        },
        "returns": _summary(episodes.returns) if has_reward else None,
        "lengths": _summary(episodes.lengths),
        "observations": observations,
        "actions": actions,
        "reward": reward if has_reward else None,
        "constant_columns": [
            column["name"]
            for column in (*observations, *actions, *([reward] if has_reward else []))
            if column["min"] == column["max"]
        ],
        "jumps": _source_rows(dataset, find_jumps(dataset)),
        "breaks": _source_rows(dataset, find_breaks(dataset)),
        "notes": dataset.notes,
        "questions": dataset.questions,
        "quality": quality if has_reward else None,
        "coverage": {
            "actions": coverage,
            "state_dimensions": measures.state_dimensions(logged, scalers),
        },
        "suggestion": {"method": method, "reason": reason, "basis": measures.OURS},
    }


def _quality(episodes: Episodes, reference: tuple[float, float] | None) -> dict[str, Any]:
    """Score the mean return, weighting episodes by length as a sampled batch does."""
    typical_return = float(np.average(episodes.returns, weights=episodes.lengths))
    best_tenth = np.sort(episodes.returns)[-max(1, len(episodes.returns) // 10) :]
    score = Task("", reference).score(typical_return)
    return {
        "score": score,
        "typical_return": typical_return,
        "best_tenth_return": float(best_tenth.mean()),
    }


def _summary(values: np.ndarray) -> dict[str, float]:
    names = ("min", "q25", "median", "q75", "max")
    quantiles = np.quantile(values, [0, 0.25, 0.5, 0.75, 1]).tolist()
    return {"mean": float(values.mean())} | dict(zip(names, quantiles, strict=True))


def _column_statistics(
    values: np.ndarray, names: list[str] | None, prefix: str
) -> list[dict[str, Any]]:
    return [
        {
            "name": names[index] if names else f"{prefix}_{index}",
            "min": float(column.min()),
            "max": float(column.max()),
            "mean": float(column.mean(dtype=float)),
            "std": float(column.std(dtype=float)),
        }
        for index, column in enumerate(values.T)
    ]


def _saturation(actions: np.ndarray, low: float, high: float) -> dict[str, Any]:
    margin = NEAR_LIMIT * (high - low)
    return {
        "limits": [low, high],
        "at_low": float((actions < low + margin).mean()),
        "at_high": float((actions > high - margin).mean()),
    }


def _source_rows(dataset: OfflineDataset, indices: np.ndarray) -> dict[str, Any]:
    return {
        "count": len(indices),
        "rows": dataset.source_rows[indices[:LISTED_ROWS]].tolist(),
    }
