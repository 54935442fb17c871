"""Fit a world ensemble, epoch by epoch, until no member improves.

The defaults are those of NEUBAY (Ni et al., arXiv 2512.04341).
"""

import shutil
from typing import Any

import torch
from tensordict import TensorDictBase

from offbeat.components.errors import DataError, SettingError
from offbeat.components.progress import progress_bar
from offbeat.components.training.run_folder import RunFolder
from offbeat.components.training.schedule import CosineDecay
from offbeat.components.training.seeds import stream_seed
from offbeat.components.training.stepper import GradientStepper
from offbeat.components.training.trainer import Intervals, OfflineTrainer
from offbeat.components.world.early_stopping import EarlyStopping
from offbeat.components.world.ensemble import WorldEnsemble
from offbeat.components.world.loss import WorldLoss
from offbeat.components.world.member_epochs import MemberEpochs

KEYS = ("observation", "action", ("next", "observation"), ("next", "reward"))
NO_LIMIT = 10**9  # epochs


class NothingLearnedError(DataError):
    """Too few members of a world ensemble improved on their random weights."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"{cause} Raise world.max_epochs or world.patience, try another world.lr, or check "
            "that the observations and actions say something of the next step."
        )
        self.cause = cause


def split(transitions: TensorDictBase, seed: int) -> tuple[TensorDictBase, TensorDictBase]:
    """Split the rows with a true next observation into training and min(20%, 1000) held out."""
    all_observed = torch.ones(len(transitions), 1, dtype=torch.bool)
    rows = transitions.get(("next", "observed"), all_observed)[:, 0].nonzero()[:, 0]
    if len(rows) < 5:
        raise DataError(f"A world model needs 5 steps with a known successor, not {len(rows)}.")
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))]
    held_out, columns = min(len(rows) // 5, 1000), transitions.select(*KEYS)
    return columns[rows[held_out:]], columns[rows[:held_out]]


class WorldTrainer(OfflineTrainer):
    """An `OfflineTrainer` of AdamW on `WorldLoss`, with `EarlyStopping` after each epoch.

    Args:
        transitions: raw logged steps, such as `dataset[:]`.
        decay: decay the learning rate to 0 on a cosine over `max_epochs`. The paper's is constant.
        standardize: first fit the world's scalers to the transitions.
        stopping: the arguments of `EarlyStopping`.
        options: the arguments of `OfflineTrainer`, such as `folder`.

    Example:
        >>> from offbeat.components import load_dataset, record
        >>> logged = load_dataset(record("Pendulum-v1", steps=1000))[:]
        >>> world = WorldEnsemble(8, 3, 1, hidden=[32])
        >>> trainer = WorldTrainer(world, logged, max_epochs=2, progress=False)
        >>> elites = trainer.fit().select(torch.arange(5))
    """

    def __init__(
        self,
        world: WorldEnsemble,
        transitions: TensorDictBase,
        *,
        batch_size: int = 256,
        lr: float = 1e-3,
        weight_decay: float = 5e-5,
        max_epochs: int | None = 1200,
        decay: bool = False,
        standardize: bool = True,
        stopping: dict[str, Any] | None = None,
        seed: int = 0,
        compile: bool = False,
        **options: Any,
    ) -> None:
        parts = split(transitions, stream_seed(seed, "held out"))
        if decay and max_epochs is None:
            raise SettingError("A learning rate can decay only over a given max_epochs.")
        if standardize:
            world.standardize(torch.cat(parts))
        training, held_out = (part.to(world.input_mean.device) for part in parts)
        self.epochs = MemberEpochs(training, world.count, batch_size, stream_seed(seed, "epochs"))
        loss = WorldLoss(world)
        self.stopping = EarlyStopping(loss, held_out, **stopping or {})
        optimizer = torch.optim.AdamW(world.parameters(), lr, weight_decay=weight_decay, fused=True)
        every = options.pop("every", Intervals())
        updates = (max_epochs or NO_LIMIT) * self.epochs.per_epoch
        schedule = [CosineDecay(optimizer, updates)] if decay else []
        super().__init__(
            GradientStepper(loss, [optimizer], schedule, compile=compile),
            self.epochs,
            updates=updates,
            every=Intervals(every.log, self.epochs.per_epoch, every.checkpoint),
            **options,
        )
        self.register_module("stopping", self.stopping)
        self._max_epochs, self._evaluated_at = max_epochs, 0

    def fit(self, elites: int = 1) -> WorldEnsemble:
        """Return the members that improved, at their best weights and ranked by held-out error.

        Raises `NothingLearnedError` if there are fewer of them than `elites`.
        """
        self.train()
        world = self.stopping.ranked()
        if world.count < elites:
            if self.folder:  # so that a new fit with other settings can use the folder
                shutil.rmtree(self.folder.checkpoints, ignore_errors=True)
            raise NothingLearnedError(
                f"The world model did not learn: {world.count} of its "
                f"{len(self.stopping.errors)} members improved on their random weights in "
                f"{self.updates:,} batches, and {elites} must."
            )
        return world

    def _resume(self, folder: RunFolder) -> None:
        super()._resume(folder)
        self._evaluated_at = self.updates
        self._end_if_finished()

    def _evaluate(self) -> dict[str, float]:
        if self.updates == self._evaluated_at:
            return {}
        self._evaluated_at, metrics = self.updates, self.stopping.step()
        self._end_if_finished()
        shown = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
        self._bar.set_postfix_str(f"epoch {self.updates // self.epochs.per_epoch}, {shown}", False)
        return {f"eval/{name}": value for name, value in metrics.items()}

    def _end_if_finished(self) -> None:
        if self.stopping.finished:
            self.total_frames = self.updates

    def _progress_bar(self) -> Any:
        """Return a bar that counts to `max_epochs`, so the time left is an upper bound."""
        total = self.total_frames if self._max_epochs else None
        return progress_bar(
            "World model", "batch", total, done=self.updates, show=self._show_progress
        )
