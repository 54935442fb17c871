"""A task's simulator as a TorchRL environment."""

from typing import Any

import gymnasium
from torchrl.envs import Compose, DoubleToFloat, EnvBase, GymWrapper, TransformedEnv

from offbeat.components.envs.history import History
from offbeat.components.envs.spaces import make_simulator
from offbeat.components.envs.tasks import find_task


def make_env(name: str, **options: Any) -> EnvBase:
    """Make the float32 TorchRL environment of a dataset name or a Gymnasium id.

    `options` are passed to `gymnasium.make`.

    Example:
        >>> make_env("hopper-medium-v2").rollout(3)["next", "observation"].shape
        torch.Size([3, 11])
    """
    return as_torchrl(make_simulator(find_task(name), **options))


def as_torchrl(simulator: gymnasium.Env[Any, Any]) -> EnvBase:
    """Wrap a Gymnasium environment for TorchRL, with float32 outputs and `History`'s keys."""
    return TransformedEnv(GymWrapper(simulator), Compose(DoubleToFloat(), History()))
