"""SWDG's TD target: the minimum over a delayed set of critics.

See Algorithm 1, line 5, and Eq. 6 of "Sliding Window-Based Q-Ensemble for Offline Reinforcement
Learning" (anonymous, under review). The paper calls this target set U.
"""

from contextlib import nullcontext
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.objectives.value import ValueEstimatorBase

from offbeat.components.errors import SettingError
from offbeat.components.modules.critics import WindowedEnsemble

TARGET_SETS = {"entering": "entering", "previous": "previous", "window": "active"}


class DelayedMinEstimator(ValueEstimatorBase):
    """The TD target y = r + γ (1 − terminated) (minⱼ Q′ⱼ(s′, a′) + entropy bonus).

    j ranges over the target set. The caller chooses a′ and puts it at `("next", "action")`, so any
    actor fits. If the batch has `steps_to_next_obs`, as from `multi_step`, γ is raised to that
    power.

    Args:
        critics: the critics, whose weights `target_params` replaces during the call.
        gamma: the discount.
        target: the target set is the window before this one (`"previous"`, as in Algorithm 1), the
            critics that have just entered the window (`"entering"`, Eq. 6), or this window
            (`"window"`).

    Example:
        >>> from tensordict import TensorDict
        >>> from offbeat.components import FastReluEnsemble, SlidingWindow, WindowedEnsemble
        >>> critics = WindowedEnsemble(FastReluEnsemble(10, 11, 3), SlidingWindow(10, 6, 4))
        >>> last_step = TensorDict(
        ...     observation=torch.zeros(1, 11), action=torch.zeros(1, 3),
        ...     reward=torch.tensor([[2.0]]), terminated=torch.tensor([[True]]),
        ... )
        >>> DelayedMinEstimator(critics).value_estimate(TensorDict(next=last_step))
        tensor([[2.]])
    """

    def __init__(
        self, critics: WindowedEnsemble, gamma: float = 0.99, target: str = "previous"
    ) -> None:
        if target not in TARGET_SETS:
            raise SettingError(f"target must be one of {', '.join(TARGET_SETS)}, not {target!r}.")
        super().__init__(value_network=critics)
        self.gamma, self.target = gamma, target
        self.set_keys(value=critics.out_keys[0])

    @property
    def members(self) -> Tensor:
        """The indices of the critics in the target set."""
        members: Tensor = getattr(self.value_network.window, TARGET_SETS[self.target])
        return members

    def next_value(self, next_step: TensorDictBase) -> Tensor:
        """Return minⱼ Qⱼ(s′, a′) [..., 1] over the target set. Override this for another rule."""
        min_q: Tensor = self.value_network.minimum(next_step, self.members)
        return min_q

    @torch.no_grad()
    def value_estimate(
        self,
        tensordict: TensorDictBase,
        target_params: TensorDictBase | None = None,
        next_value: Tensor | None = None,
        entropy_bonus: Tensor | float = 0.0,
        **kwargs: Any,
    ) -> Tensor:
        """Return y [..., 1]. For a soft target, `entropy_bonus` [..., 1] is −α log π(a′|s′)."""
        next_step, keys = tensordict["next"], self.tensor_keys
        if next_value is None:
            with self._with_params(target_params):
                next_value = self.next_value(next_step)
        reward: Tensor = next_step[keys.reward].reshape_as(next_value)
        terminated = next_step[keys.terminated].reshape_as(next_value).bool()
        steps = tensordict.get(keys.steps_to_next_obs, None)
        discount = self.gamma if steps is None else self.gamma ** steps.reshape_as(next_value)
        return reward + discount * torch.where(terminated, 0, next_value + entropy_bonus)

    def forward(
        self,
        tensordict: TensorDictBase,
        *,
        params: TensorDictBase | None = None,
        target_params: TensorDictBase | None = None,
    ) -> TensorDictBase:
        """Write y as `value_target`, and y − Qᵢ(s, a) over the window as `advantage`."""
        target = self.value_estimate(tensordict, params if target_params is None else target_params)
        with self._with_params(params), torch.no_grad():
            value = self.value_network(tensordict.copy())[self.tensor_keys.value]
        tensordict.set(self.tensor_keys.value_target, target)
        return tensordict.set(self.tensor_keys.advantage, target[..., None, :] - value)

    def _with_params(self, params: TensorDictBase | None) -> Any:
        if params is None:
            return nullcontext()
        return params.to_module(self.value_network, preserve_module_state=False)
