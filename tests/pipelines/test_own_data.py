"""From a user's table to a policy in the user's units."""

import json
import shlex
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Dict, MultiDiscrete

from helpers import ROOT, TINY, TINY_NEUBAY, offbeat, python
from offbeat import OffbeatError, load_policy
from offbeat.components.envs.spaces import flatten_spaces

SMALL = {"swdg": TINY[2:], "neubay": (*TINY_NEUBAY[2:], "world.lr=0.02", "world.max_epochs=4")}
TANK = ROOT / "examples" / "tank.py"


def plant(terminal=False, **changes):
    rng, rows = np.random.default_rng(0), 400
    frame = pd.DataFrame({"episode": np.arange(rows) // 20, "obs_10": rng.normal(size=rows)})
    frame = frame.assign(obs_2=rng.normal(size=rows), obs_1=5, reward=rng.normal(size=rows))
    frame = frame.assign(action_1=rng.uniform(-1, 1, rows), action_2=rng.integers(3, 8, rows))
    if terminal:
        frame["next_obs_1"], frame["next_obs_2"] = 5, rng.normal(size=rows)
        frame["next_obs_10"] = rng.normal(size=rows)
        frame["terminated"] = frame["next_obs_2"] > 1.5
    frame.assign(**changes).to_csv("plant.csv", index=False)
    return pd.read_csv("plant.csv")


def train(pipeline, *overrides, folder="run"):
    arguments = ("data.path=plant.csv", "eval.episodes=1", f"run_dir={folder}", *overrides)
    offbeat(pipeline, "--config-name=custom", *SMALL[pipeline], *arguments)
    return load_policy(folder), json.loads(Path(folder, "result.json").read_text())


def second_action(policy, frame):
    first, second = frame.iloc[0], frame.iloc[1]
    if not isinstance(outcome := policy.act(first), tuple):
        return policy.act(second)
    return policy.act(second, outcome[1], outcome[0], first["reward"])[0]


@pytest.mark.parametrize("pipeline", SMALL)
def test_with_no_simulator_the_policy_is_the_same_in_any_units(pipeline):
    frame = plant()
    policy, result = train(pipeline)
    assert [result[key] for key in ("return", "score", "simulator", "task")] == [None] * 4
    assert policy.observation_names == ["obs_1", "obs_2", "obs_10"]
    action = second_action(policy, frame)
    assert action[1].item() in range(3, 8)

    other = plant(
        obs_1=-3e9,
        obs_2=1e-12 * frame["obs_2"],
        obs_10=1e12 * (frame["obs_10"] + 4),
        action_1=1000 + 50 * frame["action_1"],
        reward=1e6 * (frame["reward"] - 2),
    )
    rescaled = second_action(train(pipeline, folder="other")[0], other)
    torch.testing.assert_close((rescaled[0] - 1000) / 50, action[0], atol=0.01, rtol=0)
    assert rescaled[1] == action[1]


def test_files_with_no_reward_train_on_a_formula_and_resume(capsys):
    frame = plant().drop(columns="reward")
    Path("my logs").mkdir()
    for name, part in (("a", frame[:200]), ("b", frame[200:])):
        part.to_csv(f"my logs/{name}.csv", index=False)
    formula = "data.reward=-max(abs(next_obs_2 - 1), 0.5) ** 2"
    policy, _ = train("swdg", "data.path=my logs/*.csv", formula)
    rewards = -((frame["obs_2"] - 1).abs().clip(0.5) ** 2)[frame.index % 20 > 0]
    assert policy.scalers.reward_mean.item() == pytest.approx(rewards.mean())
    train("swdg", "data.path=['my logs/a.csv','my logs/b.csv']", formula, "train.updates=30")
    with pytest.raises(SystemExit):
        train("swdg", "data.path=my logs", "data.reward=-abs(next_obs_2)")
    assert "data.reward" in capsys.readouterr().err


def test_inspect_prints_a_command_for_unknown_columns_and_needs_no_reward(capsys):
    frame = plant()[["obs_2", "action_1"]].set_axis(["Temp (°C)", "Valve $"], axis=1)
    times = pd.date_range("2024", periods=400, freq="h")
    frame.assign(When=times).to_csv("my log.csv", index=False)
    with pytest.raises(SystemExit):
        offbeat("inspect", "my log.csv")
    told = capsys.readouterr().err
    assert "dates and times, from 2024-01-01" in told
    offbeat(*shlex.split(told.splitlines()[-1])[1:], "--json")
    profile = json.loads(capsys.readouterr().out)
    assert [profile[key][0]["name"] for key in ("observations", "actions")] == list(frame)
    assert (profile["rows"]["kept"], profile["returns"]) == (399, None)
    assert "data.reward=" in profile["questions"][-1]


def test_a_policy_reads_on_and_off_as_its_table_did():
    frame = plant(obs_1=["ON", "off"] * 200)[:2]
    policy, _ = train("swdg")
    expected = policy.act(frame.assign(obs_1=[1, 0]))
    torch.testing.assert_close(policy.act(frame), expected)
    torch.testing.assert_close(policy.act(frame.iloc[1]), expected[1])


def test_rewards_are_not_shifted_where_episodes_terminate():
    frame = plant(terminal=True, reward=3)
    scalers = train("swdg")[0].scalers
    assert (scalers.reward_mean.item(), scalers.reward_scale.item()) == (0, 3)
    frame.assign(terminated=False).to_csv("plant.csv")
    scalers = train("neubay", "rollouts.termination=walker2d", folder="other")[0].scalers
    assert scalers.reward_mean.item() == 0


def test_limits_can_be_set_and_rounding_turned_off():
    plant()
    overrides = ("data.action_low=[-5,0]", "data.action_high=10", "data.whole_actions=false")
    scalers = train("swdg", *overrides)[0].scalers
    assert scalers.user_action(torch.tensor([-1, 0.25])).tolist() == [-5, 6.25]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("right_rule.py:tripped", None),
        ("wrong_rule:tripped", "disagrees with the logged flags: it misses"),
        ("never", "disagrees"),
        ("learned", None),
    ],
)
def test_a_termination_rule_is_chosen_and_checked(choice, message, capsys):
    plant(terminal=True)
    Path("right_rule.py").write_text("def tripped(o):\n    return o[:, 1].numpy() > 1.5\n")
    Path("wrong_rule.py").write_text("def tripped(o):\n    return o[:, 1] > 2\n")
    train("neubay", f"rollouts.termination={choice}")
    before_training = capsys.readouterr().err.partition("World model")[0]
    assert message in before_training if message else "disagrees" not in before_training
    if choice.startswith("right"):
        Path("right_rule.py").write_text("def tripped(o):\n    return o[:, 1] > 1\n")
        with pytest.raises(SystemExit):
            train("neubay", f"rollouts.termination={choice}")
        assert "rollouts.termination was tripped in a file" in capsys.readouterr().err


