"""Exporting a policy to run without Offbeat, as ONNX or as `torch.export`'s `.pt2`."""

import copy
import io
import json
import math
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from offbeat.components.errors import SettingError, needs_extra
from offbeat.components.files import write_atomic
from offbeat.components.policies.policy import LABELS, Policy
from offbeat.components.policies.recurrent_policy import RecurrentPolicy

FORMAT_VERSION = 2
OPSET, IR_VERSION = 18, 8  # of one ONNX release; a runtime refuses a later IR even with this opset


class _Memoryless(nn.Module):
    """A policy without memory, mapping `observation` to `action` and `valid`."""

    def __init__(self, policy: Policy | RecurrentPolicy) -> None:
        super().__init__()
        self.policy = policy
        self.inputs = {"observation": len(policy.scalers.observation_mean)}
        self.outputs = {"action": len(policy.scalers.action_low), "valid": 1}

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(self.policy, Policy):
            action = self.policy.step(observation)
        else:
            action, _ = self.policy.step(observation, 0.0, 0.0, 0.0, is_init=True)
        valid = _all_finite(observation, action)
        return torch.where(valid, action, math.nan), valid.float()


class _RecurrentStep(nn.Module):
    """One step of a recurrent policy that does not read rewards.

    The state is (begun, previous action, memory), so a state of zeros starts an episode.
    """

    def __init__(self, policy: RecurrentPolicy) -> None:
        super().__init__()
        self.policy, encoder = policy, policy.network.encoder
        self.parts = [1, encoder.action_size, encoder.state_size]
        reward = {"previous_reward": 1} if encoder.sees_reward else {}
        self.inputs = {"observation": encoder.observation_size, **reward, "state": sum(self.parts)}
        self.outputs = {"action": encoder.action_size, "next_state": sum(self.parts), "valid": 1}

    def forward(self, observation: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        return self.step(observation, None, state)

    def step(self, observation: Tensor, reward: Any, state: Tensor) -> tuple[Tensor, ...]:
        """Take one step. An invalid row keeps its state, so a bad input spoils no later action."""
        begun, previous_action, memory = state.split(self.parts, dim=-1)
        action, memory = self.policy.step(observation, memory, previous_action, reward, begun == 0)
        next_state = torch.cat([torch.ones_like(begun), action, memory], dim=-1)
        rewards = [] if reward is None else [torch.where(begun == 0, 0, reward)]
        valid = _all_finite(observation, state, next_state, *rewards)
        return (
            torch.where(valid, action, math.nan),
            torch.where(valid, next_state, state),
            valid.float(),
        )


class _RewardStep(_RecurrentStep):
    """One step of a recurrent policy that reads the previous reward."""

    def forward(  # type: ignore[override]
        self, observation: Tensor, previous_reward: Tensor, state: Tensor
    ) -> tuple[Tensor, ...]:
        return self.step(observation, previous_reward, state)


def _all_finite(*parts: Tensor) -> Tensor:
    """Return whether each row [B, 1] is finite in all of `parts`."""
    return torch.cat(parts, dim=-1).isfinite().all(-1, keepdim=True)


def export_policy(policy: Policy | RecurrentPolicy, path: str | os.PathLike[str]) -> dict[str, Any]:
    """Write the deterministic policy, for float32 batches of any size, and return its metadata.

    The last output, `valid`, is 0 where an input or the action is not finite, and otherwise 1.

    Example:
        >>> from offbeat.components import Policy, Scalers, TanhGaussianActor
        >>> policy = Policy(TanhGaussianActor(3, 1), Scalers(3, [-2.0], [2.0]))
        >>> export_policy(policy, "policy.pt2")["inputs"]
        {'observation': 3}
        >>> action, valid = torch.export.load("policy.pt2").module()(torch.zeros(5, 3))
        >>> action.shape, bool(valid.all())
        (torch.Size([5, 1]), True)
    """
    path = Path(path).expanduser()
    serialise = {".onnx": _as_onnx, ".pt2": _as_pt2}.get(path.suffix.lower())
    if serialise is None:
        raise SettingError(f"An export's name must end in .onnx or .pt2, and {path} does not.")
    module = _as_module(policy)
    examples = tuple(torch.zeros(2, size) for size in module.inputs.values())
    shapes = [{0: torch.export.Dim("batch")}] * len(examples)
    program = torch.export.export(module, examples, dynamic_shapes=shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it contains local paths
    metadata = {
        "offbeat_format": FORMAT_VERSION,
        "inputs": module.inputs,
        "outputs": module.outputs,
        "action_low": policy.scalers.action_low.tolist(),
        "action_high": policy.scalers.action_high.tolist(),
    } | {label: getattr(policy, label) for label in LABELS}
    content = serialise(program, metadata)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomic(path, content)
    return metadata


def _as_module(policy: Any) -> _Memoryless | _RecurrentStep:
    policy = copy.deepcopy(policy.storable()).to("cpu", torch.float32).requires_grad_(False)
    policy.deterministic = True
    if isinstance(policy, Policy) or policy.network.encoder.memory is None:
        return _Memoryless(policy).eval()
    return (_RewardStep if policy.network.encoder.sees_reward else _RecurrentStep)(policy).eval()


def _as_onnx(program: torch.export.ExportedProgram, metadata: dict[str, Any]) -> bytes:
    with needs_extra("onnx"):
        import onnxscript  # noqa: F401
    converted: Any = torch.onnx.export(
        program,
        input_names=list(metadata["inputs"]),
        output_names=list(metadata["outputs"]),
        dynamic_shapes=[{0: "batch"}] * len(metadata["inputs"]),
        opset_version=OPSET,
        verbose=False,
    )
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()
    converted.model.ir_version = IR_VERSION
    properties = {key: json.dumps(value) for key, value in metadata.items()}
    converted.model.metadata_props.update(properties)
    content: bytes = converted.model_proto.SerializeToString()
    return content


def _as_pt2(program: torch.export.ExportedProgram, metadata: dict[str, Any]) -> bytes:
    program.example_inputs = None  # they would be pickled
    file = io.BytesIO()
    torch.export.save(program, file, extra_files={"metadata.json": json.dumps(metadata)})
    return file.getvalue()
