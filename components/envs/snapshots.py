"""Load the policies stored in D4RL's files and in the DOPE benchmark's (Fu et al., 2021)."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from offbeat.components.data.readers.hdf5 import open_hdf5
from offbeat.components.data.readers.npz import read_npz
from offbeat.components.errors import DataError

LAYERS = ("fc0", "fc1", "last_fc", "last_fc_log_std")
CHOICES = {"nonlinearity": ("relu", "tanh"), "output_distribution": ("tanh_gaussian", "gaussian")}
KEYS = (*(f"{layer}/{part}" for layer in LAYERS for part in ("weight", "bias")), *CHOICES)


class PolicySnapshot:
    """A Gaussian policy with two hidden layers, in NumPy.

    Example:
        >>> snapshot = PolicySnapshot.load("hopper_medium-v2.hdf5")  # doctest: +SKIP
        >>> snapshot(np.zeros(11), np.random.default_rng(0)).shape  # doctest: +SKIP
        (3,)
    """

    def __init__(
        self, arrays: Mapping[str, Any], origin: str, log_std: np.ndarray | None = None
    ) -> None:
        self.origin, self.log_std = origin, log_std
        if missing := [key for key in KEYS if key not in arrays]:
            raise DataError(f"{origin} holds no policy: '{missing[0]}' is missing.")
        self.choices = {key: np.asarray(arrays[key][()]).item() for key in CHOICES}
        for key, choice in self.choices.items():
            self.choices[key] = choice.decode() if isinstance(choice, bytes) else choice
            if self.choices[key] not in CHOICES[key]:
                raise DataError(f"{origin}: '{key}' must be {' or '.join(CHOICES[key])}.")
        self.layers = {
            layer: (np.asarray(arrays[f"{layer}/weight"]), np.asarray(arrays[f"{layer}/bias"]))
            for layer in LAYERS
        }
        # Adroit's and AntMaze's policies store a copy of the mean head for log σ, and add no noise.
        heads = (self.layers["last_fc"], self.layers["last_fc_log_std"])
        self._is_noiseless = all(map(np.array_equal, *heads))
        try:
            self.observation_size = self.layers["fc0"][0].shape[1]
            probe = self(np.zeros(self.observation_size), np.random.default_rng(0))
        except (ValueError, IndexError, TypeError):
            raise DataError(f"{origin}: the policy's weights are not (out, in) matrices.") from None
        if not np.isfinite(probe).all():
            raise DataError(f"{origin}: the policy's weights are not all finite.")
        self.action_size = len(probe)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read an `.npz` file, or the group `metadata/policy` of a D4RL file."""
        path = Path(path).expanduser()
        if path.suffix.lower() != ".npz":
            with open_hdf5(path) as file:
                if "metadata/policy" not in file:
                    raise DataError(f"{path} holds no policy: 'metadata/policy' is missing.")
                log_stds = file.get("infos/action_log_std")  # Adroit's, the same in every row
                return cls(file["metadata/policy"], str(path), log_stds and log_stds[0])
        return cls(read_npz(path), str(path))

    def __call__(self, observation: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """Return sampled actions [..., A], or the mean actions if `rng` is None."""
        hidden = observation.astype(np.float32)
        for layer in ("fc0", "fc1"):
            hidden = self._linear(layer, hidden)
            is_relu = self.choices["nonlinearity"] == "relu"
            hidden = np.maximum(hidden, 0) if is_relu else np.tanh(hidden)
        action = self._linear("last_fc", hidden)
        if rng is not None:
            action = action + self._std(hidden) * rng.standard_normal(action.shape)
        return np.tanh(action) if self.choices["output_distribution"] == "tanh_gaussian" else action

    def _std(self, hidden: np.ndarray) -> np.ndarray:
        if self.log_std is not None:
            return np.exp(self.log_std)
        if self._is_noiseless:
            return np.zeros(1)
        return np.exp(self._linear("last_fc_log_std", hidden).clip(-20, 2))

    def _linear(self, layer: str, inputs: np.ndarray) -> np.ndarray:
        weight, bias = self.layers[layer]
        return inputs @ weight.T + bias
