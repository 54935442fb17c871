"""An update as one graph is the plain update.

These tests run the recorded graph without compiling it. `test_stepper.py` compiles.
"""

import pytest
import torch
from torch.testing import assert_close
from traced_steppers import assert_follows_the_plain_update, fitting, history, recompilations, stock

from offbeat.components.compiling import checked

pytestmark = pytest.mark.usefixtures("uncompiled_graphs")


@pytest.mark.parametrize("name", ["iql", "sac", "cql", "td3bc"])
def test_torchrls_losses_are_traced(name):
    traced = assert_follows_the_plain_update(stock(name))
    assert (traced.obstacle, recompilations(traced)) == (None, 0)


@pytest.mark.parametrize("name", ["Adam", "AdamW", "RMSprop", "SGD", "Adamax"])
def test_pytorchs_optimisers_are_traced_and_adam_under_a_scheduler(name):
    def schedule(_, optimizer):
        is_adam = name in ("Adam", "AdamW")
        return [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)] if is_adam else []

    traced = assert_follows_the_plain_update(
        fitting(kind=getattr(torch.optim, name), after=schedule)
    )
    assert (traced.obstacle, recompilations(traced)) == (None, 0)


def writes_in_place(loss, error):
    loss.mean.lerp_(error.detach().mean(), 0.5)
    constant = torch.tensor([1.0, 2.0]).mul_(2).unsqueeze_(0)
    return error * constant[0, 1] / (1 + loss.mean) + torch.randn_like(error)


def test_state_in_tensors_and_random_draws_are_traced():
    assert assert_follows_the_plain_update(fitting(writes_in_place)).obstacle is None


@pytest.mark.parametrize("fault", ["output", "weights", "frozen", "error"])
def test_a_wrong_compilation_is_caught_and_leaves_no_trace(fault, monkeypatch, caplog):
    def miscompile(graph, inputs):
        def wrong(*tensors):
            before = [tensor.clone() for tensor in tensors]
            outputs = graph(*tensors)
            for tensor, old in zip(tensors, before, strict=True):
                if fault == "frozen" and tensor.dtype == torch.int64:
                    tensor.copy_(old)
                if fault == "weights" and tensor.is_floating_point():
                    tensor.copy_(2 * old - tensor)
            return [2 * outputs[0], *outputs[1:]] if fault == "output" else outputs

        return 1 / 0 if fault == "error" else wrong

    monkeypatch.setattr(checked, "compile_graph", miscompile)
    assert_close(*(history(fitting(), on)[1] for on in (True, False)), rtol=0, atol=0)
    assert "step by step" in caplog.text
