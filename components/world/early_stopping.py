"""Early stopping for a world ensemble, member by member."""

from typing import Any

import torch
from tensordict import TensorDictBase

from offbeat.components.errors import SettingError
from offbeat.components.world.ensemble import WorldEnsemble
from offbeat.components.world.loss import WorldLoss


class EarlyStopping:
    """A record of each member's best weights, judged by its held-out error.

    Args:
        criterion: to improve, `"mse"` must fall by more than the fraction `min_gain`, and `"nll"`
            by more than that amount.
        patience: `finished` becomes true after this many steps in a row with no improved member.

    Example:
        >>> from offbeat.components import load_dataset, record
        >>> held_out = load_dataset(record("Pendulum-v1", steps=100))[:]
        >>> stopping = EarlyStopping(WorldLoss(WorldEnsemble(5, 3, 1)), held_out, patience=1)
        >>> stopping.step()["improved"], stopping.finished, stopping.ranked().count
        (0, True, 0)
    """

    def __init__(
        self,
        loss: WorldLoss,
        held_out: TensorDictBase,
        *,
        criterion: str = "mse",
        min_gain: float = 0.01,
        patience: int = 5,
    ) -> None:
        if criterion not in ("mse", "nll"):
            raise SettingError(f"criterion must be mse or nll, not {criterion}.")
        self.loss, self.held_out = loss, held_out
        self.criterion, self.min_gain, self.patience = criterion, min_gain, patience
        self.errors = self._measure()
        self._best = loss.world.select(torch.arange(loss.world.count))
        self._waited = 0
        self.has_improved = torch.zeros_like(self.errors, dtype=torch.bool)

    @property
    def finished(self) -> bool:
        return self._waited >= self.patience

    @torch.no_grad()
    def step(self) -> dict[str, float]:
        """Measure the held-out errors, save the members that improved, and return metrics."""
        errors = self._measure()
        required_gain = self.min_gain * (self.errors if self.criterion == "mse" else 1)
        improved = self.errors - errors > required_gain
        self.errors = torch.where(improved, errors, self.errors)
        self.has_improved |= improved
        pairs = zip(self._best.parameters(), self.loss.world.parameters(), strict=True)
        for best, current in pairs:
            best[improved] = current[improved]
        self._waited = 0 if improved.any() else self._waited + 1
        return {
            f"held_out_{self.criterion}": errors.mean().item(),
            f"best_{self.criterion}": self.errors.mean().item(),
            "improved": int(improved.sum()),
        }

    def ranked(self) -> WorldEnsemble:
        """Return the members at their best weights, best first. The first few are the elites.

        A member that never improved still has its random weights, so it is left out.
        """
        order = self.errors.argsort(stable=True)
        return self._best.select(order[self.has_improved[order]])

    @torch.no_grad()
    def _measure(self) -> torch.Tensor:
        return self.loss.member_errors(self.held_out)[self.criterion]

    def state_dict(self) -> dict[str, Any]:
        return {
            "best": self._best.state_dict(),
            "errors": self.errors,
            "waited": self._waited,
            "has_improved": self.has_improved,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._best.load_state_dict(state["best"])
        initial_errors = self.errors
        self.errors, self._waited = state["errors"].to(self.errors), state["waited"]
        if "has_improved" in state:
            self.has_improved.copy_(state["has_improved"])
        else:  # a checkpoint from before 0.4, whose run had the same initial weights as this one
            self.has_improved = ~torch.isclose(self.errors, initial_errors, rtol=1e-4)
