import pytest

from offbeat.components import Hardware, LRUMemory, LSTMMemory
from offbeat.components.runs.run_names import default_run_dir
from offbeat.pipelines import NEUBAY
from offbeat.pipelines.launch.presets import published_presets

# The encoder's rate and the weight of real steps, for halfcheetah, hopper and walker2d.
TABLE = {
    "random": [(3e-5, 0.8), (1e-5, 0.5), (3e-5, 0.5)],
    "medium": [(3e-5, 0.8), (1e-6, 0.8), (3e-6, 0.5)],
    "medium-replay": [(1e-5, 0.05), (3e-7, 0.5), (1e-6, 0.5)],
    "medium-expert": [(3e-5, 0.8), (3e-6, 0.5), (1e-6, 0.8)],
}
ROWS = {
    f"{robot}_{quality}".replace("-", "_"): (robot, quality, row)
    for quality, rows in TABLE.items()
    for robot, row in zip(("halfcheetah", "hopper", "walker2d"), rows, strict=True)
}


def load(preset, *overrides):
    return NEUBAY.preset(preset, *overrides)


NEORL = {
    "low": [(1e-5, 0.8), (3e-6, 0.8), (3e-7, 0.5)],
    "medium": [(3e-5, 0.5), (3e-6, 0.5), (3e-7, 0.8)],
    "high": [(3e-5, 0.5), (3e-6, 0.5), (3e-7, 0.8)],
}
OTHERS = {
    **{
        f"neorl_{robot.lower()}_{quality}": (f"{robot}-v3-{quality}", *row)
        for quality, rows in NEORL.items()
        for robot, row in zip(("HalfCheetah", "Hopper", "Walker2d"), rows, strict=True)
    },
    "pen_human": ("pen-human-v1", 3e-5, 0.5),
    "pen_cloned": ("pen-cloned-v1", 1e-5, 0.8),
    **{
        f"{job}_{kind}": (f"{job}-{kind}-v1", 1e-5, 0.5)
        for job in ("door", "hammer")
        for kind in ("human", "cloned")
    },
    **{
        f"antmaze_{maze}".replace("-", "_"): (f"antmaze-{maze}-v2", rate, 0.95)
        for maze, rate in {
            "umaze": 3e-6,
            "umaze-diverse": 3e-6,
            "medium-play": 1e-5,
            "medium-diverse": 1e-6,
            "large-play": 1e-5,
            "large-diverse": 1e-5,
        }.items()
    },
}


def test_the_presets_are_the_tables_and_our_own():
    our_own = ["quickstart", "bandit", "custom", "neorl2_dmsd", "neorl2_safety_halfcheetah"]
    assert published_presets(NEUBAY) == sorted([*ROWS, *OTHERS, *our_own])


@pytest.mark.parametrize("preset", OTHERS)
def test_each_other_benchmarks_preset(preset):
    ours = load(preset)
    assert (ours.data.name, ours.encoder.lr, ours.real_weight) == OTHERS[preset]
    assert ours.world.max_epochs == {"pen_human": None, "pen_cloned": 2400}.get(preset, 1200)
    sizes = (ours.world.hidden[0], ours.world.lr, ours.train.batch_size, len(ours.critics.hidden))
    run = (
        ours.train.updates,
        ours.rollouts.buffer_rows,
        ours.eval.episodes,
        ours.data.reward_shift,
    )
    learning = (ours.max_grad_norm, *vars(ours.temperature).values())
    assert (sizes, run, learning) == {
        "neorl": (
            (200, 1e-3, 2048, 2),
            (2e6, 40e6, 20, None),
            (1000, 0.2, 1e-4 * ("hopper" not in preset), None),
        ),
        "antmaze": ((200, 1e-3, 2048, 2), (3e6, 60e6, 100, -1), (1, 1e-5, 1e-4, -80)),
    }.get(
        preset.split("_")[0], ((400, 3e-4, 1024, 3), (2e6, 40e6, 20, None), (1e4, 0.1, 1e-4, None))
    )


