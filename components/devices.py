"""Where code for a CPU and for a GPU part ways."""

from torch import Tensor


def on_host(tensor: Tensor) -> bool:
    """Whether Python may look at its values. A GPU would have to stop, and a graph cannot."""
    return tensor.is_cpu
