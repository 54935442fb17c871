"""Choosing the device, the precision and whether to compile."""

import logging
from dataclasses import dataclass
from typing import Self

import torch

from offbeat.components.errors import SettingError
from offbeat.components.memory import free_memory

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    """Where and how to compute, with every `auto` settled.

    Example:
        >>> Hardware.choose(device="cpu", precision="fp32", compile=False)
        Hardware(device=device(type='cpu'), precision='fp32', compile=False)
    """

    device: torch.device
    precision: str
    compile: bool

    @classmethod
    def choose(
        cls, device: str = "auto", precision: str = "auto", compile: bool | str = "auto"
    ) -> Self:
        if precision not in ("auto", "fp32", "bf16"):
            raise SettingError(f"precision must be auto, fp32 or bf16, not {precision}.")
        if compile not in ("auto", True, False):
            raise SettingError(f"compile must be auto, true or false, not {compile}.")
        chosen = _device(device)
        if precision == "auto":
            precision = "bf16" if has_bfloat16(chosen) else "fp32"
        elif precision == "bf16" and not has_bfloat16(chosen):
            logger.warning("This device has no bfloat16 instructions: precision=fp32 is faster.")
        obstacle = _obstacle_to_compiling(chosen) if compile else None
        if obstacle and compile != "auto":
            raise SettingError(
                f"compile=true, but {obstacle}. Install a C++ compiler, or set compile=false."
            )
        if obstacle:
            logger.warning("Running uncompiled, which is slower: %s.", obstacle)
        return cls(chosen, precision, bool(compile) and not obstacle)

    @property
    def hidden_dtype(self) -> torch.dtype | None:
        return torch.bfloat16 if self.precision == "bf16" else None

    @property
    def captures(self) -> bool:
        """Whether fixed steps are replayed as CUDA graphs."""
        return self.compile and self.device.type == "cuda"

    def free_memory(self) -> int:
        if self.device.type == "cuda":
            unused = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(
                self.device
            )
            return torch.cuda.mem_get_info(self.device)[0] + unused
        return free_memory()

    def __str__(self) -> str:
        return f"{self.device}, {self.precision}, {'compiled' if self.compile else 'uncompiled'}"


def has_bfloat16(device: torch.device) -> bool:
    """Whether it multiplies bfloat16 in hardware. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    features = torch.cpu.get_capabilities()
    has_instructions = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return has_instructions and torch.backends.mkldnn.is_available()


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and not (name == "cuda" or (kind == "cuda" and index.isdecimal())):
        raise SettingError(f"device must be auto, cpu, cuda or cuda:N, not {name}.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise SettingError(
            f"device={name}, but PyTorch {torch.__version__} sees {torch.cuda.device_count()} "
            "GPUs. Install a CUDA build of PyTorch on a machine with one, or set device=cpu."
        )
    return torch.device(name)


def _obstacle_to_compiling(device: torch.device) -> str | None:
    """Compile one line, which finds a missing compiler, Python headers or Triton alike."""
    try:
        torch.compile(lambda x: x.exp() + 1, dynamic=False)(torch.zeros(64, device=device))
    except RuntimeError as error:
        return f"torch.compile does not work here ({str(error).strip().splitlines()[0]})"
    return None
