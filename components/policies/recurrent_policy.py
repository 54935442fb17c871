"""A policy with memory, acting one step at a time."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from offbeat.components.errors import DataError
from offbeat.components.modules.encoder import HistoryEncoder
from offbeat.components.modules.recurrent import RecurrentActor, RecurrentQNetwork
from offbeat.components.policies.policy import SavablePolicy
from offbeat.components.policies.scalers import Scalers

NETWORKS = {"recurrent_actor": RecurrentActor, "recurrent_q": RecurrentQNetwork}
STATE_KEY = "memory"


class RecurrentPolicy(SavablePolicy):
    """`Policy` for a network with memory. It shares the network's weights.

    It reads `observation`, `previous_action`, `previous_reward` and `is_init`, which `make_env`
    supplies. It keeps its state at `memory`, which TorchRL carries from step to step.

    Example:
        >>> from offbeat import make_env
        >>> from offbeat.components import LSTMMemory
        >>> actor = RecurrentActor(HistoryEncoder(3, 1, LSTMMemory(32)))
        >>> policy = RecurrentPolicy(actor, Scalers(3, [-2.0], [2.0]))
        >>> make_env("Pendulum-v1").rollout(5, policy)["action"].shape
        torch.Size([5, 1])
        >>> action, state = policy.act([1.0, 0.0, 0.0])  # an episode's first step
        >>> action, state = policy.act([1.0, 0.1, 0.5], state, action, previous_reward=-0.1)
    """

    def __init__(
        self, network: RecurrentActor | RecurrentQNetwork, scalers: Scalers, **options: Any
    ) -> None:
        super().__init__(scalers, **options)
        self.network = network
        self.in_keys, self.out_keys = network.encoder.tape_keys, ["action"]
        if network.encoder.memory is not None:
            self.out_keys = ["action", STATE_KEY]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation = self._step_observation(tensordict)
        if STATE_KEY not in self.out_keys:
            action, _ = self.step(observation, 0.0, 0.0, 0.0, is_init=True)
            return tensordict.set("action", action)
        present = {"observation", *tensordict.keys()}
        missing = [key for key in self.in_keys if key not in present]
        if not missing and STATE_KEY not in present:
            missing = [] if tensordict["is_init"].all() else [STATE_KEY]
        if missing:
            raise KeyError(
                f"A recurrent policy needs {', '.join(missing)}. Use make_env, or append "
                "History() to your environment, and pass the policy's outputs on to the next step."
            )
        action, state = self.step(
            observation,
            tensordict.get(STATE_KEY, 0.0),
            tensordict.get("previous_action", None),
            tensordict.get("previous_reward", None),
            tensordict["is_init"],
        )
        return tensordict.set("action", action).set(STATE_KEY, state)

    def act(
        self,
        observation: Any,
        state: Any = None,
        previous_action: Any = None,
        previous_reward: Any = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the action [..., A] and the next state. At an episode's start, give no state.

        Give the observation as to `Policy.act`, and the previous action flat or in `action_shape`.
        Raises an `OffbeatError` if an input that the policy reads, or its action, is not finite.
        """
        observation, is_init = self._input().flatten(observation), state is None
        self._require_finite("observation", observation)
        history = {"previous_action": previous_action, "previous_reward": previous_reward}
        if is_init:
            if previous_action is not None or previous_reward is not None:
                raise DataError("After an episode's first step, give the state that act returned.")
            state = previous_action = previous_reward = 0.0
        else:
            self._require_finite("state", state)
            for key in (key for key in history if key in self.in_keys):
                if history[key] is None:
                    raise DataError(f"After an episode's first step, the policy needs {key}.")
                self._require_finite(key, history[key])
        action, state = self.step(observation, state, previous_action, previous_reward, is_init)
        return self._finite_action(action), state

    def step(
        self,
        observation: Tensor,
        state: Any,
        previous_action: Any,
        previous_reward: Any,
        is_init: Any,
    ) -> tuple[Tensor, Tensor]:
        """Act on vectors [..., S], checking no value. Rows with `is_init` ignore their history."""
        encoder, observation = self.network.encoder, self.scalers.observation(observation)
        batch_shape = observation.shape[:-1]
        rows = observation.reshape(-1, observation.shape[-1])
        if isinstance(is_init, bool):  # made on the device, as a CUDA graph takes no host value
            is_init = rows.new_full((1,), is_init, dtype=torch.bool)
        is_init = is_init.to(rows.device).reshape(-1, 1)

        def as_rows(value: Any, size: int) -> Tensor:
            value = rows.new_full((), value) if isinstance(value, float) else value
            value = torch.as_tensor(value, dtype=rows.dtype, device=rows.device)
            shape = (rows.shape[0], size)  # len() would fix an exported program's batch size
            return value.reshape(shape) if value.ndim else value.expand(shape)

        history = []
        if "previous_action" in encoder.input_keys:
            history.append(self.scalers.action(as_rows(previous_action, encoder.action_size)))
        if "previous_reward" in encoder.input_keys:
            history.append(self.scalers.reward(as_rows(previous_reward, 1)))
        history.append(as_rows(state, encoder.state_size))
        *inputs, state = (torch.where(is_init, 0, value) for value in history)
        features, state = encoder.step([rows, *inputs], state)
        action = self.scalers.user_action(self.network.act(features, self.deterministic))
        return action.view(*batch_shape, -1), state.reshape(*batch_shape, encoder.state_size)

    def describe(self) -> dict[str, Any]:
        (kind,) = (name for name, cls in NETWORKS.items() if isinstance(self.network, cls))
        encoder = self.network.encoder.describe()
        return {"kind": kind, "encoder": encoder, "hidden": self.network.hidden}

    @classmethod
    def blank(
        cls, description: dict[str, Any], tensors: dict[str, Tensor], scalers: Scalers
    ) -> "RecurrentPolicy":
        encoder = HistoryEncoder.from_description(description["encoder"])
        return RecurrentPolicy(
            NETWORKS[description["kind"]](encoder, description["hidden"]), scalers
        )

    def _probe_actions(self) -> Tensor:
        observations = self._probe_observations()
        first, state = self.step(observations, 0.0, 0.0, 0.0, is_init=True)
        second, _ = self.step(observations.flip(0), state, first, 1.0, is_init=False)
        return self.scalers.action(torch.cat([first, second]))
