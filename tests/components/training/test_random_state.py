import torch
from tensordict import TensorDict

from offbeat.components import Batches
from offbeat.components.training.random_state import RandomState

GPU_STATE = torch.arange(16, dtype=torch.uint8)  # a seed and an offset


def test_a_checkpoint_of_four_gpus_resumes_with_none():
    state = RandomState(torch.device("cpu"))
    stored, expected = state.state_dict() | {"torch_cuda": [GPU_STATE] * 4}, torch.rand(3)
    state.load_state_dict(stored)
    assert torch.equal(torch.rand(3), expected)


def test_only_the_runs_own_gpu_is_saved_and_restored(monkeypatch):
    generators = [torch.Generator().manual_seed(seed) for seed in range(4)]
    monkeypatch.setattr(torch.cuda, "default_generators", generators)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda gpu: generators[gpu.index].get_state())
    stored = RandomState(torch.device("cuda:3")).state_dict()
    del generators[1:]
    RandomState(torch.device("cuda")).load_state_dict(stored)
    assert generators[0].initial_seed() == 3


def test_batches_that_began_on_a_gpu_go_on_in_a_stream_of_their_own():
    def draws(state):
        batches = Batches(TensorDict(action=torch.arange(1000.0), batch_size=[1000]), 8)
        batches.load_state_dict({"generator": state})
        return batches.sample()["action"].tolist()

    assert draws(GPU_STATE) == draws(GPU_STATE) != draws(GPU_STATE + 1)
