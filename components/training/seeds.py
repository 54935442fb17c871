"""Independent random streams from one seed."""

import hashlib


def stream_seed(seed: int, purpose: str) -> int:
    """Return a 31-bit seed for `purpose`, unrelated to those of other purposes and seeds.

    Example:
        >>> stream_seed(0, "batches") == stream_seed(0, "batches") != stream_seed(0, "evaluation")
        True
    """
    return int.from_bytes(hashlib.sha256(f"{seed} {purpose}".encode()).digest()[:4]) >> 1
