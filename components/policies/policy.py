"""A trained policy as one module and one file."""

import copy
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from offbeat.components import devices
from offbeat.components.data.shapes import Shape
from offbeat.components.errors import DataError, NonFiniteError, SettingError
from offbeat.components.modules.actor import TanhGaussianActor
from offbeat.components.policies.any_actor import AnyActor, are_same_actions, evaluation_copy
from offbeat.components.policies.input_shapes import with_tuples
from offbeat.components.policies.observation_input import ObservationInput
from offbeat.components.policies.scalers import Scalers
from offbeat.components.policies.tracing import TracedNetwork
from offbeat.components.weights_file import write_weights

FORMAT_VERSION = 3
SHAPES = ("observation_shape", "action_shape")
LABELS = ("task", "trained_on", "observation_names", "action_names", *SHAPES, "divergence")
POLICY_FILE = "policy.safetensors"
PROBE_ROWS = 32
UNSTORABLE = (
    "This policy would act differently once saved and loaded. Do not change the layers of a "
    "RecurrentActor, or of an actor that is already in a Policy. An actor's deterministic action "
    "must not be random, or depend on its earlier calls."
)


def _is_finite(values: Tensor) -> bool:
    """Return whether all values are finite. Their sum is quicker to test, but may overflow."""
    return math.isfinite(values.sum().item()) or bool(values.isfinite().all())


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
        observation_shape: Shape | None = None,
        action_shape: tuple[int, ...] | None = None,
        deterministic: bool = True,
    ) -> None:
        super().__init__()
        self.scalers, self.deterministic = scalers, deterministic
        self.task, self.trained_on = task, trained_on
        self.observation_names, self.action_names = observation_names, action_names
        self.observation_shape: Shape | None = with_tuples(observation_shape)
        self.action_shape: tuple[int, ...] | None = with_tuples(action_shape)
        self.divergence: str | None = None  # what showed that its training had diverged

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy to a file, unless that file would load as one that acts otherwise."""
        stored = self.storable()
        write_weights(Path(path), stored, "policy", FORMAT_VERSION, stored._description())

    @torch.no_grad()
    def storable(self) -> "SavablePolicy":
        """Return the policy as it would load from a file, after checking that it acts the same."""
        with torch.random.fork_rng(devices=[]):
            stored = self._in_stored_form()
            description = json.loads(json.dumps(stored._description()))
            tensors = {name: tensor.cpu() for name, tensor in stored.state_dict().items()}
            try:
                with torch.device("meta"):
                    loaded = stored.restore(description, tensors)
            except (RuntimeError, LookupError) as error:
                raise SettingError(UNSTORABLE) from error
            original = evaluation_copy(self)
            original.deterministic = True
            actions = [policy._probe_actions() for policy in (original, loaded)]
        if not are_same_actions(*actions):
            raise SettingError(UNSTORABLE)
        return loaded

    @classmethod
    def restore(cls, description: dict[str, Any], tensors: dict[str, Tensor]) -> "SavablePolicy":
        """Return the policy that a file's description and tensors stand for."""
        limits = (tensors[f"scalers.action_{side}"].tolist() for side in ("low", "high"))
        scalers = Scalers(len(tensors["scalers.observation_mean"]), *limits)
        scalers.action_levels = tensors["scalers.action_levels"]  # of the stored shape
        policy = cls.blank(description, tensors, scalers)
        policy.load_state_dict(tensors, assign=True)
        for label in LABELS:
            value = with_tuples(description.get(label)) if label in SHAPES else description[label]
            setattr(policy, label, value)
        return policy

    def describe(self) -> dict[str, Any]:
        """Return the `kind` of network, and whatever else `blank` needs."""
        raise NotImplementedError

    @classmethod
    def blank(
        cls, description: dict[str, Any], tensors: dict[str, Tensor], scalers: Scalers
    ) -> "SavablePolicy":
        """Return a policy with the architecture of a stored one."""
        raise NotImplementedError

    def _description(self) -> dict[str, Any]:
        return self.describe() | {label: getattr(self, label) for label in LABELS}

    def _in_stored_form(self) -> "SavablePolicy":
        return self

    def _probe_observations(self) -> Tensor:
        """Return fixed observations in the user's units, both usual ones and far ones."""
        mean, scale = self.scalers.observation_mean.cpu(), self.scalers.observation_scale.cpu()
        noise = torch.randn(PROBE_ROWS, len(mean), generator=torch.Generator().manual_seed(0))
        return mean + scale * (noise * torch.logspace(-1, 1, PROBE_ROWS)[:, None]).to(mean)

    def _probe_actions(self) -> Tensor:
        """Return the actions for `_probe_observations`, in the network's units."""
        raise NotImplementedError

    def _input(self) -> ObservationInput:
        like = self.scalers.observation_mean
        return ObservationInput(like, self.observation_shape, self.observation_names)

    def _require_finite(self, name: str, values: Any) -> None:
        """Refuse an input with NaN or infinity, from which no action follows."""
        values = torch.as_tensor(values, dtype=self.scalers.observation_mean.dtype)
        if _is_finite(values):
            return
        place = (~values.isfinite()).nonzero()[0].tolist()
        if name == "observation" and (entry := self._input().name_at(place[-1])):
            name = f"observation '{entry}'"
        raise DataError(
            f"The policy's {name} is {values[tuple(place)].item()} at index {place}, where a "
            "finite number is needed. Mend the reading, or fall back on another controller."
        )

    def _step_observation(self, tensordict: TensorDictBase) -> Tensor:
        """Return a step's flat observation. Refuse a non-finite one, if looking costs no wait."""
        observation = self._input().from_step(tensordict)
        if devices.on_host(observation) and not torch.compiler.is_compiling():
            self._require_finite("observation", observation)
        return observation

    @staticmethod
    def _finite_action(action: Tensor) -> Tensor:
        if not _is_finite(action):
            raise NonFiniteError(
                "The policy's action is not finite: its weights have diverged, or the observation "
                "is so large that it overflows."
            )
        return action


