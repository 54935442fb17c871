from pathlib import Path

import pytest

from offbeat.components import Hardware
from offbeat.components.runs.run_names import default_run_dir
from offbeat.pipelines import SWDG
from offbeat.pipelines.launch.presets import published_presets

ROBOTS = ("halfcheetah", "hopper", "walker2d")
# (N, m, k, eta) for each robot: the paper's Table 4, and EDAC's eta.
TABLE = {
    "random": [(6, 4, 2, 0), (50, 30, 10, 0), (10, 6, 4, 1)],
    "medium": [(6, 4, 2, 1), (50, 30, 10, 1), (10, 6, 4, 1)],
    "medium-replay": [(6, 4, 2, 1), (50, 30, 10, 1), (10, 6, 4, 1)],
    "medium-expert": [(10, 6, 4, 5), (50, 40, 20, 1), (10, 6, 4, 5)],
    "expert": [(10, 6, 4, 1), (50, 40, 20, 1), (10, 8, 4, 5)],
    "full-replay": [(10, 6, 4, 1), (50, 30, 10, 1), (10, 6, 4, 1)],
}
ROWS = {
    f"{r}_{q}".replace("-", "_"): (r, q, TABLE[q][i]) for q in TABLE for i, r in enumerate(ROBOTS)
}


def load(preset, *overrides):
    return SWDG.preset(preset, *overrides)


ADROIT = [
    f"{job}_{kind}" for job in ("pen", "door", "hammer", "relocate") for kind in ("human", "cloned")
]


def test_the_presets_are_the_tables_and_our_own():
    our_own = ["quickstart", "custom", "neorl2_dmsd", "neorl2_safety_halfcheetah"]
    assert published_presets(SWDG) == sorted([*ROWS, *ADROIT, *our_own])


@pytest.mark.parametrize("preset", ADROIT)
def test_each_adroit_preset_against_edacs_settings(preset):
    ours, (count, rate) = load(preset), (20, 3e-5) if "pen" in preset else (50, 3e-4)
    assert (ours.data.name, ours.data.rewards) == (preset.replace("_", "-") + "-v1", "standardize")
    assert (ours.critics.count, ours.window_size, ours.window.stride) == (
        count,
        0.6 * count,
        count / 5,
    )
    assert (ours.actor.lr, ours.temperature.lr, ours.critics.lr) == (rate, rate, 3e-4)
    eta = {"pen_human": 1000, "pen_cloned": 10}.get(preset, 200)
    assert (ours.train.updates, ours.eta) == (200_000, eta)
    assert ours.max_q_samples == (10 if preset == "pen_cloned" else None)
    assert load(preset, "algorithm=edac").window_size == count


@pytest.mark.parametrize("preset", ROWS)
def test_each_preset_against_the_table(preset):
    robot, quality, row = ROWS[preset]
    ours, edac, sac_n = (
        load(preset),
        load(preset, "algorithm=edac"),
        load(preset, "algorithm=sac_n"),
    )
    assert (ours.critics.count, ours.window_size, ours.window.stride, ours.eta) == row
    assert (ours.data.name, ours.data.standardize) == (f"{robot}-{quality}-v2", False)
    assert (ours.train.updates, ours.train.batch_size) == (3_000_000, 256)
    assert (ours.gamma, ours.tau, ours.target, ours.temperature.initial) == (
        0.99,
        0.005,
        "previous",
        1,
    )
    assert ours.actor.lr == ours.critics.lr == ours.temperature.lr == 3e-4
    assert ours.actor.hidden == ours.critics.hidden == [256, 256, 256]

    count = 50 if robot == "hopper" else 10
    assert (edac.critics.count, edac.window_size, edac.eta) == (count, count, row[3])
    count = {
        "halfcheetah": 10,
        "hopper": 500 if quality in ("random", "medium", "expert") else 200,
        "walker2d": 100 if quality == "expert" else 20,
    }[robot]
    assert (sac_n.critics.count, sac_n.window_size, sac_n.eta) == (count, count, 0)


def test_every_setting_reaches_its_part():
    overrides = (
        "critics.count=9 window.rate=0.5 window.stride=3 critics.hidden=[5,6] actor.hidden=[7] "
        "critics.lr=0.1 actor.lr=0.2 temperature.lr=0.3 temperature.initial=0.4 gamma=0.5 "
        "tau=0.25 eta=7 target=previous critics.gradient=autograd"
    )
    hardware = Hardware.choose("cpu", "bf16", compile=False)
    actor, stepper = load("quickstart", *overrides.split()).make_learner(3, 1, hardware)
    loss, (targets, window) = stepper.loss, stepper.after
    ensemble = loss.qvalue_network.ensemble
    assert (window.critics, window.size, window.stride) == (9, 4, 3)
    assert (type(ensemble).__name__, str(ensemble.hidden_dtype)) == (
        "ReluEnsemble",
        "torch.bfloat16",
    )
    assert ([len(bias[0]) for bias in ensemble.biases], actor.network.sizes) == ([5, 6, 1], (3, 7))
    assert [optimizer.defaults["lr"] for optimizer in stepper.optimizers] == [0.1, 0.2, 0.3]
    assert (loss.log_alpha.exp().item(), targets.eps, loss.eta) == (pytest.approx(0.4), 0.75, 7)
    assert (loss.value_estimator.gamma, loss.value_estimator.target) == (0.5, "previous")


def run_dir(*overrides):
    return default_run_dir(load("quickstart", *overrides))


def test_folders_are_named_after_what_affects_learning():
    neutral = ("train.updates=5", "eval.every=1", "logger=wandb", "device=cpu", "algorithm=swdg")
    assert run_dir("seed=3", *neutral) == Path("runs/swdg/quickstart/seed3")
    expected = Path("runs/swdg/quickstart-algorithm=edac-eta=5/seed0")
    assert run_dir("eta=5", "algorithm=edac") == run_dir("algorithm=edac", "++eta=5") == expected


def test_a_path_in_an_override_stays_one_distinct_name():
    paths = ["a/x.hdf5", "b/x.hdf5", "../../x.hdf5", "'$(a) b;.hdf5'", "x" * 200]
    folders = [run_dir(f"data.path={path}") for path in paths]
    assert len(set(folders)) == len(paths)
    for folder in folders:
        assert len(folder.parts) == 4
        assert len(folder.parts[2]) < 140
        assert not set(folder.parts[2]) & set(" $();'")
    assert run_dir("data.path=./a/x.hdf5") == folders[0]
