"""EDAC's diversity term, which penalises critics whose action gradients are aligned."""

from torch import Tensor


def diversity(action_gradients: Tensor) -> Tensor:
    """Return the batch mean of Σ over i ≠ j of ĝᵢ·ĝⱼ / (m − 1) for m critics, or 0 if m = 1.

    `action_gradients` [..., m, A] holds gᵢ = ∂Qᵢ/∂a, and ĝᵢ = gᵢ / (‖gᵢ‖ + 1e-10). The sum over
    pairs is ‖Σĝᵢ‖² − Σ‖ĝᵢ‖², which needs no m×m matrix.

    Example:
        >>> import torch
        >>> diversity(torch.tensor([[[3.0, 0.0], [-1.0, 0.0]]]))  # two opposed critics
        tensor(-2.)
    """
    directions = action_gradients / (action_gradients.norm(dim=-1, keepdim=True) + 1e-10)
    pairs = directions.sum(-2).square().sum(-1) - directions.square().sum(-1).sum(-1)
    return pairs.mean() / max(action_gradients.shape[-2] - 1, 1)
