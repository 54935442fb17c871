"""Any update as one graph: it is the plain update, or else it says that it runs step by step.

These tests run the recorded graph without compiling it. `test_stepper.py` compiles.
"""

import itertools
import random
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torch import nn
from torch.testing import assert_close
from torchrl.modules import MLP, Actor, ValueOperator
from torchrl.objectives import (
    CQLLoss,
    HardUpdate,
    IQLLoss,
    LossModule,
    SACLoss,
    SoftUpdate,
    TD3BCLoss,
)

from helpers import random_batch
from offbeat import components as parts
from offbeat.components.compiling import checked

pytestmark = pytest.mark.usefixtures("uncompiled_graphs")
CALLS = 0


class Fitting(LossModule):
    """A regression, whose error `twist(self, error)` may change."""

    def __init__(self, twist):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(4, 32), nn.BatchNorm1d(32), nn.Linear(32, 2))
        self.twist, self.count, self.weight, self.history = twist, 0, 1.0, []
        self.register_buffer("mean", torch.zeros(()))

    def forward(self, batch):
        error = (self.network(batch["observation"]) - batch["action"]).square().sum(-1)
        return TensorDict(loss=self.twist(self, error).mean(), td_error=error)


def fitting(twist=lambda _, error: error, kind=torch.optim.Adam, after=lambda *_: []):
    def make():
        loss = Fitting(twist)
        loss.network[0].bias.requires_grad_(False)  # its gradient is rounding noise
        optimizer = kind(loss.parameters(), lr=0.01)
        return parts.GradientStepper(loss, [optimizer], after(loss, optimizer), max_grad_norm=5)

    return make


def history(make, compile, updates=8, between=lambda *_: None, resume_at=None):
    """Return the stepper, and each update's metrics and priorities, followed by the weights."""
    torch.manual_seed(0), np.random.seed(0), random.seed(0)
    stepper, seen = make(), []
    for update in range(updates):
        if update == resume_at:
            with torch.random.fork_rng():
                state, stepper = stepper.state_dict(), make()
            stepper.load_state_dict(state)
        stepper.compile = compile
        between(stepper, update)
        batch = random_batch(rows=5 if update == 5 else 12)
        seen.append(stepper.update(batch) | {"priority": batch.get("td_error", torch.zeros(()))})
    return stepper, [seen, list(stepper.loss.parameters()), list(stepper.loss.buffers())]


def assert_follows_the_plain_update(make, **options):
    stepper, traced = history(make, True, **options)
    assert_close(traced, history(make, False, **options)[1], rtol=1e-3, atol=2e-4)
    return stepper.traced


def recompilations(traced):
    return sum(len(keys) - 1 for keys in traced.state_dict()["variants"].values())


def stock(name):
    def make():
        critic = ValueOperator(MLP(6, 1, num_cells=[8]), ["observation", "action"])
        actor = parts.TanhGaussianActor(4, 2, (8,))
        loss = {
            "iql": lambda: IQLLoss(actor, critic, ValueOperator(MLP(4, 1))),
            "sac": lambda: SACLoss(actor, critic, target_entropy=-2.0),
            "cql": lambda: CQLLoss(actor, critic, target_entropy=-2.0, num_random=2),
            "td3bc": lambda: TD3BCLoss(Actor(MLP(4, 2)), critic, bounds=(-1.0, 1.0)),
        }[name]()
        adam, targets = torch.optim.Adam(loss.parameters(), 1e-3), [SoftUpdate(loss, tau=0.1)]
        if name == "td3bc":
            critic_phase = parts.Phase(loss.qvalue_loss, [adam])
            actor_phase = parts.Phase(loss.actor_loss, [adam], targets, every=2)
            return parts.PhasedStepper(loss, [critic_phase, actor_phase])
        names = ["loss_qvalue", "loss_cql", "loss_actor"] if name == "cql" else None
        return parts.GradientStepper(loss, [adam], targets, minimize=names)

    return make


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


