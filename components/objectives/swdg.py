"""SWDG's three losses. With a window over all critics this is EDAC, and with η = 0 SAC-N."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, TensorDictParams
from tensordict.nn import ProbabilisticTensorDictSequential
from torch import Tensor, nn
from torchrl.modules.distributions.utils import rsample_and_log_prob
from torchrl.objectives import LossModule
from torchrl.objectives.value import ValueEstimatorBase

from offbeat.components.errors import SettingError
from offbeat.components.modules.critics import WindowedEnsemble
from offbeat.components.objectives.cloning import unit_gradient
from offbeat.components.objectives.delayed_min import DelayedMinEstimator
from offbeat.components.objectives.diversity import diversity


class SWDGLoss(LossModule):
    """Soft actor-critic on the critics in a sliding window, with EDAC's diversity term.

    Each `loss_*` output reaches its own parameters only, so one backward pass of their sum
    serves all three. Stepping the window is the caller's job.

    For prioritised replay, it writes each row's largest squared TD error into the batch as
    `td_error`, and weighs the rows of each loss by `priority_weight` if the batch has that.

    Args:
        actor: any TorchRL probabilistic actor whose distribution has `rsample`.
        critics: the windowed critics. Their targets start as copies.
        estimator: gives the target; `DelayedMinEstimator(critics)` by default. One with no
            value network, such as `TD0Estimator(gamma=0.99, value_network=None)`, is handed the
            soft minimum over the window as `next_value`.
        eta: the weight η of the diversity term.
        alpha: the temperature α at the start.
        target_entropy: −dim A by default.
        cloning: k, above 1, keeps the actor among the logged actions (see `cloning.py`), and adds
            `loss_cloning`. The paper has no such term.
        anchor: such as `FadingAnchor`, makes `loss_anchor` of the actor's mean actions and the
            logged ones. Nor is this in the paper.

    Example:
        >>> from torchrl.objectives import SoftUpdate
        >>> from offbeat.components import FastReluEnsemble, SlidingWindow, TanhGaussianActor
        >>> critics = WindowedEnsemble(FastReluEnsemble(10, 11, 3), SlidingWindow(10, 6, 4))
        >>> loss = SWDGLoss(TanhGaussianActor(11, 3), critics, eta=1.0)
        >>> targets = SoftUpdate(loss, tau=0.005)
        >>> batch = TensorDict({
        ...     "observation": torch.randn(8, 11), "action": torch.rand(8, 3),
        ...     ("next", "observation"): torch.randn(8, 11), ("next", "reward"): torch.ones(8, 1),
        ...     ("next", "terminated"): torch.zeros(8, 1, dtype=torch.bool),
        ... }, batch_size=[8])
        >>> sorted(key for key in loss(batch).keys() if key.startswith("loss_"))
        ['loss_actor', 'loss_alpha', 'loss_qvalue']
    """

    @dataclass
    class _AcceptedKeys:
        """What `set_keys` may rename. The actor and the critics name their own inputs."""

        action: NestedKey = "action"
        reward: NestedKey = "reward"
        done: NestedKey = "done"
        terminated: NestedKey = "terminated"
        priority: NestedKey = "td_error"
        priority_weight: NestedKey = "priority_weight"

    default_keys = _AcceptedKeys
    out_keys = ("loss_qvalue", "loss_actor", "loss_alpha", "q", "diversity", "alpha", "entropy")

    actor_network: ProbabilisticTensorDictSequential
    actor_network_params: TensorDictParams
    target_actor_network_params: TensorDictParams
    qvalue_network: WindowedEnsemble
    qvalue_network_params: TensorDictParams
    target_qvalue_network_params: TensorDictParams

    def __init__(
        self,
        actor: ProbabilisticTensorDictSequential,
        critics: WindowedEnsemble,
        estimator: ValueEstimatorBase | None = None,
        *,
        eta: float = 1.0,
        alpha: float = 1.0,
        target_entropy: float | None = None,
        cloning: float | None = None,
        anchor: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(critics, WindowedEnsemble):
            raise SettingError("Pass the critics as WindowedEnsemble([critic, ...], window).")
        self.convert_to_functional(actor, "actor_network")
        self.convert_to_functional(critics, "qvalue_network", create_target_params=True)
        self.eta, self.target_entropy, self.cloning = eta, target_entropy, cloning
        self.anchor = anchor
        self.log_alpha = nn.Parameter(next(critics.parameters()).new_tensor(math.log(alpha)))
        self.make_value_estimator(estimator)

    def make_value_estimator(self, value_type: Any = None, **hyperparams: Any) -> "SWDGLoss":
        """Use the given estimator, or else a `DelayedMinEstimator` with these arguments."""
        if value_type is None:
            value_type = DelayedMinEstimator(self.qvalue_network, **hyperparams)
        super().make_value_estimator(value_type, **hyperparams)
        default = self.default_keys()
        renamed = {k: v for k, v in vars(self.tensor_keys).items() if v != getattr(default, k)}
        self._forward_value_estimator_keys(**renamed)
        return self

    def _forward_value_estimator_keys(self, **kwargs: NestedKey) -> None:
        renamed = kwargs.keys() - {"action", "priority", "priority_weight"}
        self.value_estimator.set_keys(**{key: getattr(self.tensor_keys, key) for key in renamed})

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        alpha = self.log_alpha.detach().exp()
        target = self._target(tensordict, alpha)
        loss_qvalue, value, spread = self._critic_terms(tensordict, target)

        # Eq. 5: the actor minimises α log π(ã|s) − min over j in W of Qⱼ(s, ã).
        acted, log_prob, policy = self._act(tensordict)
        action, extra = acted[self.qvalue_network.in_keys[1]], {}
        if self.cloning is not None:
            acted[self.qvalue_network.in_keys[1]] = unit_gradient(action)
            distance = (action - tensordict[self.tensor_keys.action]).norm(dim=-1)
            extra["loss_cloning"] = self.cloning * distance.mean()
        if self.anchor is not None:  # on the mean, or it would fight the entropy term over σ
            logged = tensordict[self.tensor_keys.action]
            extra["loss_anchor"] = self.anchor(policy.deterministic_sample, logged)
        loss_actor = self._mean(alpha * log_prob - self.qvalue_network.minimum(acted), tensordict)

        # The temperature minimises −log α · (log π(ã|s) + target entropy).
        entropy = -self._mean(log_prob.detach(), tensordict)
        wanted = -action.shape[-1] if self.target_entropy is None else self.target_entropy
        return TensorDict(
            loss_qvalue=loss_qvalue,
            loss_actor=loss_actor,
            loss_alpha=self.log_alpha * (entropy - wanted),
            q=value.detach().mean(),
            diversity=spread.detach(),
            alpha=alpha,
            entropy=entropy,
            **extra,
        )

    def _act(self, step: TensorDictBase) -> tuple[TensorDictBase, Tensor, Any]:
        """A copy of the step with an action drawn from π, its log-probability [..., 1], and π."""
        step = step.copy()
        policy = self.actor_network.get_dist(step)
        # log_prob(rsample()) would invert tanh, which goes wrong once it saturates.
        action, log_prob = rsample_and_log_prob(policy)
        if log_prob.ndim == action.ndim:  # one for each dimension, as from a plain Normal
            log_prob = log_prob.sum(-1)
        return step.set(self.qvalue_network.in_keys[1], action), log_prob[..., None], policy

    @torch.no_grad()
    def _target(self, batch: TensorDictBase, alpha: Tensor) -> Tensor:
        """Eq. 6, with a′ ~ π(s′)."""
        next_step, log_prob, _ = self._act(batch["next"])
        batch, bonus = batch.copy().set("next", next_step), -alpha * log_prob
        critics, targets = self.qvalue_network, self.target_qvalue_network_params
        estimator = self.value_estimator
        if estimator.value_network is None:
            with targets.to_module(critics, preserve_module_state=False):
                target = estimator.value_estimate(
                    batch, next_value=critics.minimum(next_step) + bonus
                )
        else:
            target = estimator.value_estimate(batch, target_params=targets, entropy_bonus=bonus)
        if target.shape != log_prob.shape:
            raise SettingError(
                f"The estimator must return targets of shape {list(log_prob.shape)}, "
                f"not {list(target.shape)}."
            )
        return target

    def _critic_terms(self, batch: TensorDictBase, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Algorithm 1, line 8: Σ over i in W of the batch mean of (Qᵢ − y)², plus η·D; Q; D."""
        critics = self.qvalue_network
        logged = batch.copy().set(critics.in_keys[1], batch[self.tensor_keys.action])
        if self.eta == 0:
            value, spread = critics(logged)[critics.out_keys[0]], target.new_zeros(())
        else:
            value, action_gradients = critics.with_action_gradient(logged)
            spread = diversity(action_gradients)
        errors = (value - target[..., None, :]).square()  # [..., m, 1]
        batch.set(self.tensor_keys.priority, errors.detach().amax((-2, -1)))
        return self._mean(errors.sum(-2), batch) + self.eta * spread, value, spread

    def _mean(self, rows: Tensor, batch: TensorDictBase) -> Tensor:
        """The mean over the batch, weighted by its priority weights as in TorchRL's losses."""
        if (weight := batch.get(self.tensor_keys.priority_weight, None)) is None:
            return rows.mean()
        return (rows * weight.reshape_as(rows)).mean() / weight.mean()
