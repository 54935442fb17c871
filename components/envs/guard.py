"""Report the faults of a simulator that a dataset names, and that the user did not write."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium
import numpy as np

from offbeat.components.errors import OffbeatError, SettingError


class SimulatorError(SettingError):
    """A simulator that cannot be made, or that fails as it runs."""


@contextmanager
def simulator_faults(failure: str) -> Iterator[None]:
    """Turn a foreign error in the block into a `SimulatorError` that begins with `failure`."""
    try:
        yield
    except OffbeatError:
        raise
    except Exception as error:  # third-party code may raise anything
        cause = f"{type(error).__name__}: {error}".removesuffix(": ").removesuffix(".")
        raise SimulatorError(f"{failure} ({cause}).") from None


class Guarded(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Raises `SimulatorError` if a flat simulator raises, or gives what no policy can read."""

    def __init__(self, env: gymnasium.Env[Any, Any], name: str) -> None:
        super().__init__(env)
        self._name = name

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        with simulator_faults(f"{self._name} fails at a reset"):
            observation, info = self.env.reset(**options)
            self._check(observation, reward=0.0)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        with simulator_faults(f"{self._name} fails at a step"):
            observation, reward, terminated, truncated, info = self.env.step(action)
            self._check(observation, float(reward))
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        with suppress(Exception):  # nothing more is wanted of it
            self.env.close()

    def _check(self, observation: Any, reward: float) -> None:
        if np.shape(observation) != self.observation_space.shape:
            raise ValueError(
                f"its observation has the shape {np.shape(observation)}, and its space "
                f"{self.observation_space.shape}"
            )
        if not (np.isfinite(observation).all() and np.isfinite(reward)):
            raise ValueError("its observation or its reward is not finite")
