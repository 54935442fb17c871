"""Replayed updates against plain ones: on a GPU, or else under a graph's rules on the CPU."""

import copy
import logging
from dataclasses import replace

import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close
from torchrl.objectives import HardUpdate

from graph_twin import act_as_a_gpu
from helpers import random_batch
from offbeat import components as parts
from offbeat.components.kernels.cuda_graphs import CudaGraphFunction
from offbeat.components.world.rollouts import UnrollCaptured
from offbeat.components.world.terminal_models import TerminalReward
from offbeat.pipelines import NEUBAY, SWDG
from small_agent import make_stepper

SMALL = ["actor.hidden=[8]", "critics.hidden=[8,8]", "train.updates=15"]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def hardware(request, monkeypatch, caplog):
    torch.compiler.reset()
    if request.param == "cpu":
        act_as_a_gpu(monkeypatch)
    yield parts.Hardware.choose(request.param, "fp32", compile=request.param == "cuda")
    assert "no CUDA graph" not in "".join(own.message for own in caplog.get_records("call"))


def assert_alike(hardware, make_trainer):
    def outcome(capture):
        torch.manual_seed(0)
        trainer = make_trainer(capture=capture, progress=False)
        trainer.train()
        stepper = trainer.optimization_stepper  # as if it were stopped, and trained again
        stepper.load_state_dict(copy.deepcopy(stepper.state_dict()))
        trainer.total_frames += 6
        metrics = {name: mean for name, mean in trainer.train().items() if "time/" not in name}
        moments = [own["state"] for own in stepper.state_dict()["optimizers"]]
        return metrics, list(trainer.loss_module.parameters()), moments

    tolerance = 1e-3 if hardware.compile else 0
    assert_close(outcome(True), outcome(False), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "options", [[], ["eta=0", "cloning=2", "max_q_samples=3"], ["recipe=fast"]]
)
def test_swdg_with_its_sampling_and_its_window(hardware, options):
    settings = SWDG.preset("quickstart", *SMALL, *options)

    def make_trainer(**options):
        stepper = settings.make_learner(4, 2, hardware)[1]
        batches = parts.Batches(random_batch(99), 16, device=hardware.device)
        return parts.OfflineTrainer(stepper, batches, updates=9, **options)

    assert_alike(hardware, make_trainer)


@pytest.mark.usefixtures("uncompiled_graphs")
@pytest.mark.parametrize("options", [[], ["recipe=fast"]])
def test_a_traced_update_inside_the_graph(hardware, options, caplog):
    settings = SWDG.preset("quickstart", *SMALL, *options)

    def make_trainer(**options):
        stepper = settings.make_learner(4, 2, replace(hardware, compile=True))[1]
        batches = parts.Batches(random_batch(99), 16, device=hardware.device)
        return parts.OfflineTrainer(stepper, batches, updates=9, **options)

    assert_alike(hardware, make_trainer)
    assert "step by step" not in caplog.text


@pytest.mark.parametrize("memory", ["lru", "none"])
def test_neubay_with_its_decaying_rates(hardware, memory):
    overrides = [*SMALL, f"memory={memory}", "encoder.width=8"]
    settings = NEUBAY.preset("quickstart", *overrides)

    def make_trainer(**options):
        buffer = parts.TapeBuffer(999, 4, 2, batch_size=32, tapes=memory != "none")
        buffer.extend(random_batch(99).set("real", torch.rand(99, 1) < 0.5))
        buffer.append_transform(lambda tape: tape.to(hardware.device))
        stepper = settings.make_learner(4, 2, hardware)[1]
        return parts.OfflineTrainer(stepper, buffer, updates=9, **options)

    assert_alike(hardware, make_trainer)


def test_the_world_model_across_epochs(hardware):
    def make_trainer(**options):
        world = parts.WorldEnsemble(3, 4, 2, (8,)).to(hardware.device)
        options |= {"batch_size": 32, "max_epochs": 3, "compile": hardware.compile}
        return parts.WorldTrainer(world, random_batch(99), **options)

    assert_alike(hardware, make_trainer)


