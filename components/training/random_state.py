"""The global random streams of a run, in a form that resumes on any machine."""

import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torchrl.checkpoint import GlobalRNGState

from offbeat.components.devices import restore_generator

ON_HOST = ("python", "numpy", "torch_cpu")


class RandomState(GlobalRNGState):
    """The streams of Python, NumPy and PyTorch, with that of no GPU but the run's own `device`."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def seed(self, seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index or 0].manual_seed(seed)

    def state_dict(self) -> dict[str, Any]:
        everything = super().state_dict()
        state = {name: everything[name] for name in ON_HOST}
        if self.device.type == "cuda":
            state["torch_cuda"] = [torch.cuda.get_rng_state(self.device)]
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict({name: state_dict[name] for name in ON_HOST})
        if self.device.type == "cuda":
            index = self.device.index or 0
            # Before 0.4 the list has every visible GPU's. A run that began on a CPU has none.
            stored = state_dict.get("torch_cuda", [state_dict["torch_cpu"]])
            restore_generator(torch.cuda.default_generators[index], stored[index % len(stored)])
