"""The shape in which a source gave its observations, before they were flattened."""

from typing import TypeAlias

# One array's shape without the rows: () for a single number, (4, 3) for four stacked readings.
# Or a dictionary of these, perhaps nested, in the order in which its entries are joined. Each
# array is flattened in C order.
Shape: TypeAlias = tuple[int, ...] | dict[str, "Shape"]
