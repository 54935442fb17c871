"""Offbeat's own measures of a dataset's coverage, and the method that they suggest."""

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
    """How much the actions vary in one and the same state: 0 for a fixed rule, 1 for uniform ones.

    It is the held-out error of a network that predicts the action, over the deviation of a uniform
    draw within the limits. None if there are too few rows, or no action can vary.
    """
    varies = scalers.action_high > scalers.action_low
    if len(transitions) < MIN_ROWS or not varies.any():
        return None
    drawn = _draw(transitions)
    observations = scalers.observation(drawn["observation"])
    actions = scalers.action(drawn["action"])[:, varies]
    held_out = len(drawn) // 5

    def error(network: nn.Module, rows: Tensor | slice) -> Tensor:
        return (network(observations[rows]) - actions[rows]).square().mean(0)

    def batch_loss(network: nn.Module) -> Tensor:
        return error(network, torch.randint(held_out, len(drawn), (256,))).mean()

    sizes, updates = (observations.shape[1], actions.shape[1]), min(1500, 200 + len(drawn) // 2)
    network = fit_small_network(sizes, batch_loss, updates)
    variance = torch.minimum(error(network, slice(held_out)), actions.var(0))
    return (3 * variance).sqrt().clamp(max=1).mean().item()


def state_dimensions(transitions: TensorDictBase, scalers: Scalers) -> float:
    """In how many directions the standardised observations spread: (Σλ)² / Σλ²."""
    observations = scalers.observation(_draw(transitions)["observation"]).double()
    size = observations.shape[1]
    # For a matrix M and random signs z, the mean of |Mz|² is Σλ². That spares wide data forming M.
    signs = torch.randint(2, (size, PROBES), generator=torch.Generator().manual_seed(0)) * 2 - 1
    probes = torch.eye(size) if size <= PROBES else signs / PROBES**0.5
    squares = (observations.T @ (observations @ probes.double())).square().sum()
    return (observations.square().sum() ** 2 / squares).nan_to_num().item()


def suggest(score: float | None, coverage: float | None) -> tuple[str, str]:
    """The method to try first, and why."""
    if score is not None and score < LOW_SCORE:
        return "neubay", f"the logged behaviour is poor (score under {LOW_SCORE:g})"
    if coverage is None:
        return "swdg", "there are too few rows, or too few actions, to measure the coverage"
    if coverage >= MODERATE_COVERAGE:
        return "neubay", f"the actions are varied (coverage of {MODERATE_COVERAGE:g} or more)"
    quality = "of unknown quality" if score is None else "competent"
    return "swdg", f"the logged behaviour is narrow and {quality}, which calls for caution"


def _draw(transitions: TensorDictBase) -> TensorDictBase:
    order = torch.randperm(len(transitions), generator=torch.Generator().manual_seed(0))
    return transitions[order[:MAX_ROWS]]
