"""The tanh-Gaussian actor of SAC, initialised as in EDAC (An et al., 2021)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torchrl.modules import ProbabilisticActor, TanhNormal

from offbeat.components.modules.stacked_mlp import product

LOG_STD_RANGE = (-5.0, 2.0)


class GaussianNetwork(nn.Module):
    """A ReLU network from an observation to the mean and the scale of a Gaussian."""

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        hidden: Sequence[int],
        hidden_dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.hidden_dtype = hidden_dtype
        self.sizes = (observation_size, *hidden)
        self.action_size = action_size
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise(self.sizes):
            layer = nn.Linear(inputs, outputs)
            nn.init.constant_(layer.bias, 0.1)
            self.layers.extend([layer, nn.ReLU()])
        self.head = nn.Linear(self.sizes[-1], 2 * action_size)
        for parameter in self.head.parameters():
            nn.init.uniform_(parameter, -1e-3, 1e-3)

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        features = observation
        for depth, layer in enumerate(self.layers):
            if depth and self.hidden_dtype and type(layer) is nn.Linear:
                features = product(features, layer.weight.T, self.hidden_dtype) + layer.bias
            else:
                features = layer(features)
        mean, log_std = self.head(features).chunk(2, dim=-1)
        return mean, _scale(log_std)

    def act(self, observation: Tensor, deterministic: bool) -> Tensor:
        """Return the mean action if `deterministic`, and otherwise a sample, in [−1, 1].

        Acting keeps the weights' precision, whatever `hidden_dtype` is.
        """
        mean, log_std = self.head(self.layers(observation)).chunk(2, dim=-1)
        return (mean if deterministic else mean + _scale(log_std) * torch.randn_like(mean)).tanh()


def _scale(log_std: Tensor) -> Tensor:
    return log_std.clamp(*LOG_STD_RANGE).exp()


class TanhGaussianActor(ProbabilisticActor):
    """SAC's actor, a = tanh(μ(s) + σ(s)·ε) in [−1, 1]. `Policy` maps it to the user's units.

    It samples under TorchRL's random exploration type, and otherwise gives tanh(μ(s)).
    `hidden_dtype` lowers the precision of the products between hidden layers, but not a policy's.

    Example:
        >>> import torch
        >>> from tensordict import TensorDict
        >>> actor = TanhGaussianActor(observation_size=11, action_size=3)
        >>> batch = TensorDict(observation=torch.zeros(8, 11), batch_size=[8])
        >>> action, log_prob = actor.get_dist(batch).rsample_and_log_prob()
        >>> action.shape, log_prob.shape
        (torch.Size([8, 3]), torch.Size([8]))
    """

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        hidden: Sequence[int] = (256, 256, 256),
        hidden_dtype: torch.dtype | None = None,
    ) -> None:
        network = GaussianNetwork(observation_size, action_size, hidden, hidden_dtype)
        super().__init__(
            TensorDictModule(network, in_keys=["observation"], out_keys=["loc", "scale"]),
            in_keys=["loc", "scale"],
            distribution_class=TanhNormal,
        )

    @property
    def network(self) -> GaussianNetwork:
        network: GaussianNetwork = self.module[0].module
        return network

    def is_unchanged(self) -> bool:
        """Return whether the actor still has exactly the layers that this class built."""
        layers = [type(layer) for layer in [*self.network.layers, self.network.head]]
        expected = [nn.Linear, nn.ReLU] * (len(layers) // 2) + [nn.Linear]
        has_base_types = type(self) is TanhGaussianActor and type(self.network) is GaussianNetwork
        return has_base_types and layers == expected