def weighted(loss, error):
    return loss.weight * error


def set_weight(stepper, update):
    stepper.loss.weight = 1.0 + update


@pytest.mark.parametrize(
    ("change", "changes"),
    [
        (lambda stepper: setattr(stepper.loss, "weight", 5.0), 1),
        (lambda stepper: stepper.loss.eval(), 1),
        (lambda stepper: stepper.loss.network[2].weight.register_hook(torch.neg), 1),
        (lambda stepper: stepper.optimizers[0].state.clear(), 0),
        (lambda stepper: stepper.loss.network[2].requires_grad_(False), 1),
        (lambda stepper: stepper.optimizers[0].param_groups[0].update(eps=0.1), 1),
        (lambda stepper: stepper.optimizers[0].param_groups[0].update(lr=0.1), 0),
        (lambda stepper: stepper.loss.network[2].bias.data.fill_(3), 0),
        (lambda stepper: setattr(stepper.loss.network[2].bias, "data", torch.ones(2)), 0),
    ],
)
def test_a_change_between_updates_is_followed(change, changes):
    def between(stepper, update):
        return update == 4 and change(stepper)

    traced = assert_follows_the_plain_update(fitting(weighted), between=between)
    assert (traced.obstacle, recompilations(traced)) == (None, changes)


def test_what_a_gradient_hook_reads_is_followed():
    factors = {}

    def make():
        stepper, scale = fitting()(), [1.0]
        stepper.loss.network[2].weight.register_hook(lambda grad: grad * scale[0])
        factors["scale"] = scale
        return stepper

    def between(_, update):
        factors["scale"][0] = -1.0 if update > 3 else 1.0

    assert assert_follows_the_plain_update(make, between=between).obstacle is None


def test_a_scheduler_that_the_loss_reads_is_followed():
    def after(loss, optimizer):
        loss.schedule = torch.optim.lr_scheduler.StepLR(optimizer, 100)
        return [loss.schedule]

    make = fitting(lambda loss, error: error * (1 + loss.schedule.last_epoch), after=after)
    assert "last_epoch" in assert_follows_the_plain_update(make).obstacle


def resets_on_request(loss, error):
    if loss.count:
        loss.count, loss.weight = 0, torch.rand(())
        loss.mean.add_(1)
    return loss.weight * error


def request_a_reset(stepper, update):
    if update == 3:
        stepper.loss.count = 1


def test_what_python_does_once_is_done_once():
    traced = assert_follows_the_plain_update(fitting(resets_on_request), between=request_a_reset)
    assert traced.is_in_use


def test_a_request_at_every_update_ends_the_tracing():
    def between(stepper, _):
        stepper.loss.count = 1

    make = fitting(resets_on_request)
    assert assert_follows_the_plain_update(make, updates=10, between=between).obstacle


def test_a_value_that_keeps_changing_ends_the_tracing():
    traced = assert_follows_the_plain_update(fitting(weighted), between=set_weight)
    assert "Fitting.weight, which Python keeps changing" in traced.obstacle


def test_a_value_that_does_not_matter_may_change_now_and_then():
    def between(stepper, update):
        stepper.loss.count = update // 2

    traced = assert_follows_the_plain_update(fitting(), updates=16, between=between)
    assert (traced.obstacle, recompilations(traced)) == (None, 0)


@pytest.mark.parametrize("resume_at", [1, 2, 3, 5, 7])
@pytest.mark.parametrize(
    ("make", "between"),
    [
        (stock("td3bc"), lambda *_: None),
        (fitting(weighted), set_weight),
        (fitting(), lambda stepper, update: update == 3 and stepper.optimizers[0].state.clear()),
    ],
)
def test_resuming_is_bit_for_bit(make, between, resume_at):
    whole, resumed = (history(make, True, 10, between, at)[1] for at in (None, resume_at))
    assert_close(resumed, whole, rtol=0, atol=0)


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