@pytest.mark.parametrize("preset", ROWS)
def test_each_preset_against_the_table(preset):
    (robot, quality, row), ours = ROWS[preset], load(preset)
    assert (ours.data.name, (ours.encoder.lr, ours.real_weight)) == (f"{robot}-{quality}-v2", row)
    assert tuple(vars(ours.temperature).values()) == (0.2, 0 if robot == "hopper" else 1e-4, None)
    epochs = {"medium-replay": None, "medium-expert": 600}.get(quality, 1200)
    world = (None, False, 128, 100, [200] * 4, True, 1e-3, 5e-5, 256, epochs, 5)
    assert tuple(vars(ours.world).values()) == world
    assert tuple(vars(ours.rollouts).values()) == (100, 0, "epistemic", 0.05, 40e6, 1, *[None] * 3)
    assert tuple(vars(ours.actor).values()) == ([256, 256], 1e-4, True)
    assert tuple(vars(ours.critics).values()) == ([256, 256], 1e-4, 10, 2)
    assert (ours.memory, ours.encoder.width, ours.encoder.sees_reward) == ("lstm", 256, True)
    assert (ours.train.updates, ours.train.batch_size, ours.max_grad_norm) == (2e6, 2048, 1000)
    assert (ours.gamma, ours.tau, ours.eval.every, ours.eval.episodes) == (0.99, 0.005, 20000, 20)


def test_the_small_size_keeps_the_task_and_a_whole_episode_on_a_tape():
    paper, small = load("hopper_medium"), load("hopper_medium", "size=small")
    assert (small.data, small.encoder.lr) == (paper.data, paper.encoder.lr)
    assert small.world.members < paper.world.members
    assert 1001 <= small.train.batch_size < paper.train.batch_size


def test_naming_the_usual_size_and_recipe_keeps_the_folder():
    usual = ["size=paper", "recipe=paper"]
    folder = default_run_dir(load("hopper_medium", *usual))
    assert folder.parts[2] == "hopper_medium"


def test_the_fast_recipe_overrides_the_size_and_can_share_its_world_model():
    small = load("hopper_medium", "size=small")
    fast = load("hopper_medium", "recipe=fast", "size=small")
    assert (fast.data, fast.world, fast.rollouts) == (small.data, small.world, small.rollouts)
    assert (fast.train.updates, fast.encoder.width, fast.encoder.lr) == (40_000, 64, 3e-4)


@pytest.mark.parametrize(("memory", "kind"), [("lstm", LSTMMemory), ("lru", LRUMemory)])
def test_every_setting_reaches_its_part(memory, kind):
    overrides = (
        f"memory={memory} encoder.width=6 encoder.lr=0.1 encoder.sees_reward=false actor.lr=0.2 "
        "actor.hidden=[7] critics.lr=0.3 critics.count=5 critics.sampled=3 critics.hidden=[8] "
        "temperature.lr=0.4 temperature.initial=0.5 gamma=0.6 tau=0.25 real_weight=0.7 "
        "max_grad_norm=9 train.updates=4"
    )
    hardware = Hardware.choose("cpu", "fp32", compile=False)
    actor, stepper = load("quickstart", *overrides.split()).make_learner(3, 1, hardware)
    loss, (targets, decay) = stepper.loss, stepper.after
    for encoder in (actor.encoder, loss.qvalue_network.encoder):
        assert (type(encoder.memory), encoder.size, encoder.sees_reward) == (kind, 6, False)
    assert actor.encoder is not loss.qvalue_network.encoder
    assert (actor.hidden, loss.qvalue_network.head.weights[0].shape) == ([7], (5, 7, 8))
    assert (loss.sampled_heads, loss.gamma, loss.real_weight, targets.eps) == (3, 0.6, 0.7, 0.75)
    assert loss.log_alpha.exp().item() == pytest.approx(0.5)
    assert [phase.max_grad_norm for phase in stepper.phases] == [9, 9]
    for share in (1, 0.85355, 0.5, 0.14645, 0):  # the cosine, on the actor's two rates alone
        rates = [group["lr"] for own in stepper.optimizers for group in own.param_groups]
        assert rates == pytest.approx([0.3, 0.1, 0.2 * share, 0.1 * share, 0.4], abs=1e-5)
        decay.optimizer.step()
        decay.step()


def test_the_length_names_the_folder_only_when_a_schedule_depends_on_it():
    def folder(*overrides):
        return default_run_dir(load("quickstart", *overrides)).parts[2]

    assert folder("train.updates=5", "world.only=true") == "quickstart-train.updates=5"
    assert folder("train.updates=5", "actor.decay=false") == "quickstart-actor.decay=false"
    assert folder("world.path=a/seed0") != folder("world.path=b/seed0")
