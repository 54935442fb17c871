"""Termination rules for imagined episodes, and their agreement with the logged flags."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from offbeat.components import devices
from offbeat.components.data.columns import BLOCK_ROWS
from offbeat.components.envs.mazes import MAZES
from offbeat.components.envs.tasks import find_task
from offbeat.components.errors import SettingError
from offbeat.components.world.terminal_models import LearnedTermination

# A function from raw next observations [B, S] to flags [B], or a learned classifier.
Rule = Callable[[Tensor], Tensor] | LearnedTermination

logger = logging.getLogger(__name__)


def hopper_fell(observation: Tensor) -> Tensor:
    height, angle = observation[..., 0], observation[..., 1]
    return (height <= 0.7) | (angle.abs() >= 0.2) | (observation[..., 1:].abs() >= 100).any(-1)


def walker_fell(observation: Tensor) -> Tensor:
    height, angle = observation[..., 0], observation[..., 1]
    return (height <= 0.8) | (height >= 2.0) | (angle.abs() >= 1)


def pen_dropped(observation: Tensor) -> Tensor:
    return observation[..., 26] < 0.075


def ant_arrived(maze: str, observation: Tensor) -> Tensor:
    """Return whether the ant is near the mean goal, since each episode's true goal is hidden."""
    x, y = (observation[..., axis] - goal - 0.75 for axis, goal in enumerate(MAZES[maze].goal))
    return torch.hypot(x, y) < 0.25


RULES: dict[str, Rule] = {
    "hopper": hopper_fell,
    "walker2d": walker_fell,
    "neorl_hopper": lambda observation: hopper_fell(observation[..., 1:]),
    "neorl_walker2d": lambda observation: walker_fell(observation[..., 1:]),
    "pen": pen_dropped,
    **{f"antmaze_{maze}": partial(ant_arrived, maze) for maze in MAZES},
    "never": lambda observation: torch.zeros_like(observation[..., 0], dtype=torch.bool),
}
RULE_OF_SIMULATOR = {
    "offbeat/Hopper-v2": "hopper",
    "offbeat/Walker2d-v2": "walker2d",
    "offbeat/NeoRLHopper-v3": "neorl_hopper",
    "offbeat/NeoRLWalker2d-v3": "neorl_walker2d",
    "offbeat/Pen-v1": "pen",
    **{f"offbeat/AntMaze{maze.title()}-v2": f"antmaze_{maze}" for maze in MAZES},
}


def termination_rule(name: str) -> Rule | None:
    """Return a built-in rule by its name or its task's name, or None if the task has none.

    Example:
        >>> termination_rule("hopper-medium-v2")(torch.zeros(11))
        tensor(True)
    """
    return RULES.get(
        name if name in RULES else RULE_OF_SIMULATOR.get(find_task(name).simulator, "")
    )


def apply_rule(rule: Rule, steps: TensorDictBase) -> Tensor:
    """Return the termination flags [..., 1] of steps that hold (s, a, s′), according to `rule`."""
    next_observation = steps["next", "observation"]
    rows = next_observation.reshape(-1, next_observation.shape[-1])
    flags = torch.as_tensor(rule(steps if isinstance(rule, LearnedTermination) else rows.clone()))
    if flags.numel() != len(rows) or flags.is_floating_point():
        raise SettingError(
            f"A termination rule must give one flag for each row of observations. For "
            f"{tuple(rows.shape)}, this one gave {flags.dtype} of shape {tuple(flags.shape)}."
        )
    return flags.to(rows.device, torch.bool).reshape(*next_observation.shape[:-1], 1)


def rule_for_device(rule: Rule, observations: Tensor) -> Rule:
    """Return `rule` in a form that works on the device of `observations` [B, S].

    The rule is tried on them. If it fails on a GPU, as one that uses NumPy or a CPU tensor does, it
    is wrapped to receive a copy in main memory.
    """
    if isinstance(rule, nn.Module):
        rule.to(observations.device)
    if devices.on_host(observations) or isinstance(rule, LearnedTermination):
        return rule
    try:
        rule(observations.clone())
    except Exception as error:  # the user's code may raise anything
        logger.warning(
            "The termination rule runs on the CPU, which is slower. On the GPU: %s", error
        )
        return partial(_call_on_host, rule.cpu() if isinstance(rule, nn.Module) else rule)
    return rule


def _call_on_host(rule: Rule, observations: Tensor) -> Tensor:
    # Raise before CUDA does, so that the graph capture ends cleanly.
    if observations.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("the termination rule runs on the CPU")
    return rule(observations.cpu())


def require_rule(rule: Rule | None, transitions: TensorDictBase) -> None:
    """Raise `SettingError` if the data has terminal rows but there is no rule."""
    if rule is None and (count := int(transitions["next", "terminated"].sum())):
        raise SettingError(
            f"The data has {count:,} terminal rows, so imagined episodes need a termination rule. "
            "Set rollouts.termination to learned, to your own FILE.py:FUNCTION, or to one of "
            f"{', '.join(RULES)}. In Python, give ImaginedEnv(terminates=...)."
        )


@dataclass(frozen=True)
class Agreement:
    """A comparison of a rule with the logged flags. The tensors hold indices of transitions.

    Example:
        >>> from offbeat.components import load_dataset, record
        >>> logged = load_dataset(record("hopper-random-v2", steps=300))[:]
        >>> len(Agreement.measure(termination_rule("hopper"), logged).missed)
        0
    """

    terminal: int
    missed: Tensor  # terminal rows on which the rule does not fire
    spurious: Tensor  # other rows on which it does
    unchecked: int  # terminal rows with no next observation to check

    @classmethod
    def measure(cls, rule: Rule, transitions: TensorDictBase) -> Self:
        blocks = transitions.split(BLOCK_ROWS)
        fires = torch.cat([apply_rule(rule, block) for block in blocks])[:, 0]
        flags = transitions["next", "terminated"][:, 0]
        unknown = ~transitions.get(("next", "observed"), flags[:, None])[:, 0] & flags
        next_observation = transitions["next", "observation"][unknown]
        unchanged = transitions["observation"][unknown] == next_observation
        unknown[unknown.clone()] = unchanged.all(-1) & (not isinstance(rule, LearnedTermination))
        missed, spurious = flags & ~fires & ~unknown, fires & ~flags
        return cls(
            int(flags.sum()), missed.nonzero()[:, 0], spurious.nonzero()[:, 0], int(unknown.sum())
        )
