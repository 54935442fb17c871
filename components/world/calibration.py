"""Calibrate the uncertainty threshold above which a rollout counts as having left the data."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from tensordict import TensorDictBase

from offbeat.components.world.ensemble import WorldEnsemble


@dataclass(frozen=True)
class Calibration:
    """The truncation threshold (the ζ-quantile of the uncertainty over the data), and the mean.

    The mean uncertainty scales the reward penalty. Both use only the rows that a world model learns
    from: those with a true next observation.

    Example:
        >>> from offbeat.components import load_dataset, record
        >>> world, logged = WorldEnsemble(5, 3, 1), load_dataset(record("Pendulum-v1", 100))[:]
        >>> Calibration.measure(world, logged).threshold == world.uncertainty(logged).max().item()
        True
    """

    threshold: float
    mean: float

    @classmethod
    def measure(
        cls,
        world: WorldEnsemble,
        transitions: TensorDictBase,
        quantile: float = 1.0,
        *,
        progress: bool = False,
    ) -> Self:
        """Measure the uncertainty over logged `transitions`. `quantile` is ζ."""
        uncertainty = world.uncertainty(transitions, progress).double().numpy()
        if (observed := transitions.get(("next", "observed"), None)) is not None:
            uncertainty = uncertainty[observed[:, 0].cpu().numpy()]
        return cls(float(np.quantile(uncertainty, quantile)), float(uncertainty.mean()))
