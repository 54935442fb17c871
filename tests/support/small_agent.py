"""A small SWDG agent, assembled from the public parts."""

import torch
from torchrl.objectives import SoftUpdate

from offbeat import components as parts


def make_stepper(
    shape=(6, 4, 2),
    *,
    kind=parts.FastReluEnsemble,
    target="entering",
    eta=2.0,
    dtype=torch.float32,
    hidden_dtype=None,
    device="cpu",
    compile=False,
):
    """For observations of 4 and actions of 2. `shape` is (N, m, k)."""
    window = parts.SlidingWindow(*shape, device=device)
    ensemble = kind(shape[0], 4, 2, (16, 12, 8), hidden_dtype)
    critics = parts.WindowedEnsemble(ensemble, window).to(device, dtype)
    actor = parts.TanhGaussianActor(4, 2, (16, 8)).to(device).to(dtype)
    with torch.no_grad():  # outputs start near zero, which would hide mistakes
        ensemble.weights[-1].mul_(200)
        actor.network.head.weight.mul_(200)
    estimator = parts.DelayedMinEstimator(critics, gamma=0.9, target=target)
    loss = parts.SWDGLoss(actor, critics, estimator, eta=eta, alpha=0.7)
    optimizers = [
        parts.WindowedAdam(critics.parameters(), window, lr=0.01),
        torch.optim.Adam([*actor.parameters(), loss.log_alpha], lr=0.01),
    ]
    after = [SoftUpdate(loss, tau=0.1), window]
    return parts.GradientStepper(loss, optimizers, after, compile=compile)
