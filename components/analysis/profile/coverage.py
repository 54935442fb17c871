"""Offbeat's measures of a dataset's coverage, and the method that they suggest."""

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from offbeat.components.modules.small_network import fit_small_network
from offbeat.components.policies.scalers import Scalers

MIN_ROWS, MAX_ROWS = 100, 100_000
PROBES = 256
LOW_SCORE, MODERATE_COVERAGE = 25.0, 0.6
OURS = (
    "The NEUBAY paper finds its method best on data of low quality or moderate coverage, and "
    "defines no measure of either. These measures and their thresholds are Offbeat's own."
)


def action_coverage(transitions: TensorDictBase, scalers: Scalers) -> float | None:
    """Return how much actions vary given the state: 0 if deterministic, 1 if uniformly random.

    This is the held-out RMSE of a behaviour-cloning network, divided by the standard deviation of a
    uniform action within the limits. Returns None if there are too few rows, or no action can vary.
    """
    varies = scalers.action_high > scalers.action_low
    if len(transitions) < MIN_ROWS or not varies.any():
        return None
    sample = _subsample(transitions)
    observations = scalers.observation(sample["observation"])
    actions = scalers.action(sample["action"])[:, varies]
    held_out = len(sample) // 5

    def mean_squared_error(network: nn.Module, rows: Tensor | slice) -> Tensor:
        return (network(observations[rows]) - actions[rows]).square().mean(0)

    def batch_loss(network: nn.Module) -> Tensor:
        return mean_squared_error(network, torch.randint(held_out, len(sample), (256,))).mean()

    sizes, updates = (observations.shape[1], actions.shape[1]), min(1500, 200 + len(sample) // 2)
    network = fit_small_network(sizes, batch_loss, updates)
    variance = torch.minimum(mean_squared_error(network, slice(held_out)), actions.var(0))
    return (3 * variance).sqrt().clamp(max=1).mean().item()


def state_dimensions(transitions: TensorDictBase, scalers: Scalers) -> float:
    """Return the effective dimension of the standardised observations, (Σλ)² / Σλ².

    λ are the eigenvalues of their second-moment matrix M.
    """
    observations = scalers.observation(_subsample(transitions)["observation"]).double()
    size = observations.shape[1]
    # For random signs z, the mean of |Mz|² is Σλ², which avoids forming M for wide data.
    signs = torch.randint(2, (size, PROBES), generator=torch.Generator().manual_seed(0)) * 2 - 1
    probes = torch.eye(size) if size <= PROBES else signs / PROBES**0.5
    squares = (observations.T @ (observations @ probes.double())).square().sum()
    return (observations.square().sum() ** 2 / squares).nan_to_num().item()


def suggest(score: float | None, coverage: float | None) -> tuple[str, str]:
    """Return the method to try first, and the reason."""
    if score is not None and score < LOW_SCORE:
        return "neubay", f"the logged behaviour is poor (score under {LOW_SCORE:g})"
    if coverage is None:
        return "swdg", "there are too few rows, or too few actions, to measure the coverage"
    if coverage >= MODERATE_COVERAGE:
        return "neubay", f"the actions are varied (coverage of {MODERATE_COVERAGE:g} or more)"
    quality = "of unknown quality" if score is None else "competent"
    return "swdg", f"the logged behaviour is narrow and {quality}, which calls for caution"


def _subsample(transitions: TensorDictBase) -> TensorDictBase:
    order = torch.randperm(len(transitions), generator=torch.Generator().manual_seed(0))
    return transitions[order[:MAX_ROWS]]
