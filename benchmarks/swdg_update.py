"""Time a whole update at a preset's size, beside plain float32 autograd EDAC."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

from offbeat.components import Batches, Hardware, find_task, load_dataset, record
from offbeat.components.envs.spaces import spaces_of
from offbeat.components.training.hardware import has_bfloat16
from offbeat.pipelines.launch import load_preset
from offbeat.pipelines.swdg import make_agent
from offbeat.pipelines.swdg_settings import SWDGSettings
from plain_edac import PlainEDAC

Update = Callable[[], object]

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


def make_updates(preset: str, device: torch.device) -> dict[str, Update]:
    """Each draws a batch, then steps every optimiser and the targets."""
    settings = load_preset("swdg", SWDGSettings, preset)
    spaces = spaces_of(find_task(settings.data.name))
    sizes = (spaces.observation_size, spaces.action_size)
    dataset = load_dataset(record(settings.data.name, steps=20_000))
    batches = Batches(dataset[:], settings.train.batch_size, device=device)
    plain = PlainEDAC(settings.baselines.edac, *sizes).to(device)

    def baseline() -> None:
        batch = batches.sample()
        outcome = (batch["next", key] for key in ("reward", "observation", "terminated"))
        plain.update(batch["observation"], batch["action"], *outcome)

    def ours(overrides: list[str]) -> Update:
        case = load_preset("swdg", SWDGSettings, preset, overrides)
        hardware = Hardware.choose(str(device), case.precision, case.compile is not False)
        _, stepper = make_agent(case, *sizes, hardware)
        return lambda: stepper.update(batches.sample())

    return {BASELINE: baseline} | {
        name: ours(overrides)
        for name, overrides in CASES.items()
        if "precision=bf16" not in overrides or has_bfloat16(device)
    }


def measure(
    updates: dict[str, Update], device: torch.device, rounds: int, seconds: float
) -> dict[str, list[float]]:
    """Milliseconds an update in each round. The cases take turns, so drift falls on all alike."""

    def timed(update: Update, count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            update()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return (time.perf_counter() - start) / count

    counts = {}
    for name, update in updates.items():
        timed(update, 3)  # compiles
        counts[name] = max(2, round(seconds / timed(update, 2)))
    times: dict[str, list[float]] = {name: [] for name in updates}
    for _ in range(rounds):
        for name, update in updates.items():
            times[name].append(1000 * timed(update, counts[name]))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="hopper_medium")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=3.0, help="for each case in each round")
    parser.add_argument("--output", type=Path, help="also write the times there, as JSON")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    device = Hardware.choose(arguments.device, compile=False).device
    updates = make_updates(arguments.preset, device)
    times = measure(updates, device, arguments.rounds, arguments.seconds)

    if device.type == "cuda":
        machine = torch.cuda.get_device_name(device)
    else:
        machine = f"{torch.cpu.get_capabilities()['cpu_name']}, {torch.get_num_threads()} threads"
    print(f"{arguments.preset} on {machine}, PyTorch {torch.__version__}\n")
    print("| Case | ms an update | Speed-up (range over rounds) |\n| --- | --- | --- |")
    for name, own in times.items():
        ratios = [base / time for base, time in zip(times[BASELINE], own, strict=True)]
        speed_up = f"{statistics.median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"
        print(f"| {name} | {statistics.median(own):.1f} | {speed_up} |")
    if not has_bfloat16(device):
        print("\nbfloat16 was not timed: this device has no instructions for it.")
    if arguments.output:
        rounded = {name: [round(time, 2) for time in own] for name, own in times.items()}
        report = {"preset": arguments.preset, "machine": machine, "torch": torch.__version__}
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        arguments.output.write_text(json.dumps(report | {"milliseconds": rounded}, indent=2) + "\n")


if __name__ == "__main__":
    main()
