"""An update that a graph would freeze runs step by step, and says why."""

import itertools
import random
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close
from torchrl.objectives import (
    HardUpdate,
)
from traced_steppers import assert_follows_the_plain_update, fitting, history, stock

from offbeat import components as parts

pytestmark = pytest.mark.usefixtures("uncompiled_graphs")
CALLS = 0


def counts(loss, error):
    loss.count += 1
    return error * (2 if loss.count > 6 else 1)


def keeps_a_history(loss, error):
    loss.history.append(1)
    return error / len(loss.history)


def rebinds_a_buffer(loss, error):
    loss.mean = 0.5 * loss.mean + error.detach().mean()
    return error / loss.mean


def assigns_data(loss, error):
    loss.mean.data = loss.mean + 1
    return error / loss.mean


def assigns_a_new_tensors_data(_, error):
    scale = torch.ones(())
    scale.data = error.detach().mean()
    return error / scale


def counts_in_a_global(loss, error):
    global CALLS
    CALLS, loss.count = loss.count and CALLS + 1, 1
    return error / (1 + CALLS)


class LeavesInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, error):
        return error.square()

    @staticmethod
    def backward(ctx, grad):
        return torch.from_numpy(grad.numpy().copy())


def with_own(make_state, use):
    """A stepper whose loss closes over some state."""

    def make():
        state = make_state()
        return fitting(lambda _, error: error * use(state))()

    return make


def bump(array):
    array += 1
    return float(array[0])


def bump_field(state):
    state.n += 1
    return state.n


def bump_entry(state):
    state["n"] = state["n"] + 1
    return state["n"]


def counting_function():
    def function():
        pass

    function.n = 0
    return function


def counting_module():
    module = ModuleType("settings")
    module.n = 0
    return module


def draws_twice_alike(_, error):
    with torch.random.fork_rng():
        noise = torch.randn_like(error)
    return error + 0.001 * (noise - torch.randn_like(error)) * error


def stepping(step):
    return SimpleNamespace(step=step)


def decays_by_hand(_, optimizer):
    def step():
        optimizer.param_groups[0]["lr"] *= 0.9

    return [stepping(step)]


def wraps_a_scheduler(_, optimizer):
    return [stepping(torch.optim.lr_scheduler.StepLR(optimizer, 3).step)]


def schedules_between_phases():
    stepper = fitting()()
    loss, (optimizer,) = stepper.loss, stepper.optimizers
    first = parts.Phase(loss, [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 3)])
    return parts.PhasedStepper(loss, [first, parts.Phase(loss, [optimizer])])


UNTRACEABLE = {
    "param_groups[0].lr": fitting(after=decays_by_hand),
    "changes StepLR.last_epoch": fitting(after=wraps_a_scheduler),
    "changes after[0].last_epoch": schedules_between_phases,
    "rewinds the random stream": fitting(draws_twice_alike),
    "state.n in": with_own(lambda: TensorDict(n=torch.zeros(())), bump_entry),
    "function.n in": with_own(counting_function, bump_field),
    "state.n in Python": with_own(counting_module, bump_field),
    "changes Fitting.count": fitting(counts),
    "changes Fitting.history": fitting(keeps_a_history),
    "changes Fitting.mean": fitting(rebinds_a_buffer),
    "changes CALLS": fitting(counts_in_a_global),
    "changes a tensor's .data": fitting(assigns_data),
    "assigns to .data": fitting(assigns_a_new_tensors_data),
    "a tensor's value in": fitting(lambda _, error: error * (2 if error.mean() > 1 else 1)),
    "values in Python or NumPy": fitting(lambda _, error: error / error.detach().numpy().max()),
    "in Python or NumPy": fitting(lambda _, error: LeavesInBackward.apply(error)),
    "with a mask": fitting(lambda _, error: error[error >= error.median()]),
    "calls nonzero": fitting(lambda _, error: error / len((error > 0.1).nonzero())),
    "list of tensors": fitting(lambda _, error: error * torch.tensor([error.detach().mean()])),
    "stream of Python": fitting(lambda _, error: error * random.random()),
    "or NumPy.": fitting(lambda _, error: error * np.random.rand()),
    "would not advance": with_own(lambda: itertools.count(1), next),
    "can reach state": with_own(lambda: np.random.default_rng(0), lambda rng: rng.random()),
    "Generator of its own": with_own(torch.Generator, lambda own: torch.rand(1, generator=own)),
    "changes state in": with_own(lambda: np.zeros(1), bump),
    "changes state.n": with_own(lambda: SimpleNamespace(n=0), bump_field),
    "changes state ": with_own(lambda: iter(list(range(1, 99))), next),
}


@pytest.mark.parametrize("cause", UNTRACEABLE)
def test_what_a_graph_would_freeze_runs_step_by_step_and_says_so(cause, caplog):
    assert_close(*(history(UNTRACEABLE[cause], on)[1] for on in (True, False)), rtol=0, atol=0)
    assert len(caplog.records) == 1
    assert cause in caplog.text


def test_targets_that_count_in_python_run_step_by_step():
    def make():
        stepper = stock("sac")()
        hard = [HardUpdate(stepper.loss, value_network_update_interval=3)]
        return parts.GradientStepper(stepper.loss, stepper.optimizers, hard)

    assert "counter" in assert_follows_the_plain_update(make).obstacle
