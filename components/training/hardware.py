"""Choose the device, the precision and whether to compile."""

import logging
from dataclasses import dataclass
from typing import Self

import torch

from offbeat.components.compiling.inductor import compile_graph
from offbeat.components.compiling.recording import Recording
from offbeat.components.errors import SettingError
from offbeat.components.free_memory import free_memory

GPU_ADVICE = "Check that the GPU is free and that this build of PyTorch supports it"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    """A run's device, precision and compilation, with every `auto` resolved.

    Choosing a GPU turns cuDNN's TF32 off for the whole process, so that an LSTM stays in float32.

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
        """Resolve each `auto`, and raise `SettingError` for a setting that cannot work here."""
        if precision not in ("auto", "fp32", "bf16"):
            raise SettingError(f"precision must be auto, fp32 or bf16, not {precision}.")
        if compile not in ("auto", True, False):
            raise SettingError(f"compile must be auto, true or false, not {compile}.")
        chosen = _best_device() if device == "auto" else _named_device(device)
        if chosen.type == "cuda":
            # Setting `cudnn.rnn.fp32_precision` instead would make `cudnn.flags()` raise an error.
            torch.backends.cudnn.allow_tf32 = False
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
        """The dtype of the hidden layers' matrix products, or None to leave them in float32."""
        return torch.bfloat16 if self.precision == "bf16" else None

    @property
    def captures(self) -> bool:
        """Whether steps of fixed shape are replayed as CUDA graphs."""
        return self.compile and self.device.type == "cuda"

    def free_memory(self) -> int:
        """Return the device's free bytes, including those that PyTorch has cached on a GPU."""
        if self.device.type == "cuda":
            reserved = torch.cuda.memory_reserved(self.device)
            cached = reserved - torch.cuda.memory_allocated(self.device)
            return torch.cuda.mem_get_info(self.device)[0] + cached
        return free_memory()

    def __str__(self) -> str:
        return f"{self.device}, {self.precision}, {'compiled' if self.compile else 'uncompiled'}"


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the device has native bfloat16 products. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    features = torch.cpu.get_capabilities()
    has_instructions = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return has_instructions and torch.backends.mkldnn.is_available()


def _best_device() -> torch.device:
    """Return the first GPU if PyTorch can compute on it, and otherwise the CPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if obstacle := _obstacle_to_computing(torch.device("cuda")):
        logger.warning("Running on the CPU: %s. %s.", obstacle, GPU_ADVICE)
        return torch.device("cpu")
    return torch.device("cuda")


def _named_device(name: str) -> torch.device:
    kind, _, index = name.partition(":")
    if kind == "mps":
        raise SettingError(
            f"device={name} is not supported: the optimisers, schedules and metrics keep float64 "
            "tensors on the device, and Apple's GPUs have no float64. Set device=cpu."
        )
    if name != "cpu" and not (name == "cuda" or (kind == "cuda" and index.isdecimal())):
        raise SettingError(f"device must be auto, cpu, cuda or cuda:N, not {name}.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise SettingError(
            f"device={name}, but PyTorch {torch.__version__} sees {torch.cuda.device_count()} "
            "GPUs. Install a CUDA build of PyTorch on a machine with one, or set device=cpu."
        )
    if kind == "cuda" and (obstacle := _obstacle_to_computing(torch.device(name))):
        raise SettingError(f"device={name}, but {obstacle}. {GPU_ADVICE}, or set device=cpu.")
    return torch.device(name)


def _obstacle_to_computing(device: torch.device) -> str | None:
    """Return why a test kernel fails, or None. PyTorch also lists GPUs that it has no code for."""
    try:
        torch.ones(1, device=device).exp().item()
    except RuntimeError as error:
        return f"PyTorch {torch.__version__} cannot compute on the GPU ({_first_line(error)})"
    return None


def _obstacle_to_compiling(device: torch.device) -> str | None:
    """Return why a test compilation fails (no compiler, Python headers or Triton), or None."""
    zeros = torch.zeros(64, device=device)
    with Recording([zeros]) as recording:
        result = zeros.exp() + 1
    try:
        compile_graph(recording.graph([result]), [zeros])(zeros)
    except (RuntimeError, OSError) as error:
        return f"torch.compile does not work here ({_first_line(error)})"
    return None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
