import pytest
import torch
from torchrl.objectives import SoftUpdate

from helpers import random_batch
from offbeat import components as parts
from offbeat.components.objectives.cloning import unit_gradient


@pytest.mark.parametrize(("slope", "spread"), [(1e-6, 0.01), (1e4, 0.3)])
def test_an_action_stops_at_one_quantile_of_the_logged_ones_whatever_the_scales(slope, spread):
    logged = spread * torch.randn(5000, 1)
    action = logged.quantile(0.9).requires_grad_()  # (1 + 1/k) / 2 for k = 1.25
    drawn = action.expand_as(logged)
    (1.25 * (drawn - logged).norm(dim=-1) - slope * unit_gradient(drawn)[:, 0]).mean().backward()
    assert action.grad.item() == pytest.approx(0, abs=1e-3)


def test_with_cloning_the_actors_gradient_ignores_the_scale_of_q():
    ensemble, actor = parts.FastReluEnsemble(4, 4, 2, (8,)), parts.TanhGaussianActor(4, 2, (8,))
    critics = parts.WindowedEnsemble(ensemble, parts.SlidingWindow(4, 2, 1))
    loss, batch, gradients = parts.SWDGLoss(actor, critics, cloning=2), random_batch(), []
    SoftUpdate(loss, tau=0.1)
    for _ in range(2):
        torch.manual_seed(0)
        terms = loss(batch)
        total = terms["loss_actor"] + terms["loss_cloning"]
        gradients.append(torch.autograd.grad(total, list(actor.parameters())))
        for last in (ensemble.weights[-1], ensemble.biases[-1]):
            last.data *= 1024
    torch.testing.assert_close(*gradients)
    assert 0 < terms["loss_cloning"] < 2 * 8**0.5
