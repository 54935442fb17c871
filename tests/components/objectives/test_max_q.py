import torch
from torchrl.objectives import SoftUpdate

from helpers import random_batch
from offbeat import components as parts


def test_the_target_is_the_least_of_each_delayed_critics_best_with_no_entropy():
    window, ensemble = parts.SlidingWindow(6, 4, 2), parts.ReluEnsemble(6, 4, 2, (8,))
    critics, actor = parts.WindowedEnsemble(ensemble, window), parts.TanhGaussianActor(4, 2, (8,))
    with torch.no_grad():
        ensemble.weights[-1].normal_()
    estimator, batch = parts.MaxQEstimator(critics, actor, samples=5, gamma=0.9), random_batch()
    loss, after = parts.SWDGLoss(actor, critics, estimator), batch["next"]
    SoftUpdate(loss, tau=0.1)
    torch.manual_seed(1)
    target = estimator.value_estimate(
        batch, target_params=loss.target_qvalue_network_params.data.zero_(), entropy_bonus=100.0
    )

    torch.manual_seed(1)
    actions = actor.get_dist(after.copy()).rsample((5,))
    best = [
        torch.cat([ensemble(after["observation"], action, j[None]) for action in actions]).amax(0)
        for j in window.previous
    ]
    expected = after["reward"] + 0.9 * ~after["terminated"] * torch.stack(best).amin(0)[:, None]
    torch.testing.assert_close(target, expected)
    assert loss.state_dict().keys() == parts.SWDGLoss(actor, critics).state_dict().keys()
