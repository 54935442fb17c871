"""When an imagined episode has terminated, judged by its next observation."""

from collections.abc import Callable

from torch import Tensor

from offbeat.components.envs.tasks import find_task

Rule = Callable[[Tensor], Tensor]  # raw observations [..., S] to flags [...]


def hopper_fell(observation: Tensor) -> Tensor:
    height, angle = observation[..., 0], observation[..., 1]
    return (height <= 0.7) | (angle.abs() >= 0.2) | (observation[..., 1:].abs() >= 100).any(-1)


def walker_fell(observation: Tensor) -> Tensor:
    height, angle = observation[..., 0], observation[..., 1]
    return (height <= 0.8) | (height >= 2.0) | (angle.abs() >= 1)


RULES: dict[str, Rule] = {"offbeat/Hopper-v2": hopper_fell, "offbeat/Walker2d-v2": walker_fell}


def termination_rule(name: str) -> Rule | None:
    """The rule of a dataset name or a Gymnasium id. HalfCheetah never terminates, and has none.

    Example:
        >>> import torch
        >>> termination_rule("hopper-medium-v2")(torch.zeros(11))
        tensor(True)
    """
    return RULES.get(find_task(name).simulator)
