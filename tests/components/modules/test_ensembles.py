import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torchrl.modules import MLP

from helpers import random_batch
from offbeat import components as parts
from offbeat.components.kernels import norm_activation
from offbeat.components.kernels.closed_form import in_precision
from offbeat.components.modules import fast_ensemble
from small_agent import make_stepper

MEMBERS = torch.tensor([3, 4, 0])


def outputs_and_gradients(ensemble, observation, action):
    inputs = [observation.clone().requires_grad_(), action.clone().requires_grad_()]
    value, slope = ensemble.with_action_gradient(*inputs, MEMBERS)
    least = ensemble.minimum(*inputs, MEMBERS)
    plain = ensemble(*inputs, MEMBERS)
    total = value.sin().sum() + (slope.sin() * value[..., None]).sum() + least.exp().sum()
    grads = torch.autograd.grad(total + plain.cos().sum(), [*inputs, *ensemble.parameters()])
    return [value, slope, least, *grads]


def twins(hidden, dtype, hidden_dtype=None, plain_dtype=None):
    plain = parts.ReluEnsemble(5, 4, 2, hidden, plain_dtype).to(dtype)
    plain.weights[-1].data.mul_(200)
    fast = parts.FastReluEnsemble(5, 4, 2, hidden, hidden_dtype).to(dtype)
    fast.load_state_dict(plain.state_dict())
    inputs = (torch.randn(64, 4, dtype=dtype), torch.randn(64, 2, dtype=dtype))
    return outputs_and_gradients(fast, *inputs), outputs_and_gradients(plain, *inputs)


@pytest.fixture(params=[0, 10])
def few_or_many(request, monkeypatch):
    """Among many critics, each row's slope is found through its own. A GPU takes all."""
    monkeypatch.setattr(fast_ensemble, "FEW_MEMBERS", request.param)


@pytest.mark.usefixtures("few_or_many")
@pytest.mark.parametrize("hidden", [(7,), (8, 5), (8, 8, 8), (4, 9, 3, 6)])
def test_the_closed_form_is_autograd(hidden):
    assert_close(*twins(hidden, torch.float64), rtol=1e-9, atol=1e-9)


@pytest.mark.usefixtures("few_or_many")
def test_bfloat16_is_as_exact_as_autograds_and_returns_float32():
    fast, exact = twins((32, 32, 32), torch.float32, torch.bfloat16)
    torch.manual_seed(0)
    _, autograds = twins((32, 32, 32), torch.float32, plain_dtype=torch.bfloat16)

    def errors(found):
        return [((a - b).norm() / b.norm()).item() for a, b in zip(found, exact, strict=True)]

    assert {tensor.dtype for tensor in fast} == {torch.float32}
    assert max(np.subtract(errors(fast), errors(autograds))) < 0.005
    value_error, *others = errors(fast)
    assert 1e-5 < value_error < 0.01
    assert max(others) < 0.2  # rounding flips a few ReLUs, which gradients feel more than Q


def test_bfloat16_spares_the_first_layer_and_the_output():
    lowered = in_precision(list(parts.FastReluEnsemble(5, 4, 2).parameters()), torch.bfloat16)
    assert [place for place, own in enumerate(lowered) if own.dtype == torch.bfloat16] == [1, 2]


def test_work_follows_the_window_and_not_the_ensemble():
    def flops(shape, **options):
        stepper = make_stepper(shape, **options)
        with torch.profiler.profile(with_flops=True) as profile:
            stepper.update(random_batch())
        return sum(event.flops for event in profile.key_averages() if event.key.endswith("mm"))

    assert flops((40, 4, 2)) == flops((6, 4, 2)) < flops((40, 8, 2))
    assert flops((40, 30, 2)) < 0.75 * flops((40, 30, 2), kind=parts.ReluEnsemble)


