"""Time a whole update at a preset's size, beside plain float32 autograd EDAC."""

from functools import cache, partial

import torch
from tensordict import TensorDictBase

from offbeat.components import Batches, Hardware, load_dataset, record
from offbeat.components.training.hardware import has_bfloat16
from offbeat.pipelines import SWDG
from plain_edac import PlainEDAC
from timing import Case, Tables, run, updating

# Each adds one thing to the one before.
CASES = {
    "our EDAC, autograd": "algorithm=edac critics.gradient=autograd",
    "our EDAC": "algorithm=edac",
    "SWDG": "",
    "SWDG, bfloat16": "precision=bf16",
}


@cache
def random_steps(task: str | None) -> TensorDictBase:
    return load_dataset(record(str(task), steps=20_000))[:]


def setting(
    preset: str, overrides: str, device: torch.device
) -> tuple[SWDG, Batches, tuple[int, int]]:
    settings = SWDG.preset(preset, *["precision=fp32", *overrides.split()])
    logged = random_steps(settings.data.name)
    sizes = (logged["observation"].shape[1], logged["action"].shape[1])
    return settings, Batches(logged, settings.train.batch_size, device=device), sizes


def plain(preset: str, device: torch.device) -> Case:
    settings, batches, sizes = setting(preset, "", device)
    agent = PlainEDAC(settings.baselines.edac, *sizes).to(device)

    def update() -> None:
        batch = batches.sample()
        outcome = (batch["next", key] for key in ("reward", "observation", "terminated"))
        agent.update(batch["observation"], batch["action"], *outcome)

    return update


def ours(preset: str, overrides: str, device: torch.device) -> Case:
    settings, batches, sizes = setting(preset, overrides, device)
    hardware = Hardware.choose(str(device), settings.precision, settings.compile is not False)
    return updating(settings.make_learner(*sizes, hardware)[1], batches, hardware.captures)


def make_tables(preset: str, device: torch.device) -> Tables:
    """Each draws a batch, then steps every optimiser and the targets."""
    cases = {
        name: partial(ours, preset, overrides, device)
        for name, overrides in CASES.items()
        if "bf16" not in overrides or has_bfloat16(device)
    }
    return {"SWDG update": {"plain EDAC": partial(plain, preset, device)} | cases}


if __name__ == "__main__":
    run(__doc__, make_tables)
