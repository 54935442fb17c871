"""The threshold at which a rollout has left the data."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from tensordict import TensorDictBase

from offbeat.components.world.ensemble import WorldEnsemble


@dataclass(frozen=True)
class Calibration:
    """The ζ-quantile of U over the data, and the mean of U, which scales a penalty.

    Only the rows that a world model learns from count: those with a true successor.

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
        values = world.uncertainty(transitions, progress).double().numpy()
        if (observed := transitions.get(("next", "observed"), None)) is not None:
            values = values[observed[:, 0].cpu().numpy()]
        return cls(float(np.quantile(values, quantile)), float(values.mean()))
