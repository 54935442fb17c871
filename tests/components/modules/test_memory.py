import math

import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close

import plain_neubay as plain
from offbeat.components import LRUMemory, LSTMMemory, Memory
from offbeat.components.kernels.scan import linear_scan
from offbeat.components.kernels.tape_lstm import padded_batches

KINDS = pytest.mark.parametrize("kind", [LSTMMemory, LRUMemory])


def starts(lengths):
    return torch.cat([torch.arange(length) == 0 for length in lengths])


@KINDS
@pytest.mark.parametrize("lengths", [[1], [2], [37], [9, 1, 1, 30, 8, 9, 2, 27], [3] * 11])
def test_a_tape_equals_single_steps_and_the_equations(kind, lengths):
    memory, is_init = kind(6).double(), starts(lengths)
    inputs = torch.randn(sum(lengths), 6, dtype=torch.float64, requires_grad=True)
    equations = plain.lstm if kind is LSTMMemory else plain.lru
    outputs = [
        memory(inputs, is_init),
        Memory.forward(memory, inputs, is_init),
        torch.stack([y for episode in inputs.split(lengths) for y in equations(memory, episode)]),
    ]
    weights, leaves = torch.randn_like(inputs), [inputs, *memory.parameters()]
    gradients = [torch.autograd.grad(y, leaves, weights, materialize_grads=True) for y in outputs]
    for other in (1, 2):
        assert_close(outputs[0], outputs[other])
        assert_close(gradients[0], gradients[other])


@KINDS
def test_nothing_leaks_across_episodes_or_from_the_future(kind):
    memory, is_init = kind(8), starts([5, 7, 4])
    inputs = torch.randn(16, 8, requires_grad=True)
    (gradient,) = torch.autograd.grad(memory(inputs, is_init)[9].square().sum(), inputs)
    assert gradient.any(1).nonzero().flatten().tolist() == [5, 6, 7, 8, 9]


def test_a_ragged_tape_is_hardly_padded():
    shapes, *_ = padded_batches((0, *range(1000, 2048, 8)), 2048)
    assert shapes == [(1024, 1), (8, 131)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.filterwarnings("error:RNN module weights")
def test_swapping_target_weights_into_an_lstm_moves_no_weight(device, monkeypatch):
    def move_as_on_a_gpu(lstm):
        for weight in lstm.parameters():
            weight.data = weight.data.clone()

    if device == "cpu":
        monkeypatch.setattr(torch.nn.LSTM, "flatten_parameters", move_as_on_a_gpu)
    memory, other = LSTMMemory(4).to(device), LSTMMemory(4).to(device)
    recorded = [weight.detach() for weight in memory.parameters()]  # as a graph holds them
    tape = torch.randn(9, 4, device=device), starts([4, 5]).to(device)
    own_outputs = memory(*tape)
    with TensorDict.from_module(other).to_module(memory, preserve_module_state=False):
        assert_close(memory(*tape), other(*tape))
    assert_close(memory(*tape), own_outputs)
    assert [w.data_ptr() for w in memory.parameters()] == [w.data_ptr() for w in recorded]


def test_the_lru_starts_as_published():
    (layer,) = LRUMemory(width=256, states=4000, layers=1).requires_grad_(False).layers
    squared = (-2 * layer.nu.exp()).exp()
    for uniform, top in ((squared, 0.81), (layer.theta.exp(), 2 * math.pi)):
        assert_close(uniform.sort().values / top, torch.linspace(0, 1, 4000), atol=0.03, rtol=0)
    assert_close(layer.log_gain.exp(), (1 - squared).sqrt())
    variances = [layer.b.var() * 512, layer.c.var() * 4000, layer.d.var()]
    assert variances == pytest.approx([1, 1, 1], rel=0.25)
    assert (len(LRUMemory().layers), LRUMemory().state_size) == (2, 2 * 2 * 128)


def test_the_scan_by_hand_and_as_an_operator():
    decay = torch.tensor([[0.0, 0.5]], requires_grad=True)  # λ = i/2
    drive = torch.tensor([1.0, 0.0]).repeat(4, 1, 1).requires_grad_()
    keep = torch.tensor([0.0, 1, 1, 0])
    assert linear_scan(decay, drive, keep)[:, 0].tolist() == [[1, 0], [1, 0.5], [0.75, 0.5], [1, 0]]
    torch.library.opcheck(linear_scan, (decay, drive, keep))
