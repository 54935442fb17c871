"""The loss of the paper's bandit agent."""

import torch
from tensordict import TensorDict, TensorDictBase, TensorDictParams
from torch.nn.functional import huber_loss
from torchrl.objectives import LossModule

from offbeat.components.modules.recurrent import RecurrentQNetwork
from offbeat.components.objectives.tapes import masked_mean, swapping, target_successors


class RecurrentDQNLoss(LossModule):
    """Double DQN on tapes of one-hot actions.

    It is the Huber loss of Q(h, a) − (r + γ (1 − terminated) Q′(h′, argmax Q(h′, ·))).
    Past `huber_threshold` it fits a median, which undervalues an action that rarely pays much.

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
        value = (network.values(features) * tape["action"]).sum(-1)
        with torch.no_grad():
            best = network.act(network.encoder.successors(tape, features), deterministic=True)
            weights = self.target_value_network_params
            successors = target_successors(network.encoder, weights, tape)
            with swapping(network.head, weights):
                following = (network.values(successors) * best).sum(-1)
            goes_on = 1 - tape["next", "terminated"][:, 0].to(value.dtype)
            target = tape["next", "reward"][:, 0] + self.gamma * goes_on * following
        valid = tape["valid"][:, 0].to(value.dtype)
        errors = huber_loss(value, target, reduction="none", delta=self.huber_threshold)
        return TensorDict(
            loss_qvalue=masked_mean(errors, valid), q=masked_mean(value.detach(), valid)
        )
