"""Adam for stacked critics, of which only those in the window move."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op
from torch.optim.adam import adam

from offbeat.components import devices
from offbeat.components.errors import SettingError
from offbeat.components.kernels.slices import contiguous_slices
from offbeat.components.modules.window import SlidingWindow

STATE = ("exp_avg", "exp_avg_sq", "step")
MASKED_CRITICS = 10  # beyond so many, a CPU's step is bound by memory, and skips the resting ones


class WindowedAdam(torch.optim.Optimizer):
    """Adam with separate state for each stacked critic, stepped only while it is in the window.

    A plain Adam would keep moving the other critics by momentum, though their gradient is zero.
    Here their weights, moments and step counts do not change.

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
        for group in self.param_groups:
            if stacks := [stack for stack in group["params"] if stack.grad is not None]:
                self._step_stacks(stacks, group)
        return loss

    def _step_stacks(self, stacks: list[Any], group: dict[str, Any]) -> None:
        members = self.window.active.to(stacks[0].device)
        rate = group["lr"] * torch.ones((), dtype=torch.float64, device=members.device)
        weights, grads = [stack.data for stack in stacks], [stack.grad for stack in stacks]
        state = [[self.state[stack][name] for stack in stacks] for name in STATE]
        options = (members, rate, *group["betas"], group["eps"])
        # A masked step passes over every critic, but a compiler fuses it with its neighbours.
        is_fused = torch.compiler.is_compiling() and self.window.critics <= MASKED_CRITICS
        if is_fused or not devices.on_host(members):
            masked_step(weights, grads, *state, *options)  # type: ignore[arg-type]
        else:
            # In a graph, the resting critics' zero gradients are then never formed.
            sliced_step(
                weights, [grad.index_select(0, members) for grad in grads], *state, *options
            )


def masked_step(
    stacks: list[Tensor],
    grads: list[Tensor],
    exp_avgs: list[Tensor],
    exp_avg_sqs: list[Tensor],
    steps: list[Tensor],
    members: Tensor,
    lr: Tensor,
    beta1: float,
    beta2: float,
    eps: float,
) -> None:
    """Take an Adam step on each `stack[members]`, in tensor operations of fixed shapes."""
    critics = torch.arange(len(stacks[0]), device=members.device)
    is_member = (critics[:, None] == members).sum(1)
    for stack, grad, exp_avg, exp_avg_sq, step in zip(
        stacks, grads, exp_avgs, exp_avg_sqs, steps, strict=True
    ):
        count = step.add_(is_member).double().clamp(min=1)
        factors = (is_member, is_member * lr / (1 - beta1**count), (1 - beta2**count).rsqrt())
        gate, step_size, correction = (
            factor.to(stack.dtype).view(-1, *[1] * (stack.ndim - 1)) for factor in factors
        )
        exp_avg += gate * (1 - beta1) * (grad - exp_avg)
        exp_avg_sq += gate * (1 - beta2) * (grad.square() - exp_avg_sq)
        stack -= step_size * exp_avg / (exp_avg_sq.sqrt() * correction + eps)


@custom_op("offbeat::sliced_adam", mutates_args=("stacks", "exp_avgs", "exp_avg_sqs", "steps"))
def sliced_step(
    stacks: list[Tensor],
    grads: list[Tensor],
    exp_avgs: list[Tensor],
    exp_avg_sqs: list[Tensor],
    steps: list[Tensor],
    members: Tensor,
    lr: Tensor,
    beta1: float,
    beta2: float,
    eps: float,
) -> None:
    """Take the same step as `masked_step` with PyTorch's fused Adam, on views of the members.

    `grads` are the members' alone. Adjacent critics with equal step counts share one view.
    """
    critics, views, counts = members.tolist(), [], []
    for stack, grad, *moments, step in zip(
        stacks, grads, exp_avgs, exp_avg_sqs, steps, strict=True
    ):
        before = step.clone()
        slices = list(contiguous_slices(critics, before.tolist()))
        for rows, part in zip(slices, grad.split([s.stop - s.start for s in slices]), strict=True):
            views.append([stack[rows], part.contiguous(), *(moment[rows] for moment in moments)])
            counts.append(before[rows.start])
        step[members] += 1
    params, grads, exp_avgs, exp_avg_sqs = map(list, zip(*views, strict=True))
    adam(
        params,
        grads,
        exp_avgs,
        exp_avg_sqs,
        [],
        counts,
        fused=True,
        amsgrad=False,
        beta1=beta1,
        beta2=beta2,
        lr=lr.item(),
        weight_decay=0.0,
        eps=eps,
        maximize=False,
    )
