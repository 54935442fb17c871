"""Float32 matrix products at full speed on AMD's processors.

PyTorch gives them to MKL, which keeps its AVX-512 kernels for Intel's. It gives them to oneDNN once
they are allowed to round to bfloat16. oneDNN does that only with AMX, so without AMX the products
stay float32 and take half as long.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch


def fast_products() -> AbstractContextManager[None]:
    """Return a context in which float32 products take the faster library, at the same precision."""
    return float32_products("bf16") if _onednn_is_faster_and_exact() else nullcontext()


@contextmanager
def float32_products(allowed_precision: str) -> Iterator[None]:
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, allowed_precision
    try:
        yield
    finally:
        matmul.fp32_precision = before


@cache
def _onednn_is_faster_and_exact() -> bool:
    features = torch.cpu.get_capabilities()
    is_amd = "AMD" in features.get("cpu_name", "") and features.get("avx512_bf16")
    if not is_amd or features.get("amx_bf16") or not torch.backends.mkldnn.is_available():
        return False
    needs_every_bit = torch.full((2, 256, 256), 1 + 2**-23, dtype=torch.float32, device="cpu")
    with float32_products("bf16"):
        product = needs_every_bit @ torch.eye(256).to(needs_every_bit).repeat(2, 1, 1)
    return torch.equal(product, needs_every_bit)
