"""Time an SWDG update for several windows m and ensembles N, as in the paper's Figure 3."""

from functools import partial

import torch

from swdg_update import ours
from timing import Tables, run

SHAPES = ((50, 30), (100, 30), (500, 30), (50, 10), (50, 20), (50, 40))


def make_tables(preset: str, device: torch.device) -> Tables:
    cases = {
        f"N = {count}, m = {size}": partial(
            ours,
            preset,
            f"critics.count={count} window.rate={size / count} window.stride=10",
            device,
        )
        for count, size in SHAPES
    }
    return {"SWDG update, stride 10": cases}


if __name__ == "__main__":
    run(__doc__, make_tables)