def test_a_world_model_is_refused_for_other_columns_of_its_file(capsys):
    plant()
    train("neubay")
    with pytest.raises(SystemExit):
        train(
            "neubay", "world.path=run", "data.columns.observations=[obs_2,obs_1,obs_10]", folder="b"
        )
    assert "fitted on other data" in capsys.readouterr().err


def test_naming_a_simulator_scores_the_run_and_changes_nothing_in_it(capsys):
    frame = plant(action_1=lambda own: 50 + 50 * own["action_1"])
    scored, result = train("swdg", f"eval.env={TANK}:Tank-v0")
    assert torch.equal(scored.act(frame), train("swdg", folder="plain")[0].act(frame))
    assert (result["simulator"], result["return"] < 0) == ("Tank-v0", True)
    capsys.readouterr()
    offbeat("evaluate", "run", "--task", f"{TANK}:Tank-v0", "--json")
    assert json.loads(capsys.readouterr().out)["return"] == result["return"]


def test_a_simulator_may_have_discrete_actions_and_no_step_limit():
    gymnasium.register("Endless-v0", "gymnasium.envs.classic_control:MountainCarEnv")
    plant(action_2=lambda own: own["action_2"] % 3)
    columns = ("data.columns.observations=[obs_2,obs_10]", "data.columns.actions=action_2")
    assert train("swdg", "eval.env=Endless-v0", *columns)[1]["return"] == -19
    train("swdg", *columns, folder="unscored")
    offbeat("evaluate", "unscored", "--task", "Endless-v0", "--episodes", 1)


