"""Record one replica with several policies, as a log of a learning run would be.

python benchmarks/mixed_replica.py hopper-medium-v2 mixed.hdf5 --policies POLICY.npz ...
"""

import argparse
from pathlib import Path

import numpy as np

from offbeat.components import PolicySnapshot, record
from offbeat.components.data.readers.hdf5 import write_replica


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("output", type=Path)
    parser.add_argument("--policies", nargs="+", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=100_000, help="for each policy")
    arguments = parser.parse_args()

    parts = [
        record(arguments.task, arguments.steps, PolicySnapshot.load(path), seed=seed)
        for seed, path in enumerate(arguments.policies)
    ]
    for part in parts:
        part["timeouts"][-1] = not part["terminals"][-1]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    notes = {"policy": ", ".join(path.name for path in arguments.policies)}
    write_replica(arguments.output, columns, arguments.task, notes)


if __name__ == "__main__":
    main()
