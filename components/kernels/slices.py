"""Turn a set of critics into slices, so that a kernel can work on views of a stack."""

from collections.abc import Iterator, Sequence
from itertools import groupby


def contiguous_slices(critics: Sequence[int], labels: Sequence[object]) -> Iterator[slice]:
    """Yield `critics` in order, as slices of consecutive indices with equal entries in `labels`."""
    for _, run in groupby(enumerate(critics), lambda at: (at[1] - at[0], labels[at[1]])):
        neighbours = [critic for _, critic in run]
        yield slice(neighbours[0], neighbours[-1] + 1)
