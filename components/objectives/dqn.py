"""The loss of the bandit agent in NEUBAY (Ni et al., arXiv 2512.04341)."""

import torch
from tensordict import TensorDict, TensorDictBase, TensorDictParams
from torch.nn.functional import huber_loss
from torchrl.objectives import LossModule

from offbeat.components.modules.recurrent import RecurrentQNetwork
from offbeat.components.objectives.tapes import masked_mean, target_successors, use_head_params


class RecurrentDQNLoss(LossModule):
    """The double DQN loss, on tapes of one-hot actions.

    It is the Huber loss of Q(h, a) − (r + γ (1 − terminated) Q′(h′, argmax Q(h′, ·))), where h is
    the history and Q′ the target network. Beyond `huber_threshold` it fits a median, which
    undervalues an action whose large rewards are rare.

    Example:
        >>> from torchrl.objectives import SoftUpdate
        >>> from offbeat.components import HistoryEncoder, LSTMMemory
        >>> loss = RecurrentDQNLoss(RecurrentQNetwork(HistoryEncoder(1, 2, LSTMMemory(32))))
        >>> targets = SoftUpdate(loss, tau=0.005)
    """

    out_keys = ("loss_qvalue", "q")

    value_network: RecurrentQNetwork
    value_network_params: TensorDictParams
    target_value_network_params: TensorDictParams

    def __init__(
        self, network: RecurrentQNetwork, gamma: float = 0.99, huber_threshold: float = 1.0
    ) -> None:
        super().__init__()
        self.convert_to_functional(network, "value_network", create_target_params=True)
        self.gamma, self.huber_threshold = gamma, huber_threshold

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        tape, network = tensordict, self.value_network
        features = network.encoder(tape)
        q = (network.values(features) * tape["action"]).sum(-1)
        with torch.no_grad():
            next_action = network.act(
                network.encoder.successors(tape, features), deterministic=True
            )
            target_params = self.target_value_network_params
            next_features = target_successors(network.encoder, target_params, tape)
            with use_head_params(network.head, target_params):
                next_q = (network.values(next_features) * next_action).sum(-1)
            not_terminated = 1 - tape["next", "terminated"][:, 0].to(q.dtype)
            target = tape["next", "reward"][:, 0] + self.gamma * not_terminated * next_q
        valid = tape["valid"][:, 0].to(q.dtype)
        errors = huber_loss(q, target, reduction="none", delta=self.huber_threshold)
        return TensorDict(loss_qvalue=masked_mean(errors, valid), q=masked_mean(q.detach(), valid))
