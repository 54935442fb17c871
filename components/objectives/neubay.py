"""NEUBAY's three losses: soft actor-critic with memory, on tapes of real and imagined steps."""

import math
from dataclasses import dataclass

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, TensorDictParams
from torch import Tensor, nn
from torch.nn.functional import huber_loss
from torchrl.objectives import LossModule

from offbeat.components.errors import SettingError
from offbeat.components.modules.recurrent import RecurrentActor, RecurrentCritic
from offbeat.components.objectives.tapes import masked_mean, swapping, target_successors

POLICY, NEXT_POLICY = "actor_head", "next_actor_head"  # the keys that `with_policy` adds


class NEUBAYLoss(LossModule):
    """Each loss is w × its mean over real steps + (1 − w) × its mean over imagined ones.

    The paper steps the critic and its target on `qvalue_loss`, and only then the actor and the
    temperature on `actor_loss`. A plain call gives all three losses at the same parameters.
    Batches come from a `TapeBuffer`, and are left as they were.

    Args:
        real_weight: w.
        sampled_heads: how many target heads, drawn at each update, the minimum is taken over.
        alpha: the temperature α at the start.
        target_entropy: −dim A by default.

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
        """What `set_keys` may rename. The encoders name their own inputs."""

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
        """A copy of the tape with π at each row and at its successor, for both losses.

        The actor stands still until its own loss, so it need read the tape only once.
        """
        now = self._policy(tape)
        if self.actor.encoder.memory is None:
            following = self._next_policy(tape)
        else:
            following = now.detach().roll(-1, dims=0)
        return tape.copy().update({POLICY: now, NEXT_POLICY: following})

    def qvalue_loss(self, tape: TensorDictBase) -> TensorDictBase:
        """The Huber loss of Q(h, a) − y, averaged over the heads."""
        critic, target = self.qvalue_network, self._target(tape)
        values = critic.values(critic.encoder(tape), tape[self.tensor_keys.action])  # [N, T]
        errors = huber_loss(values, target.expand_as(values), reduction="none").mean(0)
        real, imagined = self._masks(tape, values.dtype)
        return TensorDict(
            loss_qvalue=self._mean(errors, tape),
            q_real=masked_mean(values.detach().mean(0), real),
            q_imagined=masked_mean(values.detach().mean(0), imagined),
        )

    def actor_loss(self, tape: TensorDictBase) -> TensorDictBase:
        """The actor's α log π(ã|h) − mean over heads of Q(h, ã), and α (entropy − target)."""
        critic = self.qvalue_network
        with torch.no_grad():
            features = critic.encoder(tape)
        action, log_prob = self.actor.draw(self._policy(tape))
        with swapping(critic.head, self.qvalue_network_params.detach()):
            value = critic.values(features, action).mean(0)
        alpha, entropy = self.log_alpha.exp(), -log_prob.detach()
        return TensorDict(
            loss_actor=self._mean(alpha.detach() * log_prob - value, tape),
            loss_alpha=alpha * self._mean(entropy - self.target_entropy, tape),
            alpha=alpha.detach(),
            entropy=masked_mean(entropy, torch.add(*self._masks(tape, entropy.dtype))),
        )

    @torch.no_grad()
    def _target(self, tape: TensorDictBase) -> Tensor:
        """y = r + γ (1 − terminated) (min over sampled heads of Q′(h′, a′) − α log π(a′|h′))."""
        critic, keys = self.qvalue_network, self.tensor_keys
        action, log_prob = self.actor.draw(self._next_policy(tape))
        weights = self.target_qvalue_network_params
        features = target_successors(critic.encoder, weights, tape)
        heads = torch.rand(critic.count, device=action.device).topk(self.sampled_heads).indices
        with swapping(critic.head, weights):
            least = critic.values(features, action, heads).amin(0)
        goes_on = 1 - tape["next", keys.terminated][:, 0].to(least.dtype)
        soft_value = least - self.log_alpha.exp() * log_prob
        return tape["next", keys.reward][:, 0] + self.gamma * goes_on * soft_value

    def _policy(self, tape: TensorDictBase) -> Tensor:
        known = tape.get(POLICY, None)
        return self.actor.head(self.actor.encoder(tape)) if known is None else known

    @torch.no_grad()
    def _next_policy(self, tape: TensorDictBase) -> Tensor:
        known = tape.get(NEXT_POLICY, None)
        return self.actor.head(self.actor.encoder.successors(tape)) if known is None else known

    def _masks(self, tape: TensorDictBase, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The real and the imagined steps [T]. A row that only closes an episode is neither."""
        keys = self.tensor_keys
        valid, real = (tape[key][:, 0].to(dtype) for key in (keys.valid, keys.real))
        return valid * real, valid * (1 - real)

    def _mean(self, values: Tensor, tape: TensorDictBase) -> Tensor:
        real, imagined = (masked_mean(values, mask) for mask in self._masks(tape, values.dtype))
        return self.real_weight * real + (1 - self.real_weight) * imagined
