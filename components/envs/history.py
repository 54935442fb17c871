"""A transform that adds the inputs of a recurrent policy to a TorchRL environment."""

import torch
from tensordict import TensorDictBase
from torchrl.data import Composite, Unbounded
from torchrl.envs import InitTracker


class History(InitTracker):
    """Adds `is_init`, `previous_action` and `previous_reward`, the last two zero at a reset.

    `make_env` already applies it.

    Example:
        >>> from torchrl.envs import GymEnv
        >>> rollout = GymEnv("Pendulum-v1").append_transform(History()).rollout(3)
        >>> torch.equal(rollout["previous_action"][1:], rollout["action"][:-1])
        True
    """

    def transform_observation_spec(self, observation_spec: Composite) -> Composite:
        observation_spec = super().transform_observation_spec(observation_spec)
        for key, spec in self._specs().items():
            observation_spec[key] = Unbounded(spec.shape, device=spec.device, dtype=torch.float32)
        return observation_spec

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        zeros = {key: spec.zero().float() for key, spec in self._specs().items()}
        return super()._reset(tensordict, tensordict_reset).update(zeros)

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        next_tensordict["previous_action"] = (
            tensordict["action"].detach().to(torch.float32, copy=True)
        )
        next_tensordict["previous_reward"] = next_tensordict["reward"].to(torch.float32, copy=True)
        return super()._step(tensordict, next_tensordict)

    def _specs(self) -> dict[str, Unbounded]:
        return {
            "previous_action": self.parent.action_spec,
            "previous_reward": self.parent.reward_spec,
        }
