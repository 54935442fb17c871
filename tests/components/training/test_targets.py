import copy

import pytest
import torch
from torch.testing import assert_close

from helpers import random_batch
from offbeat.components import Batches, WindowedSoftUpdate
from small_agent import make_stepper


@pytest.mark.parametrize("target", ["entering", "previous", "window"])
@pytest.mark.parametrize("shape", [(9, 2, 2), (7, 4, 3), (10, 2, 5), (5, 5, 1), (6, 2, 0)])
def test_putting_off_changes_no_target_that_is_read(shape, target):
    def history(lazy):
        torch.manual_seed(0)
        stepper = make_stepper(shape, target=target, dtype=torch.float64)
        after, batches = stepper.phases[0].after, Batches(random_batch(99), 8)
        if lazy:
            after[0] = WindowedSoftUpdate(stepper.loss, after[1], tau=0.1)
        for _ in range(12):
            yield stepper.update(
                batches.sample().apply(lambda x: x.double() if x.is_floating_point() else x)
            )
            after[0].load_state_dict(copy.deepcopy(after[0].state_dict()))

    assert_close(list(history(lazy=True)), list(history(lazy=False)), rtol=1e-9, atol=1e-9)


def test_it_follows_a_loss_that_is_moved_later():
    stepper = make_stepper()
    loss, update = stepper.loss, WindowedSoftUpdate(stepper.loss, stepper.after[1], tau=0.1)
    before = loss.double().target_qvalue_network_params.data.clone()
    loss.qvalue_network_params.data.add_(1)
    update.step()
    assert_close(loss.target_qvalue_network_params.data.to_dict(), (before + 0.1).to_dict())
