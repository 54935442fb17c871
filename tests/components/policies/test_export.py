import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from helpers import ROOT, TINY, TINY_NEUBAY, offbeat, python
from offbeat import OffbeatError, load_policy, make_env
from offbeat import components as parts

NAMES = {"observation_names": ["cos", 'sin "θ"', "speed"], "action_names": ["torque"]}


def untrained(kind, whole=False):
    scalers = parts.Scalers(3, [-1.5], [2.0], whole)
    scalers.standardize(torch.randn(9, 3) * 2 + 1)
    scalers.scale_rewards(torch.randn(9, 1) * 3 - 5, center=True)
    if kind == "swdg":
        actor = parts.TanhGaussianActor(3, 1, [16])
        torch.nn.init.normal_(actor.network.head.weight)
        return parts.Policy(actor, scalers, deterministic=False, **NAMES)
    memory = None if kind == "none" else (parts.LRUMemory if kind == "lru" else parts.LSTMMemory)(8)
    encoder = parts.HistoryEncoder(3, 1, memory, sees_reward=kind != "blind")
    return parts.RecurrentPolicy(parts.RecurrentActor(encoder, [16]), scalers, **NAMES)


def check(policy, file, folder):
    """Compare three whole episodes, and return the file's metadata."""
    env, policy.deterministic = make_env("Pendulum-v1"), True
    env.set_seed(0)
    with torch.no_grad():
        steps = torch.stack([env.rollout(200, policy) for _ in range(3)], dim=1)
    np.savez("episodes.npz", observations=steps["observation"], rewards=steps["next", "reward"])
    script = ROOT / "tests" / "support" / "run_exported.py"
    metadata = json.loads(python(script, file, "episodes.npz", "acted.npz", cwd=folder).stdout)
    for rows, actions in np.load("acted.npz").items():
        np.testing.assert_allclose(actions, steps["action"][:, : int(rows)], atol=2e-5)
    assert steps["action"].std() > 1e-3
    assert str(ROOT).encode() not in Path(file).read_bytes()
    assert sys.prefix.encode() not in Path(file).read_bytes()
    return metadata


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("kind", "file", "inputs"),
    [
        ("swdg", "p.onnx", ["observation"]),
        ("lstm", "p.onnx", ["observation", "previous_reward", "state"]),
        ("lru", "p.onnx", ["observation", "previous_reward", "state"]),
        ("lstm", "p.pt2", ["observation", "previous_reward", "state"]),
        slow("blind", "p.onnx", ["observation", "state"]),
        slow("none", "p.onnx", ["observation"]),
        slow("swdg", "p.pt2", ["observation"]),
        slow("lru", "p.pt2", ["observation", "previous_reward", "state"]),
    ],
)
def test_an_export_acts_as_the_policy_does_without_offbeat(kind, file, inputs, tmp_path):
    policy = untrained(kind)
    parts.export_policy(policy, file)
    metadata = check(policy, file, tmp_path)
    assert list(metadata["inputs"]) == inputs
    assert {key: metadata[key] for key in NAMES} == NAMES


@pytest.mark.slow
@pytest.mark.parametrize("memory", [None, "lstm", "lru"])
def test_the_command_exports_a_trained_run(memory, tmp_path, capfd):
    training = ("neubay", *TINY_NEUBAY, f"memory={memory}") if memory else ("swdg", *TINY)
    offbeat(*training, "data.standardize=true", "data.rewards=scale", "run_dir=run")
    capfd.readouterr()
    offbeat("export", "run", "--output", "out/policy.onnx")
    assert capfd.readouterr().err == ""
    assert check(load_policy("run"), "out/policy.onnx", tmp_path)["task"] == "Pendulum-v1"


def test_whole_actions_stay_whole_and_a_pt2_holds_no_pickle():
    policy, observations = untrained("swdg", whole=True), torch.randn(50, 3)
    parts.export_policy(policy, "p.pt2")
    actions, _ = torch.export.load("p.pt2").module()(observations)
    policy.deterministic = True
    assert torch.equal(actions, policy.act(observations))
    archive = zipfile.ZipFile("p.pt2")
    assert not [name for name in archive.namelist() if archive.read(name).startswith(b"PK")]


def test_another_suffix_and_a_missing_extra_are_named(monkeypatch):
    with pytest.raises(OffbeatError, match=r"\.onnx or \.pt2"):
        parts.export_policy(untrained("swdg"), "policy.safetensors")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(OffbeatError, match=r"pip install \"\.\[onnx\]\""):
        parts.export_policy(untrained("swdg"), "policy.onnx")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("file", ["p.onnx", "p.pt2"])
def test_a_row_that_is_not_finite_is_marked_and_keeps_its_state(file):
    policy = untrained("lstm")
    policy.scalers = parts.Scalers(3, [0], [100], levels=[[0, 30, 100]])
    size = parts.export_policy(policy, file)["inputs"]["state"]
    observation, reward, state = torch.randn(5, 3), torch.zeros(5, 1), torch.rand(5, size)
    observation[0, 1], observation[1, 2], reward[2:4], state[3] = np.nan, np.inf, np.nan, 0
    inputs = {"observation": observation, "previous_reward": reward, "state": state}
    if file == "p.pt2":
        outputs = torch.export.load(file).module()(*inputs.values())
    else:
        assert pytest.importorskip("onnx").load(file).ir_version == 8  # that of opset 18
        session = pytest.importorskip("onnxruntime").InferenceSession(file)
        outputs = map(torch.tensor, session.run(None, {k: v.numpy() for k, v in inputs.items()}))
    action, next_state, valid = outputs
    assert valid.flatten().tolist() == [0, 0, 0, 1, 1]  # an episode's first step reads no reward
    assert action[:3].isnan().all()
    assert set(action[3:].flatten().tolist()) <= {0, 30, 100}
    assert torch.equal(next_state[:3], state[:3])
