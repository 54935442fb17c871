"""Loading a policy of any kind."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import nn

from offbeat.components.errors import DataError
from offbeat.components.modules.recurrent import RecurrentActor, RecurrentQNetwork
from offbeat.components.policies.policy import (
    FORMAT_VERSION,
    POLICY_FILE,
    Policy,
    SavablePolicy,
)
from offbeat.components.policies.recurrent_policy import NETWORKS, RecurrentPolicy
from offbeat.components.policies.scalers import Scalers
from offbeat.components.weights_file import read_weights

KINDS: dict[str, type[SavablePolicy]] = {
    "tanh_gaussian": Policy,
    "traced": Policy,
    **dict.fromkeys(NETWORKS, RecurrentPolicy),
}


def load_policy(
    path: str | os.PathLike[str],
    *,
    device: torch.device | str = "cpu",
    dtype: torch.dtype = torch.float32,
    deterministic: bool = True,
) -> Any:
    """Load the `Policy` or `RecurrentPolicy` in a file, or a run folder's last one.

    It needs no dataset and runs no stored code.

    Example:
        >>> policy = load_policy("runs/swdg/hopper_medium/seed0")  # doctest: +SKIP
        >>> make_env("hopper-medium-v2").rollout(1000, policy)  # doctest: +SKIP
    """
    path = Path(path).expanduser()
    file_path = path / POLICY_FILE if path.is_dir() else path
    if not file_path.is_file():
        raise DataError(
            f"There is no policy at {file_path}. Name a run's own folder, such as "
            "runs/swdg/quickstart/seed0, once it has made a checkpoint."
        )
    with read_weights(file_path, "policy", FORMAT_VERSION) as (description, tensors):
        _upgrade(description, tensors)
        policy = KINDS[description["kind"]].restore(description, tensors)
    policy.deterministic = deterministic
    return policy.to(device, dtype).requires_grad_(False).eval()


def make_policy(actor: nn.Module, scalers: Scalers, **options: Any) -> Policy | RecurrentPolicy:
    """Wrap an actor in the kind of policy that it needs, with or without memory."""
    if isinstance(actor, RecurrentActor | RecurrentQNetwork):
        return RecurrentPolicy(actor, scalers, **options)
    return Policy(actor, scalers, **options)


def _upgrade(description: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
    """Give a policy of an earlier format what it lacks, with values that change no action."""
    low = tensors["scalers.action_low"]
    if description["format"] < 2:
        description |= {"observation_names": None, "action_names": None}
        tensors["scalers.action_is_whole"] = torch.zeros_like(low, dtype=torch.bool)
        tensors["scalers.reward_mean"] = low.new_zeros(1)
        tensors["scalers.reward_scale"] = low.new_ones(1)
    if description["format"] < 3:
        description["divergence"] = None
        tensors["scalers.action_has_levels"] = torch.zeros_like(low, dtype=torch.bool)
        tensors["scalers.action_levels"] = low.new_zeros(len(low), 0)
