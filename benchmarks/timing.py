"""Timing cases side by side, for every benchmark."""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

from offbeat.components import Hardware
from offbeat.components.training.hardware import has_bfloat16

Case = Callable[[], object]
Tables = Mapping[str, Mapping[str, Case]]  # the first case of each table is its baseline


def measure(
    cases: Mapping[str, Case], device: torch.device, rounds: int, seconds: float
) -> dict[str, list[float]]:
    """Milliseconds a call in each round. The cases take turns, so drift falls on all alike."""

    def timed(case: Case, count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            case()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return (time.perf_counter() - start) / count

    for case in 2 * list(cases.values()):  # twice, since one case can make another recompile
        timed(case, 2)
    counts = {name: max(2, round(seconds / timed(case, 2))) for name, case in cases.items()}
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, case in cases.items():
            times[name].append(1000 * timed(case, counts[name]))
    return times


def run(description: str, make_tables: Callable[[str, torch.device], Tables]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--preset", default="hopper_medium")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=2.0, help="for each case in each round")
    parser.add_argument("--output", type=Path, help="also write the times there, as JSON")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    device = Hardware.choose(arguments.device, compile=False).device
    if device.type == "cuda":
        machine = torch.cuda.get_device_name(device)
    else:
        machine = f"{torch.cpu.get_capabilities()['cpu_name']}, {torch.get_num_threads()} threads"
    print(f"{arguments.preset} on {machine}, PyTorch {torch.__version__}")
    results = {}
    for title, cases in make_tables(arguments.preset, device).items():
        torch.compiler.reset()  # each table has the whole limit on recompiling
        results[title] = times = measure(cases, device, arguments.rounds, arguments.seconds)
        print(f"\n| {title} | ms | Speed-up (range over rounds) |\n| --- | --- | --- |")
        for name, own in times.items():
            ratios = [base / ms for base, ms in zip(next(iter(times.values())), own, strict=True)]
            speed_up = f"{statistics.median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"
            print(f"| {name} | {statistics.median(own):.1f} | {speed_up} |", flush=True)
    if not has_bfloat16(device):
        print("\nbfloat16 was not timed: this device has no instructions for it.")
    if arguments.output:
        report = {"preset": arguments.preset, "machine": machine, "torch": torch.__version__}
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        arguments.output.write_text(json.dumps(report | {"milliseconds": results}, indent=2) + "\n")
