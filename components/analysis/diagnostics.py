"""Draw the three world-model diagnostics of NEUBAY (Ni et al., arXiv 2512.04341).

U is the ensemble's uncertainty about a step.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from offbeat.components.analysis.figures import panels
from offbeat.components.analysis.model_error import OpenLoop

STEPS = (1, 8, 32, 128, 1000)
QUANTILES = (0.9, 0.99, 0.999, 1.0)
CEILING = 1e6  # errors are drawn up to here
SCATTERED = 3000  # points in the scatter plot


@dataclass
class Diagnosis:
    """A world model's open-loop errors, and its uncertainty on the training data."""

    open_loop: OpenLoop
    data_uncertainty: np.ndarray  # U on the data that the model was fitted on

    def relative(self, uncertainty: np.ndarray) -> np.ndarray:
        """Divide an uncertainty by the mean uncertainty on the training data."""
        return uncertainty / (float(self.data_uncertainty.mean()) or 1)

    def figures(self) -> dict[str, float]:
        """Return summary metrics: median errors, the rank correlation and relative thresholds."""
        medians = self.open_loop.error_quantile(0.5)
        thresholds = self.relative(np.quantile(self.data_uncertainty, QUANTILES)).tolist()
        return (
            {f"median_error_at_step_{s}": float(medians[s - 1]) for s in STEPS if s <= len(medians)}
            | {"rank_correlation": self.open_loop.rank_correlation()}
            | {f"relative_threshold_at_{q}": t for q, t in zip(QUANTILES, thresholds, strict=True)}
        )


def draw_diagnostics(diagnoses: Mapping[str, Diagnosis], path: Path, title: str) -> None:
    """Plot each model's error by step and distribution of U, and the first's error against U."""
    with panels(path, 3, title) as (by_step, scatter, distribution):
        for label, diagnosis in diagnoses.items():
            low, median, high = (
                diagnosis.open_loop.error_quantile(q).clip(max=10 * CEILING)
                for q in (0.05, 0.5, 0.95)
            )
            steps = np.arange(1, len(median) + 1)
            by_step.loglog(steps, median, label=label)
            by_step.fill_between(steps, low, high, alpha=0.2)
            share_above = np.geomspace(1, 1 / len(diagnosis.data_uncertainty), 400)
            values = diagnosis.relative(np.quantile(diagnosis.data_uncertainty, 1 - share_above))
            distribution.semilogy(values, share_above, label=label)
        by_step.set_ylim(top=min(by_step.get_ylim()[1], CEILING))
        by_step.set(xlabel="Step", ylabel="RMSE of the observation", title="Median, 5% to 95%")
        by_step.legend()
        distribution.set(
            xlabel="U / its mean", ylabel="Share of the data above", title="U on the data"
        )

        label, first = next(iter(diagnoses.items()))
        uncertainty, error = first.open_loop.finite_pairs()
        shown = np.random.default_rng(0).permutation(len(error))[:SCATTERED]
        scatter.semilogy(
            first.relative(uncertainty[shown]), error[shown], ".", markersize=2, alpha=0.4
        )
        scatter.axvline(first.relative(first.data_uncertainty.max()), color="grey", label="ζ = 1")
        correlation = first.open_loop.rank_correlation()
        scatter.set(
            xlabel="U / its mean on the data", title=f"Rank correlation {correlation:.2f}, {label}"
        )
        scatter.legend()
