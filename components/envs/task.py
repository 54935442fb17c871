"""A task: a simulator, and the reference returns that normalise its scores."""

from dataclasses import dataclass, field

from gymnasium.envs.registration import EnvSpec

from offbeat.components.data.shapes import Shape

Reference = tuple[float, float]  # the returns that score 0 and 100


@dataclass(frozen=True)
class Task:
    """A Gymnasium id, with its benchmark's reference returns if there are any.

    Example:
        >>> Task("offbeat/Hopper-v2", reference=(0.0, 3000.0)).score(1500.0)
        50.0
    """

    simulator: str
    reference: Reference | None = None
    spec: EnvSpec | None = field(default=None, repr=False)  # a Minari dataset's own options
    observation_shape: Shape | None = None  # the data's, by which the simulator's are flattened

    def score(self, episode_return: float) -> float | None:
        """Return the D4RL-style normalised score, or None without reference returns."""
        if self.reference is None:
            return None
        low, high = self.reference
        return 100 * (episode_return - low) / (high - low)
