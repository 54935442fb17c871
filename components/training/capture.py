"""A whole update as one CUDA graph."""

from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.trainers import OptimizationStepper

from offbeat.components.data.batches import Batches
from offbeat.components.errors import SettingError
from offbeat.components.graphs import Replayed
from offbeat.components.training.stepper import PhasedStepper


class CapturedStepper(OptimizationStepper):
    """The losses, their gradients, the optimisers, the targets and the window, in one launch.

    With `batches`, drawing the batch is in the graph too, and the batch that is given is ignored.
    A learning rate that is to change must be a tensor, as under `CosineDecay`.
    """

    def __init__(self, stepper: PhasedStepper, batches: Batches | None = None) -> None:
        if any(isinstance(part, torch.optim.lr_scheduler.LRScheduler) for part in stepper.after):
            raise SettingError("PyTorch's schedules run on the host. Use CosineDecay, or no graph.")
        self.stepper, self._batches = stepper, batches
        device = next(stepper.loss.parameters()).device
        generators = [batches.generator] if batches else []
        self._replayed = Replayed(self._update, device, generators, stepper.loss.zero_grad)

    def step(self, trainer: Any, sub_batch: TensorDictBase) -> TensorDictBase:
        return self._replayed(sub_batch)

    def _update(self, batch: TensorDictBase) -> TensorDictBase:
        for optimizer in self.stepper.optimizers:  # here, since a checkpoint sets them too
            for group in optimizer.param_groups:
                group["capturable"] = self._replayed.device.type == "cuda"
        return TensorDict(self.stepper.update(self._batches.sample() if self._batches else batch))

    def state_dict(self) -> dict[str, Any]:
        return self.stepper.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.stepper.load_state_dict(state_dict)
