"""When an imagined episode has terminated, judged by its next observation."""

from collections.abc import Callable

from tensordict import TensorDictBase
from torch import Tensor

from offbeat.components.envs.tasks import find_task
from offbeat.components.errors import SettingError

Rule = Callable[[Tensor], Tensor]  # raw observations [..., S] to flags [...]


def hopper_fell(observation: Tensor) -> Tensor:
    height, angle = observation[..., 0], observation[..., 1]
    return (height <= 0.7) | (angle.abs() >= 0.2) | (observation[..., 1:].abs() >= 100).any(-1)


def walker_fell(observation: Tensor) -> Tensor:
    height, angle = observation[..., 0], observation[..., 1]
    return (height <= 0.8) | (height >= 2.0) | (angle.abs() >= 1)


RULES: dict[str, Rule] = {"offbeat/Hopper-v2": hopper_fell, "offbeat/Walker2d-v2": walker_fell}


def termination_rule(name: str) -> Rule | None:
    """The rule of Offbeat's Hopper or Walker2d, by a dataset name or an id; otherwise None.

    Example:
        >>> import torch
        >>> termination_rule("hopper-medium-v2")(torch.zeros(11))
        tensor(True)
    """
    return RULES.get(find_task(name).simulator)


def require_rule(rule: Rule | None, transitions: TensorDictBase) -> None:
    if rule is None and (count := int(transitions["next", "terminated"].sum())):
        raise SettingError(
            f"The data has {count} terminal rows, and there is no termination rule for imagined "
            "episodes of its task. Use SWDG, or give your own as ImaginedEnv(terminates=...)."
        )
