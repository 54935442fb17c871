"""The world ensemble's loss."""

import math

from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.objectives import LossModule

from offbeat.components.world.ensemble import WorldEnsemble


class WorldLoss(LossModule):
    """The Gaussian negative log-likelihood, averaged over members, rows and outputs.

    A batch of shape [B] is shared by all N members. One of shape [N, B] gives each different rows.

    Example:
        >>> from offbeat.components import load_dataset, record
        >>> transitions = load_dataset(record("Pendulum-v1", steps=100))[:]
        >>> WorldLoss(WorldEnsemble(5, 3, 1))(transitions)["loss_world"].shape
        torch.Size([])
    """

    out_keys = ("loss_world", "mse")

    def __init__(self, world: WorldEnsemble) -> None:
        super().__init__()
        self.world = world

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        errors = self.member_errors(tensordict)
        return TensorDict(loss_world=errors["nll"].mean(), mse=errors["mse"].detach().mean())

    def member_errors(self, transitions: TensorDictBase) -> dict[str, Tensor]:
        """Return each member's `nll` and `mse` [N], in standardised units."""
        mean, log_std = self.world.predict(transitions["observation"], transitions["action"])
        squared = (self.world.outcomes(transitions) - mean).square()
        nll = 0.5 * math.log(2 * math.pi) + log_std + 0.5 * squared * (-2 * log_std).exp()
        return {"nll": nll.mean((1, 2)), "mse": squared.mean((1, 2))}
