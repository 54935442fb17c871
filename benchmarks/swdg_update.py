"""Time a whole update at a preset's size, beside plain float32 autograd EDAC."""

import torch

from offbeat.components import Batches, Hardware, find_task, load_dataset, record
from offbeat.components.envs.spaces import spaces_of
from offbeat.components.training.hardware import has_bfloat16
from offbeat.pipelines.launch import load_preset
from offbeat.pipelines.swdg import make_agent
from offbeat.pipelines.swdg_settings import SWDGSettings
from plain_edac import PlainEDAC
from timing import Case, Tables, run

BASELINE = "plain EDAC, float32"
CASES = {
    "SWDG, float32": ["precision=fp32"],
    "SWDG, bfloat16": ["precision=bf16"],
    "SWDG, float32, uncompiled": ["precision=fp32", "compile=false"],
    "SWDG, float32, uncompiled, autograd": [
        "precision=fp32",
        "compile=false",
        "critics.gradient=autograd",
    ],
    "our EDAC, float32": ["precision=fp32", "algorithm=edac"],
}


def make_tables(preset: str, device: torch.device) -> Tables:
    """Each draws a batch, then steps every optimiser and the targets."""
    settings = load_preset("swdg", SWDGSettings, preset)
    spaces = spaces_of(find_task(str(settings.data.name)))
    sizes = (spaces.observation_size, spaces.action_size)
    dataset = load_dataset(record(str(settings.data.name), steps=20_000))
    batches = Batches(dataset[:], settings.train.batch_size, device=device)
    plain = PlainEDAC(settings.baselines.edac, *sizes).to(device)

    def baseline() -> None:
        batch = batches.sample()
        outcome = (batch["next", key] for key in ("reward", "observation", "terminated"))
        plain.update(batch["observation"], batch["action"], *outcome)

    def ours(overrides: list[str]) -> Case:
        case = load_preset("swdg", SWDGSettings, preset, overrides)
        hardware = Hardware.choose(str(device), case.precision, case.compile is not False)
        _, stepper = make_agent(case, *sizes, hardware)
        return lambda: stepper.update(batches.sample())

    cases = {
        name: ours(overrides)
        for name, overrides in CASES.items()
        if "precision=bf16" not in overrides or has_bfloat16(device)
    }
    return {"SWDG update": {BASELINE: baseline} | cases}


if __name__ == "__main__":
    run(__doc__, make_tables)