def test_starting_weights_are_edacs():
    ensemble, actor = parts.ReluEnsemble(3, 11, 3), parts.TanhGaussianActor(11, 3).network
    assert [tuple(w.shape[1:]) for w in ensemble.weights] == [
        (256, 14),
        (256, 256),
        (256, 256),
        (1, 256),
    ]
    hidden_biases = [*list(ensemble.biases)[:-1], *(layer.bias for layer in actor.layers[::2])]
    assert len(hidden_biases) == 6
    assert all((bias == 0.1).all() for bias in hidden_biases)
    assert 2.9e-3 < ensemble.weights[-1].abs().max() <= 3e-3
    assert 0.9e-3 < actor.head.weight.abs().max() <= 1e-3
    assert not torch.equal(ensemble.weights[0][0], ensemble.weights[0][1])


def test_log_std_is_clipped():
    network = parts.TanhGaussianActor(3, 2).network
    network.head.bias.data.copy_(torch.tensor([0, 0, -50, 50]))
    assert_close(network(torch.zeros(3))[1].log(), torch.tensor([-5.0, 2.0]))


def test_stacking_keeps_each_critics_own_weights():
    critics, batch = [MLP(6, 1, num_cells=[8]) for _ in range(5)], random_batch()
    windowed = parts.WindowedEnsemble(critics, parts.SlidingWindow(5, 3, 3))
    windowed.window.step()
    action = batch["action"].clone().requires_grad_()
    values = [critics[i](batch["observation"], action) for i in MEMBERS]
    slopes = [torch.autograd.grad(value.sum(), action)[0] for value in values]
    expected = (torch.stack(values, 1), torch.stack(slopes, 1))
    assert_close(windowed.with_action_gradient(batch), expected)
    assert_close(windowed(batch)["state_action_value"], expected[0])
    assert_close(windowed.minimum(batch), expected[0].min(1).values)


def test_what_cannot_be_stacked_or_windowed_is_refused():
    with pytest.raises(ValueError, match="LayerNorm"):
        parts.StackedEnsemble([nn.BatchNorm1d(3) for _ in range(2)])
    with pytest.raises(ValueError, match=r"over 6 critics.*has 5"):
        parts.WindowedEnsemble(parts.ReluEnsemble(5, 4, 2), parts.SlidingWindow(6, 4, 2))


def test_each_layer_norm_critic_is_the_plain_network_of_its_weights():
    ensemble = parts.LayerNormEnsemble(5, 4, 2, hidden=(8, 6), start=3.0).double()
    observation, action = torch.randn(16, 6, dtype=torch.float64).split([4, 2], dim=1)
    for member, value in zip(MEMBERS, ensemble(observation, action, MEMBERS), strict=True):
        hidden = torch.cat([observation, action], dim=1)
        for weight, bias in zip(ensemble.weights, ensemble.biases, strict=True):
            linear = hidden @ weight[member].T + bias[member]
            centred = linear - linear.mean(1, keepdim=True)
            hidden = (centred / (centred.square().mean(1, keepdim=True) + 1e-5).sqrt()).relu()
        assert_close(value, linear[:, 0])


def test_layer_norm_critics_have_the_same_derivatives_when_compiling(monkeypatch):
    ensemble = parts.LayerNormEnsemble(5, 4, 2, hidden=(8, 6)).double()
    ensemble.weights[-1].data.mul_(200)
    observation, action = torch.randn(16, 6, dtype=torch.float64).split([4, 2], dim=1)
    plain = outputs_and_gradients(ensemble, observation, action)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    assert_close(outputs_and_gradients(ensemble, observation, action), plain)


def test_layer_norm_in_one_pass_keeps_the_digits_of_rows_far_from_zero(monkeypatch):
    product, bias = torch.randn(2, 5, 64), torch.full((2, 1, 64), 1000.0)
    plain = norm_activation.norm_activation(product, bias)
    monkeypatch.setattr(norm_activation, "wants_compiler_form", lambda: True)
    assert_close(norm_activation.norm_activation(product, bias), plain, rtol=0, atol=1e-3)
