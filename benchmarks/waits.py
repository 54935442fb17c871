"""Time the waits around training: help, a mistyped key, the other commands and one action."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from torch import nn

from offbeat import components as parts
from offbeat.pipelines import cli

OFFBEAT = [sys.executable, "-m", cli.__name__]
TASK, PRESET = "hopper-medium-v2", "--config-name hopper_medium"
ACTIONS = 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help=f"a file of {TASK}; a small one by default")
    parser.add_argument("--rank", action="store_true", help="also `offbeat rank`: takes minutes")
    parser.add_argument("--only", default="", help="only the cases whose name contains this")
    arguments = parser.parse_args()

    print("| Wait | Wall | CPU |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        data = arguments.data.resolve() if arguments.data else Path(folder, "recorded.hdf5")
        for name, command, status in commands(data, arguments.rank):
            if arguments.only in name:
                wall, cpu = time_command(command, status, folder)
                print(f"| `{name}` | {wall:.2f} s | {cpu:.2f} s |", flush=True)
    for name, act in actions().items():
        if arguments.only in name:
            wall, cpu = time_calls(act)
            print(f"| {name} | {wall * 1e6:.0f} µs | {cpu * 1e6:.0f} µs |", flush=True)


def commands(data: Path, with_rank: bool) -> Iterator[tuple[str, list[str], int]]:
    """Yield each command's name, arguments and exit status. Later ones read earlier ones' files."""
    for text in ("--help", *(f"{command} --help" for command in cli.COMMANDS)):
        yield f"offbeat {text}", [*OFFBEAT, *text.split()], 0
    for method in cli.ALGORITHMS:
        script = Path(cli.__file__).with_name(f"{method}.py").resolve()
        yield f"python pipelines/{method}.py --help", [sys.executable, str(script), "--help"], 0
        mistyped = f"{method} {PRESET} critcs.count=3"
        yield f"offbeat {mistyped}", [*OFFBEAT, *mistyped.split()], 1

    recording = f"record {TASK} --policy random --steps 20000 --output recorded.hdf5"
    training = f"swdg {PRESET} train.updates=1 compile=false eval.episodes=1 run_dir=run"
    cases = {
        "record, 20,000 steps": recording.split(),
        "inspect": ["inspect", str(data)],
        "swdg, one uncompiled update": [*training.split(), f"data.path={data}"],
        "evaluate, 100 episodes": ["evaluate", "run", "--episodes=100"],
    } | ({"rank, one policy": ["rank", "run"]} if with_rank else {})
    for name, arguments in cases.items():
        yield f"offbeat {name}", [*OFFBEAT, *arguments], 0


def time_command(command: list[str], status: int, folder: str) -> tuple[float, float]:
    """Return the seconds of wall time and of CPU time that a command takes."""

    def cpu_time() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    wall, cpu = time.perf_counter(), cpu_time()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != status:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return time.perf_counter() - wall, cpu_time() - cpu


def actions() -> dict[str, Callable[[], object]]:
    """Return one call of `act` for each kind of stored policy, at hopper's sizes."""
    observation, scalers = np.ones(11), parts.Scalers(11, [-1.0] * 3, [1.0] * 3)
    hidden = [nn.Linear(11, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()]
    own_actor = nn.Sequential(*hidden, nn.Linear(256, 3), nn.Tanh())
    recurrent_actor = parts.RecurrentActor(parts.HistoryEncoder(11, 3, parts.LSTMMemory(256)))

    def stored(policy: parts.Policy | parts.RecurrentPolicy) -> Callable[..., list[object]]:
        with tempfile.TemporaryDirectory() as folder:
            policy.save(path := Path(folder, "policy.safetensors"))
            return parts.load_policy(path).act

    stock = stored(parts.Policy(parts.TanhGaussianActor(11, 3), scalers))
    traced = stored(parts.Policy(own_actor, scalers))
    recurrent = stored(parts.RecurrentPolicy(recurrent_actor, scalers))
    action, state = recurrent(observation)
    return {
        "`policy.act`, SWDG's": lambda: stock(observation),
        "`policy.act`, a user's actor": lambda: traced(observation),
        "`policy.act`, NEUBAY's LSTM": lambda: recurrent(observation, state, action, 1.0),
    }


def time_calls(call: Callable[[], object]) -> tuple[float, float]:
    """Return the mean seconds of wall time and of CPU time that a call takes."""
    call()
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range(ACTIONS):
        call()
    return (time.perf_counter() - wall) / ACTIONS, (time.process_time() - cpu) / ACTIONS


if __name__ == "__main__":
    main()
