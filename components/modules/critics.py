"""An ensemble behind a sliding window, as a TensorDict module."""

from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from offbeat.components.errors import SettingError
from offbeat.components.modules.ensemble import Ensemble, StackedEnsemble
from offbeat.components.modules.window import SlidingWindow

UPDATES_WITHOUT_A_STEP = 3


class WindowedEnsemble(TensorDictModuleBase):
    """A value operator that computes the m critics in the window, and no others.

    Args:
        ensemble: the N critics: an `Ensemble`, or a list of modules for `StackedEnsemble`.
        window: says which critics work. Each method also takes other `members` in its place.
        in_keys: the keys of the observation and of the action.
        out_key: where `forward` writes Q, of shape [..., m, 1].

    Example:
        >>> import torch
        >>> from tensordict import TensorDict
        >>> from offbeat.components import FastReluEnsemble, SlidingWindow
        >>> critics = WindowedEnsemble(FastReluEnsemble(10, 11, 3), SlidingWindow(10, 6, 4))
        >>> batch = TensorDict(observation=torch.zeros(8, 11), action=torch.zeros(8, 3))
        >>> critics(batch)["state_action_value"].shape, critics.minimum(batch).shape
        (torch.Size([8, 6, 1]), torch.Size([8, 1]))
    """

    def __init__(
        self,
        ensemble: Ensemble | Sequence[nn.Module],
        window: SlidingWindow,
        in_keys: Sequence[NestedKey] = ("observation", "action"),
        out_key: NestedKey = "state_action_value",
    ) -> None:
        super().__init__()
        self.ensemble = ensemble if isinstance(ensemble, Ensemble) else StackedEnsemble(ensemble)
        if self.ensemble.count != window.critics:
            raise SettingError(
                f"The window slides over {window.critics} critics, "
                f"but the ensemble has {self.ensemble.count}."
            )
        self.window = window
        self._seen_weights: set[float] = set()
        self.in_keys, self.out_keys = list(in_keys), [out_key]

    def forward(self, tensordict: TensorDictBase, members: Tensor | None = None) -> TensorDictBase:
        value = self.ensemble(*self._arguments(tensordict, members))
        return tensordict.set(self.out_keys[0], self._batch_first(value[..., None], tensordict))

    def with_action_gradient(
        self, tensordict: TensorDictBase, members: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return Q [..., m, 1] and ∂Q/∂a [..., m, A]. A loss may use both."""
        value, gradient = self.ensemble.with_action_gradient(*self._arguments(tensordict, members))
        value = self._batch_first(value[..., None], tensordict)
        return value, self._batch_first(gradient, tensordict)

    def minimum(self, tensordict: TensorDictBase, members: Tensor | None = None) -> Tensor:
        """Return the minimum Q [..., 1]. Its gradient reaches the action, and never the critics."""
        min_q = self.ensemble.minimum(*self._arguments(tensordict, members))
        return min_q.reshape(*tensordict[self.in_keys[1]].shape[:-1], 1)

    def _arguments(
        self, tensordict: TensorDictBase, members: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        if not (self.window.is_stepped or torch.compiler.is_compiling()):
            self._refuse_frozen_window()
        observation, action = (tensordict[key] for key in self.in_keys)
        members = self.window.active if members is None else members
        return (
            observation.reshape(-1, observation.shape[-1]),
            action.reshape(-1, action.shape[-1]),
            members.to(action.device),
        )

    def _refuse_frozen_window(self) -> None:
        """Raise once the weights have changed several times while nothing moved the window."""
        weight = next(self.parameters(), None)  # there is none while target weights are swapped in
        if (
            weight is not None
            and weight.requires_grad
            and not torch._C._are_functorch_transforms_active()
        ):
            self._seen_weights.add(weight.detach().sum().item())
        if len(self._seen_weights) > UPDATES_WITHOUT_A_STEP:
            raise SettingError(
                "The critics are being trained, and their window has never moved, so the others "
                "would stay random. Put the window in a stepper's `after`, call "
                "window.register(trainer) on a TorchRL trainer, or call window.step() yourself."
            )

    def _batch_first(self, stacked: Tensor, tensordict: TensorDictBase) -> Tensor:
        """Reshape [m, B, X] to [..., m, X]."""
        batch_shape = tensordict[self.in_keys[1]].shape[:-1]
        return stacked.transpose(0, 1).reshape(*batch_shape, len(stacked), -1)
