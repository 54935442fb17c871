import math

import pytest
import torch
from torch.testing import assert_close

import plain_neubay as plain
from helpers import random_batch
from offbeat import OffbeatError
from offbeat.components import Calibration, WorldEnsemble, WorldLoss, load_world, save_world
from offbeat.components.world.ensemble import MEASURES


@pytest.fixture
def logged():
    batch = random_batch(10, dtype=torch.float64)
    return batch.apply(lambda x: 7 * x + 3 if x.is_floating_point() else x)


def make_world(logged, **options):
    world = WorldEnsemble(3, 4, 2, [6, 5], **options).double()
    with torch.no_grad():
        for stack in world.parameters():
            stack += 0.5 * torch.randn_like(stack)
    world.standardize(logged)
    return world


@pytest.mark.parametrize("layer_norm", [True, False])
def test_the_loss_against_the_equations(logged, layer_norm):
    world, order = make_world(logged, layer_norm=layer_norm), torch.randint(10, (3, 4))
    terms = []
    for index, rows in enumerate(order):
        for step in logged[rows].unbind(0):
            mean, std, shift, scale = plain.world_prediction(
                world, index, logged, step["observation"], step["action"]
            )
            outcome = torch.cat([step["next", "observation"], step["next", "reward"]])
            terms.append(-torch.distributions.Normal(mean, std).log_prob((outcome - shift) / scale))
    ours, theirs = WorldLoss(world)(logged[order])["loss_world"], torch.stack(terms).mean()
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(loss, list(world.parameters())) for loss in (ours, theirs)))


def test_each_row_is_sampled_from_its_own_member_in_raw_units(logged):
    world, step = make_world(logged), logged[0]
    member = torch.tensor([2, 0])[:, None, None].expand(2, 20000, 1)
    drawn = world(step.select("observation", "action").expand(2, 20000).set("member", member))
    outcomes = torch.cat([drawn["next", "observation"], drawn["next", "reward"]], dim=-1)
    for index, own in zip((2, 0), outcomes, strict=True):
        mean, std, shift, scale = plain.world_prediction(
            world, index, logged, step["observation"], step["action"]
        )
        noise = ((own - shift) / scale - mean) / std
        assert noise.mean(0).abs().max() < 0.03
        assert (noise.std(0) - 1).abs().max() < 0.03
    assert_close(drawn["uncertainty"][1, 5].float(), world.uncertainty(logged[:1]))


def test_the_three_measures_by_hand():
    mean = torch.tensor([[[1.0, 0.0]], [[3.0, 6.0]]])  # variances 1 and 9
    std = torch.tensor([[[3.0, 4.0]], [[1.0, 2.0]]])  # mean squares 5 and 10
    values = {name: measure(mean, std).item() for name, measure in MEASURES.items()}
    expected = {"epistemic": math.sqrt(5), "aleatoric": 5, "total": math.sqrt(12.5)}
    assert values == pytest.approx(expected)


def test_the_threshold_is_a_quantile_over_all_rows():
    logged = random_batch(6001, dtype=torch.float64)  # more than one block
    world = make_world(logged)
    mean, _ = world.predict(logged["observation"], logged["action"])
    values = mean.var(0, correction=0).mean(-1).sqrt().sort().values.tolist()
    for quantile, rank in ((1.0, 6000), (0.9, 5400)):
        calibration = Calibration.measure(world, logged, quantile)
        assert calibration.threshold == pytest.approx(values[rank])
    assert calibration.mean == pytest.approx(sum(values) / 6001)


def test_a_constant_column_gets_scale_one(logged):
    logged["observation"][:, 1], logged["next", "reward"][:] = 0.1, -1
    world = make_world(logged)
    assert (world.input_scale[1], world.output_scale[1], world.output_scale[-1]) == (1, 1, 1)


def test_bfloat16_stays_close(logged):
    world, batch = make_world(logged).float(), logged.float()
    exact = world.predict(batch["observation"], batch["action"])
    world.network.hidden_dtype = torch.bfloat16
    lower = world.predict(batch["observation"], batch["action"])
    assert_close(lower, exact, atol=0.1, rtol=0)
    assert not torch.equal(lower[0], exact[0])


def test_a_saved_world_gives_its_best_members_and_refuses_other_data(logged, tmp_path):
    world, batch = make_world(logged, layer_norm=False).float(), logged.float()
    save_world(world, tmp_path / "world.safetensors", sha256="abc", elites=2)
    loaded = load_world(tmp_path, sha256="abc")
    mine, theirs = (w.predict(batch["observation"], batch["action"])[0] for w in (loaded, world))
    assert_close(mine, theirs[:2])
    assert load_world(tmp_path, elites=3).count == 3
    for options, message in (({"sha256": "abd"}, "other data"), ({"elites": 4}, "has 3 members")):
        with pytest.raises(OffbeatError, match=message):
            load_world(tmp_path, **options)
    torch.save(world.state_dict(), tmp_path / "world.safetensors")
    with pytest.raises(OffbeatError, match="not an Offbeat world model"):
        load_world(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("layer_norm", [True, False])
def test_the_compiled_loss_and_its_gradients_equal_the_plain_ones(logged, layer_norm):
    torch.compiler.reset()
    loss, results = WorldLoss(make_world(logged, layer_norm=layer_norm)), []
    for call in (loss, torch.compile(loss, fullgraph=True)):
        value = call(logged)["loss_world"]
        results.append([value, *torch.autograd.grad(value, list(loss.parameters()))])
    assert_close(*results)
