"""A whole update as one CUDA graph."""

import warnings
from typing import Any

from tensordict import TensorDict, TensorDictBase
from torch.optim.lr_scheduler import LRScheduler
from torchrl.objectives import HardUpdate
from torchrl.trainers import OptimizationStepper

from offbeat.components.data.batches import Batches
from offbeat.components.errors import SettingError
from offbeat.components.kernels.cuda_graphs import CudaGraphFunction
from offbeat.components.training.stepper import PhasedStepper


class CapturedStepper(OptimizationStepper):
    """A stepper that runs losses, gradients, optimisers, targets and window as one CUDA graph.

    With `batches`, sampling is in the graph too, and the batch passed to `step` is ignored.
    All state that changes must be in tensors, including the learning rate, as in `CosineDecay`.
    """

    def __init__(self, stepper: PhasedStepper, batches: Batches | None = None) -> None:
        for part in stepper.after:
            if isinstance(part, LRScheduler | HardUpdate):
                raise SettingError(
                    f"{type(part).__name__} counts in Python, which a graph does not run. Use "
                    "CosineDecay or SoftUpdate, or capture=False."
                )
        if any(phase.every > 1 for phase in stepper.phases):
            raise SettingError("A graph runs every phase at every update. Set capture=False.")
        self.stepper, self._batches = stepper, batches
        self._replayed: CudaGraphFunction | None = None

    def step(self, trainer: Any, sub_batch: TensorDictBase) -> TensorDictBase:
        if self._replayed is None:
            device = next(self.stepper.loss.parameters()).device
            if device.type == "cuda":
                self._make_capturable()
            generators = [self._batches.generator] if self._batches else []
            self._replayed = CudaGraphFunction(
                self._update, device, generators, self.stepper.loss.zero_grad
            )
        return self._replayed(sub_batch)

    def _make_capturable(self) -> None:
        for optimizer in self.stepper.optimizers:
            for group in optimizer.param_groups:
                group["capturable"] = True
            for parameter, state in optimizer.state.items():
                if "step" in state:
                    state["step"] = state["step"].to(parameter.device)

    def _update(self, batch: TensorDictBase) -> TensorDictBase:
        batch = self._batches.sample() if self._batches else batch
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")  # during the warm-up
            return TensorDict(self.stepper.update(batch))

    def state_dict(self) -> dict[str, Any]:
        return self.stepper.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._replayed = None  # an optimiser replaces the tensors that the graph holds
        self.stepper.load_state_dict(state_dict)
