"""Adam for stacked critics, of which only those in the window move."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from offbeat.components import devices
from offbeat.components.errors import SettingError
from offbeat.components.kernels.slices import contiguous_slices
from offbeat.components.modules.window import SlidingWindow

State = dict[str, Tensor]
Stack = tuple[Tensor, Tensor, State]  # the weights, their gradient and their state
Betas = tuple[float, float]


class WindowedAdam(torch.optim.Optimizer):
    """Adam with separate state for each stacked critic, stepped only while it is in the window.

    A plain Adam would keep moving the other critics by momentum, though their gradient is zero.
    Here their weights, moments and step counts do not change. `compile` fuses the step on a GPU.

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
        *,
        compile: bool = False,
    ) -> None:
        self.window = window
        self._indexed_step = torch.compile(indexed_step, dynamic=False) if compile else indexed_step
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
            stacks = [
                (p.data, p.grad, self.state[p]) for p in group["params"] if p.grad is not None
            ]
            if stacks:
                first = stacks[0][0]
                adam_step = fused_step if devices.on_host(first) else self._indexed_step
                adam_step(
                    stacks, members.to(first.device), group["lr"], group["betas"], group["eps"]
                )
        return loss


def indexed_step(stacks: list[Stack], members: Tensor, lr: float, betas: Betas, eps: float) -> None:
    """Take an Adam step on each `stack[members]`, in tensor operations of fixed shapes."""
    for stack, grad, state in stacks:
        _step_stack(stack, grad[members], state, members, lr, betas, eps)


def _step_stack(
    stack: Tensor, grad: Tensor, state: State, members: Tensor, lr: float, betas: Betas, eps: float
) -> None:
    beta1, beta2 = betas
    step = state["step"][members] + 1
    exp_avg = state["exp_avg"][members].lerp_(grad, 1 - beta1)
    exp_avg_sq = state["exp_avg_sq"][members].lerp_(grad.square(), 1 - beta2)
    state["step"][members] = step
    state["exp_avg"][members] = exp_avg
    state["exp_avg_sq"][members] = exp_avg_sq

    step = step.double().view(-1, *[1] * (stack.ndim - 1))
    step_size = (lr / (1 - beta1**step)).to(stack.dtype)
    correction = (1 - beta2**step).rsqrt().to(stack.dtype)
    stack[members] -= step_size * exp_avg / (exp_avg_sq.sqrt() * correction + eps)


def fused_step(stacks: list[Stack], members: Tensor, lr: float, betas: Betas, eps: float) -> None:
    """Take the same step as `indexed_step`, in place, with PyTorch's fused Adam on views.

    Adjacent critics with equal step counts share one view.
    """
    params, grads, exp_avgs, exp_avg_sqs, state_steps = [], [], [], [], []
    critics = sorted(members.tolist())
    for stack, grad, state in stacks:
        steps = state["step"].clone()
        for rows in contiguous_slices(critics, steps.tolist()):
            params.append(stack[rows])
            grads.append(grad[rows])
            exp_avgs.append(state["exp_avg"][rows])
            exp_avg_sqs.append(state["exp_avg_sq"][rows])
            state_steps.append(steps[rows.start])
        state["step"][members] += 1
    adam(
        params=params,
        grads=grads,
        exp_avgs=exp_avgs,
        exp_avg_sqs=exp_avg_sqs,
        max_exp_avg_sqs=[],
        state_steps=state_steps,
        fused=True,
        amsgrad=False,
        beta1=betas[0],
        beta2=betas[1],
        lr=lr,
        weight_decay=0.0,
        eps=eps,
        maximize=False,
    )
