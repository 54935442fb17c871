"""A trained policy as one module and one file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from offbeat.components import devices
from offbeat.components.errors import DataError, NonFiniteError
from offbeat.components.modules.actor import GaussianNetwork, TanhGaussianActor
from offbeat.components.policies.scalers import Scalers
from offbeat.components.weights_file import write_weights

FORMAT_VERSION = 3
LABELS = ("task", "trained_on", "observation_names", "action_names", "divergence")
POLICY_FILE = "policy.safetensors"


class SavablePolicy(TensorDictModuleBase):
    """What every policy has: its units, its origin and a file. `Policy` explains the arguments."""

    def __init__(
        self,
        scalers: Scalers,
        *,
        task: str | None = None,
        trained_on: str | None = None,
        observation_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        deterministic: bool = True,
    ) -> None:
        super().__init__()
        self.scalers, self.deterministic = scalers, deterministic
        self.task, self.trained_on = task, trained_on
        self.observation_names, self.action_names = observation_names, action_names
        self.divergence: str | None = None  # what showed that its training had diverged

    def save(self, path: str | os.PathLike[str]) -> None:
        description = self.describe() | {label: getattr(self, label) for label in LABELS}
        write_weights(Path(path), self, "policy", FORMAT_VERSION, description)

    def describe(self) -> dict[str, Any]:
        """The `kind`, and whatever else `blank` needs."""
        raise NotImplementedError

    @classmethod
    def blank(
        cls, description: dict[str, Any], tensors: dict[str, Tensor], scalers: Scalers
    ) -> Self:
        """A policy with the architecture of a stored one."""
        raise NotImplementedError

    def _observation(self, raw: Any) -> Tensor:
        """Return a tensor, an array or named columns as a tensor, still in the user's units."""
        like = self.scalers.observation_mean
        if self.observation_names and hasattr(raw, "keys"):
            if missing := [name for name in self.observation_names if name not in raw]:
                raise DataError(f"The policy needs the column '{missing[0]}'.")
            raw = np.stack([raw[name] for name in self.observation_names], -1, dtype=float)
        observation = torch.as_tensor(raw, dtype=like.dtype, device=like.device)
        if observation.shape[-1:] != like.shape:
            raise DataError(
                f"The policy takes observations of shape (..., {len(like)}), "
                f"not {tuple(observation.shape)}."
            )
        return observation

    def _require_finite(self, name: str, values: Any) -> None:
        """Refuse an input with NaN or infinity, from which no action follows."""
        values = torch.as_tensor(values, dtype=self.scalers.observation_mean.dtype)
        if values.isfinite().all():
            return
        place = (~values.isfinite()).nonzero()[0].tolist()
        if name == "observation" and self.observation_names:
            name = f"observation '{self.observation_names[place[-1]]}'"
        raise DataError(
            f"The policy's {name} is {values[tuple(place)].item()} at index {place}, where a "
            "finite number is needed. Mend the reading, or fall back on another controller."
        )

    def _check_step(self, tensordict: TensorDictBase) -> None:
        """Refuse a simulator's non-finite observation, where looking at it costs no wait."""
        if devices.on_host(tensordict["observation"]) and not torch.compiler.is_compiling():
            self._require_finite("observation", tensordict["observation"])

    @staticmethod
    def _finite_action(action: Tensor) -> Tensor:
        if not action.isfinite().all():
            raise NonFiniteError(
                "The policy's action is not finite: its weights have diverged, or the observation "
                "is so large that it overflows."
            )
        return action


class Policy(SavablePolicy):
    """Raw `observation` in, `action` in the user's units out. It shares the actor's weights.

    Args:
        task: the dataset name or Gymnasium id on which `offbeat evaluate` scores it.
        trained_on: a description of the data, which stays with the file.
        observation_names, action_names: the table's columns, in the order of the vectors.
        deterministic: true, the default, gives the mean action whatever TorchRL's exploration type.

    Example:
        >>> from offbeat import make_env
        >>> policy = Policy(TanhGaussianActor(3, 1), Scalers(3, [-2.0], [2.0]))
        >>> make_env("Pendulum-v1").rollout(5, policy)["action"].shape
        torch.Size([5, 1])
    """

    def __init__(self, actor: TanhGaussianActor, scalers: Scalers, **options: Any) -> None:
        super().__init__(scalers, **options)
        self.network: GaussianNetwork = actor.network
        self.in_keys, self.out_keys = ["observation"], ["action"]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        self._check_step(tensordict)
        return tensordict.set("action", self.step(tensordict["observation"]))

    def act(self, observation: Any) -> Tensor:
        """Return actions [..., A] for observations [..., S]: a tensor, an array or named columns.

        Raises an `OffbeatError` if an observation or an action is not finite.
        """
        observation = self._observation(observation)
        self._require_finite("observation", observation)
        return self._finite_action(self.step(observation))

    def step(self, observation: Any) -> Tensor:
        """`act` with no look at the values, as a CUDA graph or an export needs."""
        mean, std = self.network(self.scalers.observation(self._observation(observation)))
        unsquashed = mean if self.deterministic else mean + std * torch.randn_like(std)
        return self.scalers.user_action(unsquashed.tanh())

    def describe(self) -> dict[str, Any]:
        return {"kind": "tanh_gaussian"}

    @classmethod
    def blank(
        cls, description: dict[str, Any], tensors: dict[str, Tensor], scalers: Scalers
    ) -> Self:
        depth = sum(name.startswith("network.layers.") for name in tensors) // 2
        hidden = [len(tensors[f"network.layers.{2 * layer}.bias"]) for layer in range(depth)]
        sizes = (len(scalers.observation_mean), len(scalers.action_low))
        return cls(TanhGaussianActor(*sizes, hidden), scalers)
