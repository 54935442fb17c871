"""Checks of the logged metrics for signs that a run is failing. Each warning is given once."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from offbeat.components.errors import DamageError
from offbeat.components.training.metrics import read_metric
from offbeat.components.training.q_outputs import Q_OUTPUTS
from offbeat.components.training.run_folder import RunFolder

HEALTH_FILE = "health.json"
MARGIN = 0.05  # of Q's range, for a critic's ordinary error
SHORT_HORIZON = 10  # steps; the NEUBAY paper fails with medians of 2 and 7
PATIENCE = 3  # logs in a row, since an untrained policy leaves the data too

log = logging.getLogger(__name__)


class Health:
    """Watches Q and the imagined horizons, as `OfflineTrainer(watch=)`.

    A step pays a reward r and an entropy bonus α·H. So Q lies between the minimum and the maximum
    r + α·H, each divided by 1 − γ, or else between that and 0, where critics start and episodes
    end. Q lags, so the extremes are those of the whole run, imagined rewards included.

    Q may leave that range and come back. While it is outside, `divergence` describes it.

    Args:
        rewards: the minimum and maximum reward in the data, in the networks' units.
        gamma: the discount. At 1, Q has no bound and is not watched.
        q_outputs: the loss's outputs that are Q values.
        bonus: the maximum α·H before the first log.
        step_limit: the maximum length of imagined episodes. The horizon that counts as a collapse
            is at most a tenth of it.
        folder: stores the observed extremes and the warnings, for a resumed run.

    Example:
        >>> health = Health(rewards=(0.0, 1.0), gamma=0.99)
        >>> health({"train/q": 90.0}, 1000), health({"train/q": 900.0}, 2000), list(health.warnings)
        (None, None, ['q_high'])
    """

    def __init__(
        self,
        rewards: tuple[float, float],
        gamma: float,
        *,
        q_outputs: Sequence[str] = Q_OUTPUTS,
        bonus: float = 0.0,
        step_limit: float = math.inf,
        folder: RunFolder | None = None,
    ) -> None:
        self.gamma, self.folder = gamma, folder
        self.short = min(SHORT_HORIZON, step_limit / 10)
        fresh = {"rewards": list(rewards), "bonus": [0.0, bonus], "short_logs": 0, "warnings": {}}
        resumed = folder.read_if_whole(HEALTH_FILE) if folder and folder.has_trained else None
        self._seen: dict[str, Any] = resumed or fresh
        self._seen |= {"gamma": gamma, "q_outputs": list(q_outputs)}
        self.q_metrics = [f"train/{name}" for name in q_outputs]
        self._has_said_unwatched = False
        self.divergence = self._last_logged_divergence(folder) if folder and resumed else None

    @property
    def warnings(self) -> dict[str, str]:
        warnings: dict[str, str] = self._seen["warnings"]
        return warnings

    def __call__(self, metrics: Mapping[str, float], updates: int, is_last: bool = False) -> None:
        self._check_q(metrics, updates)
        self._check_horizons(metrics, updates, is_last)
        if self.folder:
            self.folder.write(HEALTH_FILE, self._seen)

    def q_range(self) -> tuple[float, float]:
        """Return the bounds on Q that the rewards and entropy bonuses so far allow."""
        if self.gamma == 1:
            return -math.inf, math.inf
        low, high = map(sum, zip(self._seen["rewards"], self._seen["bonus"], strict=True))
        return min(0.0, low) / (1 - self.gamma), max(0.0, high) / (1 - self.gamma)

    def _check_q(self, metrics: Mapping[str, float], updates: int) -> None:
        self._widen("bonus", metrics.get("train/alpha", 0) * metrics.get("train/entropy", 0))
        for name in (name for name in metrics if name.endswith(("/reward_min", "/reward_max"))):
            self._widen("rewards", metrics[name])
        if self.gamma < 1 and self.q_metrics and not metrics.keys() & self.q_metrics:
            self._say_unwatched(metrics)
        self.divergence = None
        for is_high, description in self._q_outside_range(metrics, updates):
            self.divergence = description
            if is_high:
                advice = (
                    "The critics overrate actions that the data lacks. Distrust the policy until "
                    "Q comes back. If it does not, use more critics or keep closer to the data."
                )
            else:
                advice = (
                    "The critics' pessimism is feeding on itself. Distrust the policy until Q "
                    "comes back. If it does not, use fewer critics or keep closer to the data."
                )
            self._warn_once("q_high" if is_high else "q_low", f"{description} {advice}")

    def _say_unwatched(self, metrics: Mapping[str, float]) -> None:
        outputs = [name.removeprefix("train/") for name in metrics if name.startswith("train/")]
        if outputs and not self._has_said_unwatched:
            self._has_said_unwatched = True
            log.warning(
                "This run is not checked for divergence, as no output of its loss (%s) is known to "
                "be a Q. Return one, and name it as Agent(q_outputs=[...]).",
                ", ".join(outputs),
            )

    def _q_outside_range(
        self, metrics: Mapping[str, float], updates: int
    ) -> Iterator[tuple[bool, str]]:
        """Yield, for each Q that is impossible, whether it is too high, and a description."""
        low, high = self.q_range()
        margin = MARGIN * max(high - low, 1)
        for name in self.q_metrics:
            if not low - margin <= (q := metrics.get(name, 0)) <= high + margin:
                description = (
                    f"At update {updates:,}, {name} is {q:.4g}, but the rewards, the discount and "
                    f"the entropy allow only {low:.4g} to {high:.4g}."
                )
                yield q > high, description

    def _last_logged_divergence(self, folder: RunFolder) -> str | None:
        if not self.warnings.keys() & {"q_high", "q_low"}:
            return None
        last = {
            name: rows[-1] for name in self.q_metrics if (rows := read_metric(folder.path, name))
        }
        updates = max((step for step, _ in last.values()), default=0)
        found = list(self._q_outside_range({name: q for name, (_, q) in last.items()}, updates))
        return found[-1][1] if found else None

    def _check_horizons(self, metrics: Mapping[str, float], updates: int, is_last: bool) -> None:
        median = metrics.get("rollouts/horizon_median", math.inf)
        cut = sum(metrics.get(f"rollouts/ended_{why}", 0) for why in ("uncertain", "non_finite"))
        is_short = median <= self.short and cut > 0.5
        self._seen["short_logs"] = self._seen["short_logs"] + 1 if is_short else 0
        if self._seen["short_logs"] >= (1 if is_last else PATIENCE):
            self._warn_once(
                "horizons",
                f"At update {updates:,}, imagined horizons have collapsed: the median is "
                f"{median:g}, and {cut:.0%} of the rollouts are cut off where the world model is "
                "unsure. Q then rests on guesses, and tends to be too high. Set "
                "rollouts.quantile=1, fit the world model for longer, or try SWDG.",
            )

    def _widen(self, name: str, value: float) -> None:
        low, high = self._seen[name]
        self._seen[name] = [min(low, value), max(high, value)]

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self.warnings:
            self.warnings[kind] = message
            log.warning("Warning: %s", message)


def warnings_of(folder: RunFolder) -> list[str]:
    """Return the warnings that a stored run has given so far."""
    if "warnings" in (result := folder.result() or {}):
        return list(result["warnings"])
    return list((folder.read(HEALTH_FILE) or {}).get("warnings", {}).values())


def divergence_of(folder: RunFolder) -> str | None:
    """Return a description of a stored run's divergence, or None if it did not diverge.

    If no result records this, as in an unfinished run or one from before 0.4, the last log decides.
    """
    result = folder.result() or {}
    if "divergence" in result:
        divergence: str | None = result["divergence"]
        return divergence
    state = folder.read(HEALTH_FILE) or {}
    gamma = state.get("gamma", folder.settings().get("gamma", 1))
    return Health((0, 0), gamma, q_outputs=q_outputs_of(folder), folder=folder).divergence


def q_outputs_of(folder: RunFolder) -> Sequence[str]:
    """Return the names under which a stored run may have logged Q."""
    with suppress(DamageError):
        return list((folder.read(HEALTH_FILE) or {}).get("q_outputs", Q_OUTPUTS))
    return Q_OUTPUTS