class Policy(SavablePolicy):
    """Raw `observation` in, `action` in the user's units out. It shares the actor's weights.

    Args:
        actor: any TensorDict actor, or a plain module, from scaled observations to actions in
            [−1, 1]. The policy's file holds its operations, and loads without its code.
        task: the dataset name or Gymnasium id on which `offbeat evaluate` scores it.
        trained_on: a description of the data, which stays with the file.
        observation_names, action_names: the table's columns, in the order of the vectors.
        observation_shape, action_shape: one step's in the data, if that was not a vector. `act`
            takes observations in this shape, and always returns flat actions.
        deterministic: true, the default, gives the mean action whatever TorchRL's exploration type.

    Example:
        >>> from offbeat import make_env
        >>> policy = Policy(TanhGaussianActor(3, 1), Scalers(3, [-2.0], [2.0]))
        >>> make_env("Pendulum-v1").rollout(5, policy)["action"].shape
        torch.Size([5, 1])
    """

    def __init__(self, actor: nn.Module, scalers: Scalers, **options: Any) -> None:
        super().__init__(scalers, **options)
        self.network: Any = actor
        if isinstance(actor, TanhGaussianActor) and actor.is_unchanged():
            self.network = actor.network
        elif not isinstance(actor, TracedNetwork):
            self.network = AnyActor(actor)
        self.in_keys, self.out_keys = ["observation"], ["action"]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict.set("action", self.step(self._step_observation(tensordict)))

    def act(self, observation: Any) -> Tensor:
        """Return actions [..., A] for one observation or a batch.

        Observations are vectors [..., S], have `observation_shape`, or are named columns. Raises an
        `OffbeatError` on any other form, or if an observation or an action is not finite.
        """
        observation = self._input().flatten(observation)
        self._require_finite("observation", observation)
        return self._finite_action(self.step(observation))

    def step(self, observation: Tensor) -> Tensor:
        """Act on vectors [..., S] with no look at their values, as CUDA graphs and exports need."""
        scaled = self.scalers.observation(observation)
        action = self.network.act(scaled, self.deterministic)
        if action.shape[-1:] != self.scalers.action_low.shape:
            raise SettingError(
                f"The actor gives actions of shape {list(action.shape)}, and the data has "
                f"{len(self.scalers.action_low)} for each step."
            )
        return self.scalers.user_action(action)

    def describe(self) -> dict[str, Any]:
        if isinstance(self.network, TracedNetwork):
            return {"kind": "traced", "graphs": self.network.graphs}
        return {"kind": "tanh_gaussian"}

    @classmethod
    def blank(
        cls, description: dict[str, Any], tensors: dict[str, Tensor], scalers: Scalers
    ) -> "Policy":
        if description["kind"] == "traced":
            count = sum(name.startswith("network.") for name in tensors)
            weights = [tensors[f"network.tensor_{index}"] for index in range(count)]
            return Policy(TracedNetwork(description["graphs"], weights), scalers)
        depth = sum(name.startswith("network.layers.") for name in tensors) // 2
        hidden = [len(tensors[f"network.layers.{2 * layer}.bias"]) for layer in range(depth)]
        sizes = (len(scalers.observation_mean), len(scalers.action_low))
        return Policy(TanhGaussianActor(*sizes, hidden), scalers)

    def _in_stored_form(self) -> "Policy":
        if not isinstance(self.network, AnyActor):
            return self
        scalers = copy.deepcopy(self.scalers).cpu()
        traced = self.network.traced(scalers.observation(self._probe_observations()))
        stored = Policy(traced, scalers)
        for label in LABELS:
            setattr(stored, label, getattr(self, label))
        return stored

    def _probe_actions(self) -> Tensor:
        return self.scalers.action(self.step(self._probe_observations()))
