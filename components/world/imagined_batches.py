"""NEUBAY's training batches, from a buffer that rounds of imagined rollouts keep filling."""

import math
from fractions import Fraction
from pathlib import Path
from typing import Any

from tensordict import TensorDict, TensorDictBase

from offbeat.components import devices
from offbeat.components.data.journal import Journal
from offbeat.components.data.tapes import TapeBuffer
from offbeat.components.errors import NonFiniteError, SettingError
from offbeat.components.policies.scalers import Scalers
from offbeat.components.world.imagined_env import AnyPolicy, ImaginedEnv
from offbeat.components.world.rollouts import (
    Unroll,
    UnrollCaptured,
    imagine,
    terminated_episodes,
    unroll_shrinking,
)


class ImaginedBatches:
    """A replacement for `Batches` that alternates between imagining rollouts and sampling them.

    Each round of rollouts is followed by ceil(update_ratio × the steps stored) batches. A rollout
    is stored with its real prefix. If it starts at a logged terminal step, that whole logged
    episode is stored as well, so that the agent learns from real terminations.

    Args:
        policy: acts in the rollouts. It should share the learner's weights and be stochastic.
        scalers: convert the rollouts from raw units to the networks' units.
        journal: a folder for the buffer's rows, required for checkpoints. Each checkpoint appends
            only the new rows.
        capture: on a GPU, replay each imagined step as one CUDA graph.

    Example:
        >>> buffer = TapeBuffer(10**6, observation_size=3, action_size=1)
        >>> batches = ImaginedBatches(env, policy, scalers, buffer)  # doctest: +SKIP
        >>> OfflineTrainer(stepper, batches, updates=5000).train()  # doctest: +SKIP
    """

    def __init__(
        self,
        env: ImaginedEnv,
        policy: AnyPolicy,
        scalers: Scalers,
        buffer: TapeBuffer,
        *,
        rollouts: int = 100,
        update_ratio: float = 0.05,
        journal: Path | None = None,
        capture: bool = False,
    ) -> None:
        self.env, self.policy, self.scalers, self.buffer = env, policy, scalers, buffer
        self.rollouts = rollouts
        self._unroll: Unroll = UnrollCaptured() if capture else unroll_shrinking
        self.update_ratio = Fraction(str(update_ratio))  # in floats, 0.05 × 60 exceeds 3
        self._journal = Journal(buffer, Path(journal)) if journal else None
        self._batches_left, self._stores_terminations = 0, True
        self.metrics: dict[str, float] = {}

    def sample(self) -> TensorDictBase:
        if self._batches_left == 0:
            self._imagine()
        self._batches_left -= 1
        return devices.send(self.buffer.sample(), self.env.device)

    def _imagine(self) -> None:
        rollouts = imagine(self.env, self.policy, self.rollouts, self._unroll)
        episodes = rollouts.episodes
        if len(episodes) == 0:
            raise NonFiniteError(
                "No imagined step was finite: the policy or the world has diverged."
            )
        if self._stores_terminations:
            episodes = TensorDict.cat([episodes, terminated_episodes(self.env, rollouts.starts)])
        episodes = self.scalers(episodes)
        self.buffer.extend(episodes)
        lowest, highest = (bound.item() for bound in episodes["next", "reward"].aminmax())
        self._batches_left = math.ceil(self.update_ratio * len(episodes))
        summary = rollouts.summary() | {
            "buffer_rows": len(self.buffer.held),
            "reward_min": min(lowest, self.metrics.get("rollouts/reward_min", lowest)),
            "reward_max": max(highest, self.metrics.get("rollouts/reward_max", highest)),
        }
        self.metrics = {f"rollouts/{name}": value for name, value in summary.items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "buffer": self._require_journal().state_dict(),
            "batches_left": self._batches_left,
            "metrics": self.metrics,
            "stores_terminations": self._stores_terminations,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._require_journal().load_state_dict(state["buffer"])
        self._batches_left = state["batches_left"] if self.buffer.held else 0
        self.metrics = state["metrics"]
        # A run from 0.3.1 or before stored no terminated episodes, and resumes without them.
        self._stores_terminations = state.get("stores_terminations", False)

    def _require_journal(self) -> Journal:
        if self._journal is None:
            raise SettingError(
                'To checkpoint, give ImaginedBatches journal=folder.path / "imagined".'
            )
        return self._journal
