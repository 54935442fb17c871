"""What `train` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from offbeat.components.policies.policy_file import load_policy


@dataclass(frozen=True)
class Result:
    """A finished run.

    Attributes:
        record: the content of `result.json`. None if the run trained no agent.

    Example:
        >>> result = train(algorithm, "hopper-medium-v2")  # doctest: +SKIP
        >>> result.score, result.policy.act(observation)  # doctest: +SKIP
    """

    folder: Path
    record: dict[str, Any] | None = field(repr=False)
    notes: Sequence[str] = field(default=(), repr=False)

    @property
    def score(self) -> float | None:
        """The last policy's normalised score. None without reference returns or an evaluation."""
        return (self.record or {}).get("score")

    @property
    def episode_return(self) -> float | None:
        """The last policy's mean return. None without an evaluation."""
        return (self.record or {}).get("return")

    @property
    def diverged(self) -> bool:
        return bool((self.record or {}).get("diverged"))

    @cached_property
    def policy(self) -> Any:
        """The last policy, as `load_policy` gives it."""
        return load_policy(self.folder)

    def __str__(self) -> str:
        if (record := self.record) is None:
            return "\n".join(self.notes)
        figures = [
            f"{key} {record[key]:.1f}" for key in ("return", "score") if record[key] is not None
        ]
        lines = [
            f"{record['updates']:,} updates on {record['dataset']['description']}: "
            f"{', '.join(figures) or 'not evaluated'}. The policy is in {self.folder}"
        ]
        if record.get("unscored"):
            lines.append(f"It has no simulator to be scored in. {record['unscored']}")
        if self.diverged:
            lines.append(f"This run diverged, so do not rely on its policy. {record['divergence']}")
        elif record.get("warnings"):
            lines.append("This run gave a warning, which result.json repeats.")
        return "\n".join([*lines, *self.notes])
