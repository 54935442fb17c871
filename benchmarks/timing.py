"""Timing cases side by side, for every benchmark."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from tensordict import TensorDict

from offbeat.components import Batches, Hardware, PhasedStepper
from offbeat.components.training.capture import CapturedStepper
from offbeat.components.training.hardware import has_bfloat16
from offbeat.components.training.trainer import BatchSource

Case = Callable[[], object]
Tables = Mapping[str, Mapping[str, Callable[[], Case]]]  # makers; a table's first is its baseline


def updating(stepper: PhasedStepper, batches: BatchSource, capture: bool) -> Case:
    """A bare update, sampling included, launched as the trainer would launch it."""
    if not capture:
        return lambda: stepper.update(batches.sample())
    if isinstance(batches, Batches):
        whole, nothing = CapturedStepper(stepper, batches), TensorDict()
        return lambda: whole.step(None, nothing)
    captured = CapturedStepper(stepper)
    return lambda: captured.step(None, batches.sample())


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

    for case in 2 * list(cases.values()):  # an update is compiled, and then checked twice
        timed(case, 2 if device.type == "cpu" else 3)
    counts = {name: max(1, round(seconds / timed(case, 1))) for name, case in cases.items()}
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, case in cases.items():
            times[name].append(1000 * timed(case, counts[name]))
    return times


def run(description: str, make_tables: Callable[[str, torch.device], Tables]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--preset", default="hopper_medium")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each case in each round")
    parser.add_argument("--memory", action="store_true", help="also each case's peak, on Linux")
    parser.add_argument("--alone", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--output", type=Path, help="also write the figures there, as JSON")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(arguments.threads)
    torch._dynamo.config.recompile_limit = 64  # the imagined steps share their code
    device = Hardware.choose(arguments.device, compile=False).device
    tables = make_tables(arguments.preset, device)
    if arguments.alone:
        measure({"": tables[arguments.alone[0]][arguments.alone[1]]()}, device, 1, 0)
        print(_peak_bytes(device))
        return
    if device.type == "cuda":
        machine = torch.cuda.get_device_name(device)
    else:
        machine = f"{torch.cpu.get_capabilities()['cpu_name']}, {torch.get_num_threads()} threads"
    print(f"{arguments.preset} on {machine}, PyTorch {torch.__version__}")
    results = {}
    for title, makers in tables.items():
        cases = {name: make() for name, make in makers.items()}
        results[title] = times = measure(cases, device, arguments.rounds, arguments.seconds)
        print(
            f"\n| {title} | ms | Speed-up (range over rounds) |" + " Peak GB |" * arguments.memory
        )
        print("| --- " * (3 + arguments.memory) + "|")
        for name, own in times.items():
            ratios = [base / ms for base, ms in zip(next(iter(times.values())), own, strict=True)]
            speed_up = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
            peak = f" {_peak_alone(title, name) / 1e9:.2f} |" if arguments.memory else ""
            print(f"| {name} | {statistics.median(own):.3g} | {speed_up} |{peak}", flush=True)
    if not has_bfloat16(device):
        print("\nbfloat16 was not timed: this device has no instructions for it.")
    if arguments.output:
        report = {"preset": arguments.preset, "machine": machine, "torch": torch.__version__}
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        arguments.output.write_text(json.dumps(report | {"milliseconds": results}, indent=2) + "\n")


def _peak_alone(title: str, name: str) -> int:
    command = [sys.executable, *sys.argv, "--alone", title, name]
    return int(subprocess.run(command, check=True, capture_output=True).stdout.split()[-1])


def _peak_bytes(device: torch.device) -> int:
    """On a CPU, of the whole process. Its parent's would count in `getrusage`."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
