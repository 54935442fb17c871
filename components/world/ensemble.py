"""An ensemble of Gaussian models of (next observation, reward): NEUBAY's posterior over worlds."""

import copy
from collections.abc import Callable, Sequence
from typing import Self

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torch.nn.functional import softplus

from offbeat.components.errors import SettingError
from offbeat.components.modules.stacked_mlp import StackedMLP
from offbeat.components.policies.scalers import mean_and_scale
from offbeat.components.progress import progress_bar

LOG_STD_RANGE = (-5.0, 0.25)
BLOCK_PREDICTIONS = 8192  # rows × members at a time, so that activations stay in cache


def _spread(mean: Tensor) -> Tensor:
    """The population variance over members."""
    return (mean - mean.mean(0)).square().mean(0)


# U [B], from the members' standardised means and standard deviations [N, B, outputs].
MEASURES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "epistemic": lambda mean, std: _spread(mean).mean(-1).sqrt(),
    "aleatoric": lambda mean, std: std.norm(dim=-1).amax(0),
    "total": lambda mean, std: (_spread(mean) + std.square().mean(0)).mean(-1).sqrt(),
}


class WorldEnsemble(TensorDictModuleBase):
    """Takes and gives raw values, and works inside on standardised ones.

    A call samples `("next", "observation")` and `("next", "reward")` from each row's own
    `member`, and writes the `uncertainty` U(s, a) of the whole ensemble.

    Args:
        observation_size: 0 makes a bandit's model, of the reward from the action alone.
        measure: U is the members' disagreement (`"epistemic"`), the largest norm of σ
            (`"aleatoric"`), or the root of the total variance (`"total"`).

    Example:
        >>> from tensordict import TensorDict
        >>> world = WorldEnsemble(count=5, observation_size=11, action_size=3)
        >>> step = TensorDict(
        ...     observation=torch.zeros(5, 11), action=torch.zeros(5, 3),
        ...     member=torch.arange(5)[:, None], batch_size=[5],
        ... )
        >>> world(step)["next", "observation"].shape, step["uncertainty"].shape
        (torch.Size([5, 11]), torch.Size([5, 1]))
    """

    input_mean: Tensor
    input_scale: Tensor
    output_mean: Tensor
    output_scale: Tensor

    def __init__(
        self,
        count: int,
        observation_size: int,
        action_size: int,
        hidden: Sequence[int] = (200, 200, 200, 200),
        *,
        layer_norm: bool = True,
        measure: str = "epistemic",
        hidden_dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if measure not in MEASURES:
            raise SettingError(f"measure must be one of {', '.join(MEASURES)}, not {measure!r}.")
        self.count, self.observation_size, self.action_size = count, observation_size, action_size
        self.hidden, self.layer_norm, self.measure = list(hidden), layer_norm, measure
        sizes = {"input": observation_size + action_size, "output": observation_size + 1}
        for name, size in sizes.items():
            self.register_buffer(f"{name}_mean", torch.zeros(size))
            self.register_buffer(f"{name}_scale", torch.ones(size))
        self.network = StackedMLP(
            count,
            [sizes["input"], *hidden, 2 * sizes["output"]],
            normalize=layer_norm,
            hidden_dtype=hidden_dtype,
        )
        self.in_keys = ["observation", "action", "member"]
        self.out_keys = [("next", "observation"), ("next", "reward"), "uncertainty"]

    def standardize(self, transitions: TensorDictBase) -> None:
        """Take the scalers from logged transitions. The next observation shares the present's."""
        mean, scale = map(self._state, mean_and_scale(transitions["observation"]))
        for name, key in (("input", "action"), ("output", ("next", "reward"))):
            other_mean, other_scale = mean_and_scale(transitions[key])
            self.get_buffer(f"{name}_mean").copy_(torch.cat([mean, other_mean]))
            self.get_buffer(f"{name}_scale").copy_(torch.cat([scale, other_scale]))

    def predict(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's standardised mean and log σ [N, B, S + 1], from [B, ...] or [N, B, ...]."""
        inputs = torch.cat([self._state(observation), action], dim=-1)
        inputs = (inputs - self.input_mean) / self.input_scale
        change, log_std = self.network(inputs).chunk(2, dim=-1)
        low, high = LOG_STD_RANGE
        log_std = low + softplus(high - softplus(high - log_std) - low)
        return change + nn.functional.pad(inputs[..., : self.observation_size], (0, 1)), log_std

    def expected(self, observation: Tensor, action: Tensor) -> Tensor:
        """Each member's mean next observation [N, B, S], in the user's units."""
        mean, _ = self.predict(observation, action)
        return (self.output_mean + self.output_scale * mean)[..., :-1]

    def outcomes(self, transitions: TensorDictBase) -> Tensor:
        """What `predict` aims at: the standardised (next observation, reward)."""
        following = transitions["next"]
        raw = torch.cat([self._state(following["observation"]), following["reward"]], dim=-1)
        return (raw - self.output_mean) / self.output_scale

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation, action, member = (tensordict[key] for key in self.in_keys)
        batch_shape = action.shape[:-1]
        mean, log_std = self.predict(*(x.reshape(-1, x.shape[-1]) for x in (observation, action)))
        own = (member.flatten(), torch.arange(member.numel(), device=member.device))
        drawn = mean[own] + log_std[own].exp() * torch.randn_like(mean[0])
        drawn = (self.output_mean + self.output_scale * drawn).view(*batch_shape, -1)
        uncertainty = MEASURES[self.measure](mean, log_std.exp()).view(*batch_shape, 1)
        following = drawn[..., :-1] if self.observation_size else observation
        for key, value in zip(
            self.out_keys, (following, drawn[..., -1:], uncertainty), strict=True
        ):
            tensordict.set(key, value)
        return tensordict

    @torch.no_grad()
    def uncertainty(self, transitions: TensorDictBase, progress: bool = False) -> Tensor:
        """U [B] on the CPU, for any number of logged transitions."""
        values, size = torch.empty(len(transitions)), max(1, BLOCK_PREDICTIONS // self.count)
        with progress_bar("Uncertainty", "row", len(values), show=progress) as bar:
            for start in range(0, len(values), size):
                rows = slice(start, start + size)
                inputs = (transitions[key][rows].to(self.input_mean) for key in self.in_keys[:2])
                mean, log_std = self.predict(*inputs)
                values[rows] = MEASURES[self.measure](mean, log_std.exp())
                bar.update(mean.shape[1])
        return values

    def count_untrained(self) -> int:
        """Return how many members still have their first weights, as far as a LayerNorm shows."""
        if not len(self.network.shifts):
            return 0
        return int((self.network.shifts[0] == 0).flatten(1).all(1).sum())

    def select(self, members: Tensor) -> Self:
        """A frozen ensemble of these members, in this order."""
        chosen = copy.deepcopy(self).requires_grad_(False)
        chosen.count = len(members)
        for stack in chosen.parameters():
            stack.data = stack[members.to(stack.device)]
        return chosen

    def _state(self, observation: Tensor) -> Tensor:
        return observation if self.observation_size else observation[..., :0]
