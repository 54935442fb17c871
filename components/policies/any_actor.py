"""Any actor as a policy's network, and its translation into a form that can be stored."""

import copy
from contextlib import suppress
from typing import TypeVar

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.envs import ExplorationType, set_exploration_type

from offbeat.components.errors import SettingError
from offbeat.components.policies.tracing import Recording, TracedNetwork

Module = TypeVar("Module", bound=nn.Module)


def are_same_actions(first: Tensor, second: Tensor) -> bool:
    """Return whether actions in [−1, 1] differ by no more than rounding."""
    return torch.allclose(first, second, rtol=1e-5, atol=1e-6, equal_nan=True)


def evaluation_copy(module: Module) -> Module:
    """Return a copy on the CPU in evaluation mode, even of a module that keeps an activation."""
    kept = [value for part in module.modules() for value in vars(part).values()]
    detached = {id(x): x.detach() for x in kept if isinstance(x, Tensor) and not x.is_leaf}
    return copy.deepcopy(module, detached).cpu().eval()


class AnyActor(nn.Module):
    """A TensorDict actor that writes `action`, or a plain module from observations to actions."""

    def __init__(self, actor: nn.Module) -> None:
        super().__init__()
        if isinstance(actor, TensorDictModuleBase) and (
            len(actor.in_keys) != 1 or "action" not in actor.out_keys
        ):
            raise SettingError(
                f"A policy's actor must read one key, the observation, and write 'action'. This "
                f"one reads {actor.in_keys} and writes {actor.out_keys}. For an actor with memory, "
                "use RecurrentActor."
            )
        self.actor, self.deterministic = actor, True
        self._recording: Recording | None = None

    def act(self, observation: Tensor, deterministic: bool) -> Tensor:
        self.deterministic = deterministic
        action = self(observation.reshape(-1, observation.shape[-1]))
        return action.reshape(*observation.shape[:-1], action.shape[-1])

    def forward(self, observations: Tensor) -> Tensor:
        if not isinstance(self.actor, TensorDictModuleBase):
            return self.actor(observations)
        mode = ExplorationType.DETERMINISTIC if self.deterministic else ExplorationType.RANDOM
        with set_exploration_type(mode):
            return self.actor(TensorDict({self.actor.in_keys[0]: observations}))["action"]

    def traced(self, observations: Tensor) -> TracedNetwork:
        """Return the actor as recorded operations, on the CPU and in evaluation mode.

        Recording takes a moment, so it is repeated only if the last one no longer gives the
        actor's actions for `observations`, as when a number in its code has changed.
        """
        frozen = evaluation_copy(self)
        if self._recording is not None:
            network = self._recording.network(frozen)
            if are_same_actions(network.act(observations, True), frozen.act(observations, True)):
                return network
        recording, frozen.deterministic = Recording(), True
        try:
            recording.add("mean", frozen, observations)
        except Exception as error:  # the actor is a user's code, and the tracer has many errors
            cause = str(error).strip().partition("\n")[0]
            raise SettingError(
                f"The actor cannot be stored as a policy ({type(error).__name__}: {cause}). It "
                "must compute with PyTorch's tensor operations alone, and must not branch on a "
                "tensor's value (use torch.where) or count rows with len(x) (use x.shape[0])."
            ) from error
        frozen.deterministic = False
        with suppress(Exception):  # the policy then has its deterministic action alone
            recording.add("sample", frozen, observations)
        self._recording = recording
        return recording.network(frozen)
