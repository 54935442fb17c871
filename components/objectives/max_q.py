"""The max-Q backup that EDAC uses on pen-cloned."""

from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import ProbabilisticTensorDictSequential
from torch import Tensor

from offbeat.components.modules.critics import WindowedEnsemble
from offbeat.components.objectives.delayed_min import DelayedMinEstimator


class MaxQEstimator(DelayedMinEstimator):
    """The TD target y = r + γ (1 − terminated) minⱼ maxₖ Qⱼ(s′, a′ₖ), with a′ₖ ~ π(s′).

    j ranges over the target set, and k over `samples` actions. As in EDAC's code, Q is the online
    critics, and there is no entropy bonus.

    Example:
        >>> from offbeat import components as parts
        >>> critics = WindowedEnsemble(parts.ReluEnsemble(10, 11, 3), parts.SlidingWindow(10, 6, 4))
        >>> actor = parts.TanhGaussianActor(11, 3)
        >>> loss = parts.SWDGLoss(actor, critics, MaxQEstimator(critics, actor, samples=10))
    """

    def __init__(
        self,
        critics: WindowedEnsemble,
        actor: ProbabilisticTensorDictSequential,
        samples: int = 10,
        gamma: float = 0.99,
        target: str = "previous",
    ) -> None:
        super().__init__(critics, gamma, target)
        self.samples = samples
        self._get_dist = actor.get_dist  # a method, so the actor is not a submodule

    def next_value(self, next_step: TensorDictBase) -> Tensor:
        critics = self.value_network
        observation_key, action_key = critics.in_keys
        # `sample` would check the scale on the host.
        actions = self._get_dist(next_step.copy()).rsample((self.samples,))
        observations = next_step[observation_key].expand(*actions.shape[:-1], -1)
        candidates = TensorDict({observation_key: observations, action_key: actions})
        # [samples, ..., target set, 1]
        values: Tensor = critics(candidates, self.members)[critics.out_keys[0]]
        return values.amax(0).amin(-2)

    @torch.no_grad()
    def value_estimate(self, tensordict: TensorDictBase, *args: Any, **kwargs: Any) -> Tensor:
        return super().value_estimate(tensordict)
