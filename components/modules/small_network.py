"""Fit a small MLP in a few seconds, for measures and rules that are learned from the data."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torchrl.modules import MLP

WIDTH, LR = 128, 3e-3


@torch.enable_grad()
def fit_small_network(
    sizes: tuple[int, int], batch_loss: Callable[[nn.Module], Tensor], updates: int = 1500
) -> nn.Module:
    """Return a frozen MLP of `sizes` (inputs, outputs), fitted to minimise `batch_loss`.

    `batch_loss` draws a new batch at each call. The fit uses a fixed seed, and leaves the caller's
    random state unchanged.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network: nn.Module = MLP(*sizes, num_cells=[WIDTH, WIDTH], activation_class=nn.SiLU)
        optimizer = torch.optim.Adam(network.parameters(), LR, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
        for _ in range(updates):
            optimizer.zero_grad()
            batch_loss(network).backward()
            optimizer.step()
            schedule.step()
    return network.requires_grad_(False)
