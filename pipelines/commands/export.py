"""Write a policy as one file that runs without Offbeat, with its scalers and column names."""

import argparse
import logging
import warnings
from pathlib import Path

from offbeat.pipelines.commands.console import console, slow_imports


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run's folder, or a policy file")
    parser.add_argument("--output", type=Path, default=Path("policy.onnx"), help=".onnx or .pt2")
    arguments = parser.parse_args()

    # Silence the exporter's warnings about torchvision and its own deprecations.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with console(), warnings.catch_warnings(action="ignore"):
        with slow_imports():
            from offbeat.components import export_policy
            from offbeat.components.policies.input_shapes import describe_shape
            from offbeat.components.runs.stored_runs import open_policy

        metadata = export_policy(open_policy(arguments.run), arguments.output)
        print(f"Wrote {arguments.output}")
        for side in ("inputs", "outputs"):
            for name, size in metadata[side].items():
                columns = ", ".join(metadata.get(f"{name}_names") or ())
                if not columns and (shape := metadata.get(f"{name}_shape")):
                    columns = f"flattened from {describe_shape(shape)}"
                print(f"  {side[:-1]:<7}{name:<16} float32 [batch, {size}]  {columns}".rstrip())
        print("Use an action only where valid is 1. It is 0 if a value was not finite.")
        if "state" in metadata["inputs"]:
            print("Start each episode with a state of zeros, and then pass next_state back in.")


if __name__ == "__main__":
    main()
