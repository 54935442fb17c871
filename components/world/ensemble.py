"""An ensemble of Gaussian models of (next observation, reward).

NEUBAY (Ni et al., arXiv 2512.04341) treats it as a posterior over worlds. In shapes, N counts
members, B rows, and S the entries of an observation.
"""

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


def _variance(mean: Tensor) -> Tensor:
    """Return the population variance over members."""
    return (mean - mean.mean(0)).square().mean(0)


# The uncertainty [B], from the members' standardised means and standard deviations [N, B, outputs].
MEASURES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "epistemic": lambda mean, std: _variance(mean).mean(-1).sqrt(),
    "aleatoric": lambda mean, std: std.norm(dim=-1).amax(0),
    "total": lambda mean, std: (_variance(mean) + std.square().mean(0)).mean(-1).sqrt(),
}


class WorldEnsemble(TensorDictModuleBase):
    """A dynamics ensemble that takes and returns raw values, and standardises them internally.

    A call samples `("next", "observation")` and `("next", "reward")` from the `member` that each
    row names, and writes the whole ensemble's `uncertainty` at (s, a).

    Args:
        observation_size: 0 makes a bandit's model, which predicts the reward from the action alone.
        measure: the uncertainty is the members' disagreement (`"epistemic"`), the largest norm of σ
            (`"aleatoric"`), or the square root of the total variance (`"total"`).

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
        """Fit the scalers to logged transitions. Observation and next observation share one."""
        mean, scale = map(self._state, mean_and_scale(transitions["observation"]))
        for name, key in (("input", "action"), ("output", ("next", "reward"))):
            other_mean, other_scale = mean_and_scale(transitions[key])
            self.get_buffer(f"{name}_mean").copy_(torch.cat([mean, other_mean]))
            self.get_buffer(f"{name}_scale").copy_(torch.cat([scale, other_scale]))

    def predict(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Return each member's standardised mean and log σ [N, B, S + 1].

        The inputs are [B, ...], shared by all members, or [N, B, ...].
        """
        inputs = torch.cat([self._state(observation), action], dim=-1)
        inputs = (inputs - self.input_mean) / self.input_scale
        delta, log_std = self.network(inputs).chunk(2, dim=-1)
        low, high = LOG_STD_RANGE
        log_std = low + softplus(high - softplus(high - log_std) - low)
        return delta + nn.functional.pad(inputs[..., : self.observation_size], (0, 1)), log_std

    def expected(self, observation: Tensor, action: Tensor) -> Tensor:
        """Return each member's mean next observation [N, B, S], in raw units."""
        mean, _ = self.predict(observation, action)
        return (self.output_mean + self.output_scale * mean)[..., :-1]

    def outcomes(self, transitions: TensorDictBase) -> Tensor:
        """Return the targets of `predict`: the standardised (next observation, reward)."""
        next_step = transitions["next"]
        raw = torch.cat([self._state(next_step["observation"]), next_step["reward"]], dim=-1)
        return (raw - self.output_mean) / self.output_scale

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation, action, member = (tensordict[key] for key in self.in_keys)
        batch_shape = action.shape[:-1]
        mean, log_std = self.predict(*(x.reshape(-1, x.shape[-1]) for x in (observation, action)))
        selected = (member.flatten(), torch.arange(member.numel(), device=member.device))
        sample = mean[selected] + log_std[selected].exp() * torch.randn_like(mean[0])
        sample = (self.output_mean + self.output_scale * sample).view(*batch_shape, -1)
        uncertainty = MEASURES[self.measure](mean, log_std.exp()).view(*batch_shape, 1)
        next_observation = sample[..., :-1] if self.observation_size else observation
        outputs = (next_observation, sample[..., -1:], uncertainty)
        for key, value in zip(self.out_keys, outputs, strict=True):
            tensordict.set(key, value)
        return tensordict

    @torch.no_grad()
    def uncertainty(self, transitions: TensorDictBase, progress: bool = False) -> Tensor:
        """Return the uncertainty [B] on the CPU, for any number of logged transitions."""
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
        """Count the members still at their initial weights, judged by a LayerNorm bias of zero."""
        if not len(self.network.shifts):
            return 0
        return int((self.network.shifts[0] == 0).flatten(1).all(1).sum())

    def select(self, members: Tensor) -> Self:
        """Return a frozen copy that holds only `members`, in that order."""
        selected = copy.deepcopy(self).requires_grad_(False)
        selected.count = len(members)
        for stack in selected.parameters():
            stack.data = stack[members.to(stack.device)]
        return selected

    def _state(self, observation: Tensor) -> Tensor:
        """Return the observation, or none of its columns for a bandit's model."""
        return observation if self.observation_size else observation[..., :0]
