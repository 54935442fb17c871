"""Measure how a world ensemble's error compounds, and whether its uncertainty U tracks it."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import spearmanr
from tensordict import TensorDict, TensorDictBase

from offbeat.components.data.episodes import history_ends
from offbeat.components.world.ensemble import WorldEnsemble


@dataclass
class OpenLoop:
    """Open-loop results [steps, episodes]: NaN past an episode's end, infinite after overflow."""

    error: np.ndarray  # the RMSE of the raw observation after each step
    uncertainty: np.ndarray  # U of that step

    def error_quantile(self, quantile: float) -> np.ndarray:
        """Return a quantile of the error at each step, over the episodes still running."""
        return np.nanquantile(self.error, quantile, axis=1, method="inverted_cdf")

    def finite_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the uncertainties and errors of the steps where both are finite."""
        finite = np.isfinite(self.error) & np.isfinite(self.uncertainty)
        return self.uncertainty[finite], self.error[finite]

    def rank_correlation(self) -> float:
        """Return Spearman's correlation between the uncertainty and the error."""
        return float(spearmanr(*self.finite_pairs()).statistic)


@torch.no_grad()
def replay_open_loop(
    world: WorldEnsemble, transitions: TensorDictBase, episodes: int = 200
) -> OpenLoop:
    """Replay logged actions in the model from each episode's first observation alone.

    Episodes are drawn without replacement. Each uses one ensemble member, assigned in turn.

    Example:
        >>> from offbeat.components import load_dataset, record
        >>> logged = load_dataset(record("Pendulum-v1", steps=600))[:]
        >>> replay_open_loop(WorldEnsemble(5, 3, 1), logged).error.shape
        (200, 3)
    """
    ends = history_ends(transitions).nonzero()[:, 0] + 1
    lengths = ends.diff(prepend=ends.new_zeros(1))
    chosen = torch.randperm(len(ends))[:episodes]
    first, lengths = (ends - lengths)[chosen], lengths[chosen]
    observation = transitions["observation"][first]
    member = torch.arange(len(first))[:, None] % world.count
    results = torch.full((2, int(lengths.max()), len(first)), torch.nan, dtype=torch.float64)
    for time in range(results.shape[1]):
        running = (time < lengths).nonzero()[:, 0]
        rows = first[running] + time
        inputs = {"observation": observation[running], "action": transitions["action"][rows]}
        step = world(TensorDict(inputs | {"member": member[running]}, [len(running)]))
        observation[running] = step["next", "observation"]
        known = transitions["next", "observed"][rows, 0]
        residual = step["next", "observation"].double() - transitions["next", "observation"][rows]
        values = torch.stack([residual.square().mean(1).sqrt(), step["uncertainty"][:, 0].double()])
        results[:, time, running[known]] = torch.where(values.isnan(), torch.inf, values)[:, known]
    error, uncertainty = results[:, ~results[0].isnan().all(1)].numpy()
    return OpenLoop(error, uncertainty)
