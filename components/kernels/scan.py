"""The LRU's parallel scan: hₜ = keepₜ λ hₜ₋₁ + xₜ for complex λ, in O(T) work and O(log T) depth.

The scan is one opaque operator to `torch.compile`, which generates no code for complex numbers.
Outside the operator, a complex number is a (real, imaginary) pair in the last dimension.
"""

from typing import Any

import torch
from torch import Tensor


def _scan(gain: Tensor, drive: Tensor) -> Tensor:
    """Solve hₜ = gainₜ hₜ₋₁ + driveₜ: pair the steps, recurse for odd t, then fill in even t."""
    states = drive.clone()
    if len(drive) > 1:
        odd_gain = gain[1::2]
        pair_drive = torch.addcmul(drive[1::2], odd_gain, drive[:-1:2])
        states[1::2] = _scan(odd_gain * gain[:-1:2], pair_drive)
        states[2::2].addcmul_(gain[2::2], states[1:-1:2])
    return states


@torch.library.custom_op("offbeat::linear_scan", mutates_args=())
def linear_scan(decay: Tensor, drive: Tensor, keep: Tensor) -> Tensor:
    """Return h [T, K, 2], given λ [K, 2], x [T, K, 2] and keep [T], 0 where an episode starts."""
    gain = torch.view_as_complex(decay.contiguous()) * keep[:, None]
    return torch.view_as_real(_scan(gain, torch.view_as_complex(drive.contiguous())))


@linear_scan.register_fake
def _fake_linear_scan(decay: Tensor, drive: Tensor, keep: Tensor) -> Tensor:
    return drive.new_empty(drive.shape)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], inputs[2], output)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
    """Return ∂L/∂λ = Σ ∂L/∂xₜ conj(hₜ₋₁), and ∂L/∂x: the same scan in reverse, with conj(λ)."""
    decay, keep, states = ctx.saved_tensors
    conjugate = torch.stack([decay[:, 0], -decay[:, 1]], dim=-1)
    drive_grad = linear_scan(conjugate, grad.flip(0), keep.roll(-1).flip(0)).flip(0)
    real, imaginary = drive_grad[1:].unbind(-1)
    past_real, past_imaginary = (states[:-1] * keep[1:, None, None]).unbind(-1)
    decay_grad = [
        (real * past_real + imaginary * past_imaginary).sum(0),
        (imaginary * past_real - real * past_imaginary).sum(0),
    ]
    return torch.stack(decay_grad, dim=-1), drive_grad, None


linear_scan.register_autograd(_backward, setup_context=_save)
