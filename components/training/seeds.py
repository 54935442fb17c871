"""Independent random streams from one seed."""

import hashlib


def stream_seed(seed: int, purpose: str) -> int:
    """Return a 31-bit seed for `purpose`, unrelated to those of other purposes and seeds."""
    return int.from_bytes(hashlib.sha256(f"{seed} {purpose}".encode()).digest()[:4]) >> 1
