"""Batched matrix products, by the library that is fastest on this CPU."""

import torch
from torch import Tensor

_cpu = torch.cpu.get_capabilities()
# MKL, which PyTorch multiplies float32 with, leaves AVX-512 unused on AMD. oneDNN uses it.
PREFERS_ONEDNN = (
    "AMD" in _cpu["cpu_name"]
    and _cpu.get("avx512_f", False)
    and torch.backends.mkldnn.is_available()
)
MIN_SIDE = 64  # oneDNN takes longer to start


def product(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """left [m, B, I] @ right [m, I, O], for use outside autograd."""
    if PREFERS_ONEDNN and _suits_onednn(left, right):
        linear = torch.ops.mkldnn._linear_pointwise
        parts = [linear(x, w.T, None, "none", [], "") for x, w in zip(left, right, strict=True)]
        return parts[0][None] if len(parts) == 1 and out is None else torch.stack(parts, out=out)
    if out is None or out.dtype == left.dtype:
        return torch.bmm(left, right, out=out)
    return out.copy_(torch.bmm(left, right))


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    is_plain = left.is_cpu and left.dtype == torch.float32 and not torch.compiler.is_compiling()
    return is_plain and min(*left.shape[1:], right.shape[2]) >= MIN_SIDE