def test_a_simulators_dictionary_is_read_in_the_order_of_the_columns():
    class Switches(gymnasium.Env):
        observation_space = Dict({"level": Box(0, 9, (2,)), "flow": Box(0, 9, (1,))})
        action_space = MultiDiscrete([2, 5], start=[0, 3])

        def reset(self, **_):
            return {"level": np.float32([1, 2]), "flow": np.float32([5])}, {}

        def step(self, action):
            return self.reset()[0], 0, False, False, {"action": action}

    env = flatten_spaces(Switches(), ["obs_level_0", "obs_level_1", "Flow"])
    assert env.reset()[0].tolist() == [1, 2, 5]
    assert env.step(np.array([0.6, 9.0]))[-1]["action"].tolist() == [1, 7]
    with pytest.raises(OffbeatError, match="which is which"):
        flatten_spaces(Switches(), ["obs_0", "obs_1", "obs_2"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("swdg data.path=null", "data.path=FILE"),
        ("swdg data.columns.reward=cost", "column 'cost' is missing"),
        ("swdg data.columns.reward={a:1}", "must be a name or a list"),
        ("swdg data.action_low=0", "the logged actions reach"),
        ("swdg data.action_high=[1,2,3]", "a list of 2"),
        ("swdg data.rewards=clip", "scale, standardize"),
        ("swdg eval.env=Pendulum-v1", "Pendulum-v1 has (1,)"),
        ("swdg eval.env=Absent-v0", "module:Plant-v0"),
        ("swdg eval.env=absent:Plant-v0", "absent cannot be imported"),
        ("neubay", "Set rollouts.termination to learned"),
        ("neubay rollouts.termination=fell", "one of hopper"),
        ("neubay rollouts.termination=pen", "fails on a tensor"),
        ("neubay rollouts.termination=absent.py:f", "no such file"),
        ("neubay rollouts.termination=math:absent", "has no function or class absent"),
    ],
)
def test_a_mistake_gets_a_message(arguments, message, capsys):
    plant(terminal=True)
    with pytest.raises(SystemExit):
        train(*arguments.split())
    error = capsys.readouterr().err
    assert message in error
    assert "Traceback" not in error


def test_inspect_prints_draws_and_gives_json(capsys):
    plant(terminal=True).rename(columns={"action_1": "$\\oops$"}).to_csv("plant.csv")
    mapping = "data.columns.actions=['$\\oops$',action_2]"
    offbeat("inspect", "plant.csv", mapping, "--json", "--reference", -10, 10)
    profile = json.loads(capsys.readouterr().out)
    assert (profile["rows"]["kept"], profile["constant_columns"]) == (400, ["obs_1"])
    assert profile["quality"]["score"] == pytest.approx(
        50 + 5 * profile["quality"]["typical_return"]
    )
    assert not list(Path().glob("*.png"))
    offbeat("inspect", "plant.csv", mapping)
    text = capsys.readouterr().out
    assert "Try `offbeat neubay` first" in text
    assert "Offbeat's own" in text
    assert Path("plant-inspect.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_tutorial_beats_the_logged_controller_with_each_algorithm(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    page, told = (ROOT / "docs" / "tutorial.md").read_text(), ""
    for block in page.split("```sh\n")[1:]:
        for line in block.split("```")[0].replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            script = [] if program == "python" else [Path(sys.executable).with_name(program)]
            told += python(*script, *arguments, cwd=tmp_path).stdout
    log = pd.read_csv("plant.csv", na_values="Bad")
    logged = -60 * ((log["Level"] - 120).abs() / 4 + (log["Temperature"] - 60).abs()).mean()
    assert (ROOT / "examples" / "tank.yaml").read_text() in page
    results = [path.read_text() for path in Path("runs/tank").rglob("result.json")]
    assert [json.loads(own)["return"] > logged / 2 for own in results] == [True] * 4
    assert "\nChoose runs/tank/" in told
    for block in page.split("```python\n")[1:]:
        exec(block.split("```")[0], {})
