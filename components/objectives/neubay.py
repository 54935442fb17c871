"""The losses of NEUBAY (Ni et al., arXiv 2512.04341).

They are those of a recurrent soft actor-critic, on tapes of real and imagined steps. In the
equations, h is the history, Q′ the target critic, and ã an action sampled from the actor.
"""

import math
from dataclasses import dataclass

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, TensorDictParams
from torch import Tensor, nn
from torch.nn.functional import huber_loss
from torchrl.objectives import LossModule

from offbeat.components.errors import SettingError
from offbeat.components.modules.recurrent import RecurrentActor, RecurrentCritic
from offbeat.components.objectives.tapes import masked_mean, target_successors, use_head_params

POLICY, NEXT_POLICY = "actor_head", "next_actor_head"  # the keys that `with_policy` adds


class NEUBAYLoss(LossModule):
    """NEUBAY's critic, actor and temperature losses.

    Each is w × its mean over real steps + (1 − w) × its mean over imagined ones. The paper first
    updates the critic and its target with `qvalue_loss`, and then the actor and the temperature
    with `actor_loss`. A plain call returns all three losses at the same parameters. Batches come
    from a `TapeBuffer`, and are not modified.

    Args:
        real_weight: w, the weight of the real steps.
        sampled_heads: the target takes its minimum over this many heads, drawn at each update.
        alpha: the initial temperature α.
        target_entropy: minus the action size by default.

    Example:
        >>> from torchrl.objectives import SoftUpdate
        >>> from offbeat import components as parts
        >>> encoders = [parts.HistoryEncoder(3, 1, parts.LSTMMemory(32)) for _ in range(2)]
        >>> loss = NEUBAYLoss(RecurrentActor(encoders[0]), RecurrentCritic(encoders[1]))
        >>> targets = SoftUpdate(loss, tau=0.005)
        >>> buffer = parts.TapeBuffer(1000, observation_size=3, action_size=1, batch_size=64)
        >>> _ = buffer.extend(parts.load_dataset(parts.record("Pendulum-v1", steps=400))[:])
        >>> sorted(key for key in loss(buffer.sample()).keys() if key.startswith("loss_"))
        ['loss_actor', 'loss_alpha', 'loss_qvalue']
    """

    @dataclass
    class _AcceptedKeys:
        """The keys that `set_keys` may rename. The encoders name their own inputs."""

        action: NestedKey = "action"
        reward: NestedKey = "reward"
        terminated: NestedKey = "terminated"
        real: NestedKey = "real"
        valid: NestedKey = "valid"

    default_keys = _AcceptedKeys
    out_keys = (
        "loss_qvalue",
        "q_real",
        "q_imagined",
        "loss_actor",
        "loss_alpha",
        "alpha",
        "entropy",
    )

    qvalue_network: RecurrentCritic
    qvalue_network_params: TensorDictParams
    target_qvalue_network_params: TensorDictParams

    def __init__(
        self,
        actor: RecurrentActor,
        critic: RecurrentCritic,
        *,
        real_weight: float = 0.5,
        gamma: float = 0.99,
        sampled_heads: int = 2,
        alpha: float = 0.2,
        target_entropy: float | None = None,
    ) -> None:
        super().__init__()
        if not 1 <= sampled_heads <= critic.count:
            raise SettingError(f"{sampled_heads} heads cannot be sampled from {critic.count}.")
        self.actor = actor
        self.convert_to_functional(critic, "qvalue_network", create_target_params=True)
        self.real_weight, self.gamma, self.sampled_heads = real_weight, gamma, sampled_heads
        self.target_entropy = (
            -actor.encoder.action_size if target_entropy is None else target_entropy
        )
        self.log_alpha = nn.Parameter(next(critic.parameters()).new_tensor(math.log(alpha)))

    def _forward_value_estimator_keys(self, **kwargs: NestedKey) -> None:
        pass

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        tape = self.with_policy(tensordict)
        return self.qvalue_loss(tape).update(self.actor_loss(tape))

    def with_policy(self, tape: TensorDictBase) -> TensorDictBase:
        """Return a copy of the tape with the actor's outputs at each row and at the next step.

        The critic's update does not change the actor, so both losses can share one pass over the
        tape.
        """
        policy = self._policy(tape)
        if self.actor.encoder.memory is None:
            next_policy = self._next_policy(tape)
        else:
            next_policy = policy.detach().roll(-1, dims=0)
        return tape.copy().update({POLICY: policy, NEXT_POLICY: next_policy})

    def qvalue_loss(self, tape: TensorDictBase) -> TensorDictBase:
        """Return the Huber loss of Q(h, a) − y, averaged over the heads."""
        critic, target = self.qvalue_network, self._target(tape)
        values = critic.values(critic.encoder(tape), tape[self.tensor_keys.action])  # [heads, T]
        errors = huber_loss(values, target.expand_as(values), reduction="none").mean(0)
        real, imagined = self._masks(tape, values.dtype)
        return TensorDict(
            loss_qvalue=self._weighted_mean(errors, tape),
            q_real=masked_mean(values.detach().mean(0), real),
            q_imagined=masked_mean(values.detach().mean(0), imagined),
        )

    def actor_loss(self, tape: TensorDictBase) -> TensorDictBase:
        """Return the actor's and the temperature's losses.

        They are α log π(ã|h) − mean over heads of Q(h, ã), and α (entropy − target entropy).
        """
        critic = self.qvalue_network
        with torch.no_grad():
            features = critic.encoder(tape)
        action, log_prob = self.actor.draw(self._policy(tape))
        with use_head_params(critic.head, self.qvalue_network_params.detach()):
            value = critic.values(features, action).mean(0)
        alpha, entropy = self.log_alpha.exp(), -log_prob.detach()
        return TensorDict(
            loss_actor=self._weighted_mean(alpha.detach() * log_prob - value, tape),
            loss_alpha=alpha * self._weighted_mean(entropy - self.target_entropy, tape),
            alpha=alpha.detach(),
            entropy=masked_mean(entropy, torch.add(*self._masks(tape, entropy.dtype))),
        )

    @torch.no_grad()
    def _target(self, tape: TensorDictBase) -> Tensor:
        """Return y = r + γ (1 − terminated) (min of sampled Q′(h′, a′) − α log π(a′|h′))."""
        critic, keys = self.qvalue_network, self.tensor_keys
        next_action, log_prob = self.actor.draw(self._next_policy(tape))
        target_params = self.target_qvalue_network_params
        next_features = target_successors(critic.encoder, target_params, tape)
        heads = torch.rand(critic.count, device=next_action.device).topk(self.sampled_heads).indices
        with use_head_params(critic.head, target_params):
            min_q = critic.values(next_features, next_action, heads).amin(0)
        not_terminated = 1 - tape["next", keys.terminated][:, 0].to(min_q.dtype)
        soft_value = min_q - self.log_alpha.exp() * log_prob
        return tape["next", keys.reward][:, 0] + self.gamma * not_terminated * soft_value

    def _policy(self, tape: TensorDictBase) -> Tensor:
        cached = tape.get(POLICY, None)
        return self.actor.head(self.actor.encoder(tape)) if cached is None else cached

    @torch.no_grad()
    def _next_policy(self, tape: TensorDictBase) -> Tensor:
        cached = tape.get(NEXT_POLICY, None)
        return self.actor.head(self.actor.encoder.successors(tape)) if cached is None else cached

    def _masks(self, tape: TensorDictBase, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return masks [T] of the real and imagined steps. An episode's final row is in neither."""
        keys = self.tensor_keys
        valid, real = (tape[key][:, 0].to(dtype) for key in (keys.valid, keys.real))
        return valid * real, valid * (1 - real)

    def _weighted_mean(self, values: Tensor, tape: TensorDictBase) -> Tensor:
        real, imagined = (masked_mean(values, mask) for mask in self._masks(tape, values.dtype))
        return self.real_weight * real + (1 - self.real_weight) * imagined
