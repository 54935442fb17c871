"""A traced update follows what Python changes between updates, and resumes bit for bit."""

import pytest
import torch
from torch.testing import assert_close
from traced_steppers import assert_follows_the_plain_update, fitting, history, recompilations, stock

pytestmark = pytest.mark.usefixtures("uncompiled_graphs")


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
