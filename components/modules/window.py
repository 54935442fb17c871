"""Which critics work at each update (the SWDG paper's Eq. 1 and 2)."""

from typing import Any

import torch
from torch import Tensor

from offbeat.components.errors import SettingError


class SlidingWindow:
    """A window of `size` among `critics` critics, which moves by `stride` at each `step()`.

    Like a learning-rate schedule, it is stepped after the optimisers and has a `state_dict`.
    Its position is a tensor and its sets have fixed sizes, so moving it recompiles nothing.

    Example:
        >>> window = SlidingWindow(critics=6, size=4, stride=2)
        >>> window.step()
        >>> window.active.tolist(), window.entering.tolist(), window.previous.tolist()
        ([2, 3, 4, 5], [4, 5], [0, 1, 2, 3])
    """

    def __init__(
        self, critics: int, size: int, stride: int, device: torch.device | str | None = None
    ) -> None:
        if not 1 <= size <= critics:
            raise SettingError(f"The window must hold 1 to {critics} critics, not {size}.")
        if stride < 0:
            raise SettingError(f"The window's stride must be 0 or more, not {stride}.")
        self.critics, self.size, self.stride = critics, size, stride
        # Whether anything moves it. `WindowedEnsemble` refuses to be trained while nothing does.
        self.is_stepped = size == critics or stride % critics == 0
        self._start = torch.zeros((), dtype=torch.int64, device=device)
        self._places = torch.arange(size, device=device)
        # The critic at place p stood at place p + stride of the window before.
        new_places = [place for place in range(size) if (place + stride) % critics >= size]
        self._new_places = torch.tensor(new_places or range(size), device=device)

    @property
    def active(self) -> Tensor:
        """W = {(t·k + p) mod N : p < m}."""
        return (self._start + self._places) % self.critics

    @property
    def previous(self) -> Tensor:
        """The window of update t − 1, also at t = 0."""
        return (self._start - self.stride + self._places) % self.critics

    @property
    def entering(self) -> Tensor:
        """The critics of W that were not in the previous window, or W if there are none."""
        return (self._start + self._new_places) % self.critics

    def step(self) -> None:
        self.is_stepped = True
        self._start.add_(self.stride).remainder_(self.critics)

    def register(self, trainer: Any, name: str = "window") -> None:
        """Have one of TorchRL's own trainers step this window after each update, and save it."""
        self.is_stepped = True
        trainer.register_op("post_optim", self.step)
        trainer.register_module(name, self)

    def state_dict(self) -> dict[str, Tensor]:
        return {"start": self._start.clone()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._start.copy_(state["start"])
