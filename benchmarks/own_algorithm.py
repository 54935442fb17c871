"""Time the update of a user's algorithm, the TD3+BC of the guide, with and without compiling."""

import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from swdg_update import setting
from timing import Case, Tables, run, updating

sys.path.append(str(Path(__file__).parents[1] / "examples"))


def td3_bc(preset: str, compile: bool, device: torch.device) -> Case:
    from my_td3_bc import MyTD3BC

    _, batches, (observations, actions) = setting(preset, "", device)
    stand_in: Any = SimpleNamespace(
        observation_size=observations, action_size=actions, device=device, batches=list
    )
    stepper = MyTD3BC().build(stand_in).stepper
    stepper.compile = compile
    update = updating(stepper, batches, capture=False)
    return lambda: (update(), update())


def make_tables(preset: str, device: torch.device) -> Tables:
    cases = {f"compile={on}": partial(td3_bc, preset, on, device) for on in (False, True)}
    return {"Two updates, one of them with the actor's": cases}


if __name__ == "__main__":
    run(__doc__, make_tables)