@pytest.mark.parametrize("memory", [parts.LSTMMemory, parts.LRUMemory, lambda _: None])
def test_masked_rollouts_are_the_shrinking_ones(hardware, memory, monkeypatch):
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)  # or else they would draw apart
    logged, limits = (
        parts.load_dataset(parts.record("hopper-random-v2", 300))[:],
        ([-1.0] * 3, [1.0] * 3),
    )
    world = parts.WorldEnsemble(3, 11, 3, (8,))
    world.standardize(logged)
    world.network.weights[-1].data *= 0.1
    options = {
        "terminates": parts.termination_rule("hopper"),
        "terminal_reward": TerminalReward(logged),
    }
    env = parts.ImaginedEnv(world.to(hardware.device), logged, *limits, step_limit=40, **options)
    actor = parts.RecurrentActor(parts.HistoryEncoder(11, 3, memory(8)), (8,))
    policy, unroll = (
        parts.RecurrentPolicy(actor, parts.Scalers(11, *limits)).to(hardware.device),
        UnrollCaptured(),
    )
    for seed in range(2):  # the second round finds the graph recorded, and the policy changed
        torch.manual_seed(seed)
        masked = parts.imagine(env, policy, 30, unroll)
        torch.manual_seed(seed)
        plain = parts.imagine(env, policy, 30)
        assert_close(masked.episodes.to_dict(), plain.episodes.to_dict(), rtol=1e-3, atol=1e-3)
        assert_close((masked.horizons, masked.endings), (plain.horizons, plain.endings))
        assert len(plain.endings.unique()) > 1
        assert plain.horizons.max() > 16
        actor.head[-1].bias.data += 1


def test_a_part_that_counts_in_python_is_refused():
    stepper = make_stepper()
    stepper.after.append(HardUpdate(stepper.loss, value_network_update_interval=10))
    with pytest.raises(parts.OffbeatError, match="HardUpdate counts in Python"):
        parts.OfflineTrainer(stepper, parts.Batches(random_batch()), updates=1, capture=True)


def test_a_cpu_runs_it_plainly():
    batches = parts.Batches(random_batch())
    trainer = parts.OfflineTrainer(make_stepper(), batches, updates=5, capture=True, progress=False)
    assert trainer.train()["train/loss_qvalue"] > 0


def test_what_cannot_be_recorded_runs_as_it_is(monkeypatch, caplog):
    act_as_a_gpu(monkeypatch)
    count = torch.zeros(())
    counting = CudaGraphFunction(
        lambda _: TensorDict(seen=torch.tensor(count.add_(1).item())), count.device
    )
    with caplog.at_level(logging.WARNING):
        assert [counting(TensorDict())["seen"].item() for _ in range(6)] == [1, 2, 3, 4, 5, 6]
    assert "no CUDA graph" in caplog.text


class OnGpu(torch.Tensor):
    """A CPU tensor that, like a GPU's, must be copied before NumPy can read it."""

    def numpy(self):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def cpu(self):
        return self.as_subclass(torch.Tensor)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_numpy_termination_rule_runs_on_the_host_with_no_graph(device, monkeypatch, caplog):
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    logged = parts.load_dataset(parts.record("Pendulum-v1", 200))[:]
    world = parts.WorldEnsemble(3, 3, 1, (8,)).to(device)
    policy = parts.Policy(parts.TanhGaussianActor(3, 1, [4]), parts.Scalers(3, [-2.0], [2.0]))
    if device == "cpu":
        act_as_a_gpu(monkeypatch)
        logged["next", "observation"] = logged["next", "observation"].as_subclass(OnGpu)
        for scaler in world.buffers():  # so that the predictions are of that class too
            scaler.__class__ = OnGpu

    def endings(rule):
        torch.manual_seed(0)
        env = parts.ImaginedEnv(world, logged, [-2.0], [2.0], step_limit=20, terminates=rule)
        return parts.imagine(env, policy.to(device), 30, UnrollCaptured()).endings.tolist()

    expected = endings(lambda observation: observation[:, 0] > 0.5)
    assert len(set(expected)) > 1
    assert not caplog.text
    assert endings(lambda observation: observation.numpy()[:, 0] > 0.5) == expected
    assert "runs on the CPU" in caplog.text
    assert "no CUDA graph" in caplog.text


def test_the_twin_catches_a_count_that_is_kept_in_python(monkeypatch):
    act_as_a_gpu(monkeypatch)
    counts = iter(range(9))
    counting = CudaGraphFunction(
        lambda _: TensorDict(seen=torch.zeros(()) + next(counts)), torch.device("cpu")
    )
    assert [counting(TensorDict())["seen"].item() for _ in range(6)] == [0, 1, 2, 3, 4, 4]
