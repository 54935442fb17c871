"""Adam for stacked critics, of which only those in the window move."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from offbeat.components.errors import SettingError
from offbeat.components.modules.window import SlidingWindow

State = dict[str, Tensor]
Group = dict[str, Any]


class WindowedAdam(torch.optim.Optimizer):
    """One Adam for each critic in a stack, stepped only while that critic is in the window.

    A plain Adam would go on moving the others by momentum, though their gradient is zero. Here
    their weights, moments and step counts stay exactly as they are.

    Example:
        >>> from offbeat.components import SlidingWindow
        >>> stack = torch.zeros(4, requires_grad=True)
        >>> optimizer = WindowedAdam([stack], SlidingWindow(critics=4, size=2, stride=1), lr=0.5)
        >>> stack.sum().backward()
        >>> optimizer.step()
        >>> stack.detach()
        tensor([-0.5000, -0.5000,  0.0000,  0.0000])
    """

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[dict[str, Any]],
        window: SlidingWindow,
        lr: float = 3e-4,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        self.window = window
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        for stack in self.param_groups[-1]["params"]:
            if stack.shape[:1] != (self.window.critics,):
                raise SettingError(
                    f"WindowedAdam takes stacks of {self.window.critics} critics, not a parameter "
                    f"of shape {list(stack.shape)}. Give that one to another optimiser."
                )
            self.state[stack] = {
                "step": torch.zeros(len(stack), dtype=torch.float32, device=stack.device),
                "exp_avg": torch.zeros_like(stack),
                "exp_avg_sq": torch.zeros_like(stack),
            }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for stack, state in self.state.items():  # PyTorch leaves "step" where it was loaded
            state["step"] = state["step"].to(stack.device)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        members = self.window.active
        for group in self.param_groups:
            for stack in group["params"]:
                if stack.grad is not None:
                    # A GPU would have to stop to tell the host which critics to loop over.
                    adam_step = fused_step if stack.is_cpu else indexed_step
                    adam_step(stack, stack.grad, self.state[stack], members.to(stack.device), group)
        return loss


def indexed_step(stack: Tensor, grad: Tensor, state: State, members: Tensor, group: Group) -> None:
    """Adam on `stack[members]`, in tensor operations of fixed shapes."""
    (beta1, beta2), grad = group["betas"], grad[members]
    step = state["step"][members] + 1
    mean = state["exp_avg"][members].lerp_(grad, 1 - beta1)
    square = state["exp_avg_sq"][members].lerp_(grad.square(), 1 - beta2)
    state["step"][members] = step
    state["exp_avg"][members] = mean
    state["exp_avg_sq"][members] = square

    step = step.double().view(-1, *[1] * (stack.ndim - 1))
    rate = (group["lr"] / (1 - beta1**step)).to(stack.dtype)
    correction = (1 - beta2**step).rsqrt().to(stack.dtype)
    stack[members] -= rate * mean / (square.sqrt() * correction + group["eps"])


def fused_step(stack: Tensor, grad: Tensor, state: State, members: Tensor, group: Group) -> None:
    """The same in place, by PyTorch's fused Adam on a view of each member."""
    indices = members.tolist()

    def views(tensor: Tensor) -> list[Tensor]:
        rows = tensor.unbind()
        return [rows[index] for index in indices]

    adam(
        params=views(stack),
        grads=views(grad),
        exp_avgs=views(state["exp_avg"]),
        exp_avg_sqs=views(state["exp_avg_sq"]),
        max_exp_avg_sqs=[],
        state_steps=views(state["step"]),
        fused=True,
        amsgrad=False,
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        lr=group["lr"],
        weight_decay=0.0,
        eps=group["eps"],
        maximize=False,
    )
