import copy

import pytest
import torch
from torch.testing import assert_close

from helpers import random_batch
from offbeat.components import SlidingWindow, WindowedAdam, devices
from small_agent import make_stepper


@pytest.fixture(params=[True, False], autouse=True)
def each_kernel(request, monkeypatch):
    """The CPU takes the GPU's route too."""
    monkeypatch.setattr(devices, "on_host", lambda _: request.param)


def test_critics_outside_the_window_stay_exactly_still():
    stepper = make_stepper((7, 4, 3))
    optimizer = stepper.optimizers[0]

    def tensors():
        return [t.clone() for p, state in optimizer.state.items() for t in (p, *state.values())]

    for _ in range(8):
        inside = torch.isin(torch.arange(7), optimizer.window.active)
        before = tensors()
        stepper.update(random_batch())
        for old, new in zip(before, tensors(), strict=True):
            changed = (old != new).reshape(7, -1).any(1)
            assert torch.equal(changed, inside)


@pytest.mark.parametrize("shape", [(5,), (5, 3, 17)])
def test_it_is_one_adam_for_each_critic_even_after_reloading(shape):
    window, stack = SlidingWindow(5, 2, 3), torch.randn(shape, dtype=torch.float64)
    rows = [row.clone() for row in stack]
    adams = [torch.optim.Adam([row], lr=0.1) for row in rows]
    optimizer = WindowedAdam([stack], window, lr=0.1)
    for _ in range(12):
        stack.grad = torch.randn_like(stack)  # also outside the window, where it must be ignored
        for critic in window.active:
            rows[critic].grad = stack.grad[critic]
            adams[critic].step()
        optimizer.step()
        window.step()
        assert_close(stack, torch.stack(rows), rtol=1e-12, atol=1e-12)
        state, optimizer = copy.deepcopy(optimizer.state_dict()), WindowedAdam([stack], window)
        optimizer.load_state_dict(state)


def test_unstacked_parameters_are_refused():
    with pytest.raises(ValueError, match=r"stacks of 5 critics.*\[3, 5\]"):
        WindowedAdam([torch.zeros(3, 5)], SlidingWindow(5, 2, 1))
