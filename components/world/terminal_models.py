"""Models fitted to the logged terminal rows: when an episode terminates, and with what reward."""

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor, nn
from torch.nn.functional import softplus

from offbeat.components.errors import DataError
from offbeat.components.modules.small_network import fit_small_network
from offbeat.components.policies.scalers import mean_and_scale

BLOCK_ROWS = 65_536
REMEMBERED = 4096  # the most terminal rows that `TerminalReward` stores


class _Inputs(nn.Module):
    """A module that concatenates and standardises the entries `keys` of a step."""

    mean: Tensor
    scale: Tensor

    def __init__(self, transitions: TensorDictBase, keys: list[NestedKey]) -> None:
        super().__init__()
        self.keys = keys
        moments = zip(*(mean_and_scale(transitions[key]) for key in keys), strict=True)
        for name, parts in zip(("mean", "scale"), moments, strict=True):
            self.register_buffer(name, torch.cat(parts))

    def forward(self, steps: TensorDictBase) -> Tensor:
        return (torch.cat([steps[key] for key in self.keys], dim=-1) - self.mean) / self.scale


class LearnedTermination(nn.Module):
    """A classifier of the logged `terminated` flags, for use as the rule of an `ImaginedEnv`.

    It reads the next observation if every terminal row has one, and otherwise the observation and
    the action. Its threshold makes it fire on as many logged rows as are flagged.

    Example:
        >>> from offbeat.components import load_dataset, record
        >>> logged = load_dataset(record("hopper-random-v2", steps=1000))[:]
        >>> fires = LearnedTermination(logged, updates=300)(logged)
        >>> bool(fires.sum() == logged["next", "terminated"].sum())
        True
    """

    def __init__(self, transitions: TensorDictBase, updates: int = 1500) -> None:
        super().__init__()
        flags = transitions["next", "terminated"][:, 0]
        if flags.all() or not flags.any():
            raise DataError("A termination rule is learned from both terminal and other rows.")
        has_successors = transitions.get(("next", "observed"), flags).all()
        keys = [("next", "observation")] if has_successors else ["observation", "action"]
        self.inputs, steps = _Inputs(transitions, keys), transitions.select(*keys)
        classes = [rows.nonzero()[:, 0] for rows in (flags, ~flags)]

        def balanced_loss(network: nn.Module) -> Tensor:
            batch = torch.cat([rows[torch.randint(len(rows), (256,))] for rows in classes])
            terminal, other = network(self.inputs(steps[batch])).chunk(2)
            return (softplus(-terminal) + softplus(other)).mean()

        self.network = fit_small_network((len(self.inputs.mean), 1), balanced_loss, updates)
        scores = torch.cat([self._score(block) for block in steps.split(BLOCK_ROWS)])
        self.threshold = scores.topk(len(classes[0]) + 1).values[-2:].mean().item()

    def forward(self, steps: TensorDictBase) -> Tensor:
        return self._score(steps) > self.threshold

    def _score(self, steps: TensorDictBase) -> Tensor:
        score: Tensor = self.network(self.inputs(steps))[..., 0]
        return score


class TerminalReward(nn.Module):
    """A nearest-neighbour model of the terminal reward, by observation and action.

    A world model never trains on a terminal row with no next observation, so it would miss a
    crash's penalty.
    """

    known: Tensor
    rewards: Tensor

    def __init__(self, transitions: TensorDictBase) -> None:
        super().__init__()
        rows = transitions["next", "terminated"].nonzero()[:, 0]
        terminal = transitions[rows[:: len(rows) // REMEMBERED + 1]]
        self.inputs = _Inputs(transitions, ["observation", "action"])
        self.register_buffer("known", self.inputs(terminal))
        self.register_buffer("rewards", terminal["next", "reward"])

    def forward(self, steps: TensorDictBase) -> Tensor:
        inputs = self.inputs(steps)
        nearest = torch.cdist(inputs.reshape(-1, inputs.shape[-1]), self.known).argmin(-1)
        return self.rewards[nearest].view(*inputs.shape[:-1], 1)
