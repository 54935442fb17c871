"""Data that would give a wrong policy stops a command, until the user has answered."""

import json
from pathlib import Path

import numpy as np
import pytest

from helpers import offbeat, on_plant, refusal, small_plant
from offbeat import load_policy
from offbeat.components import record

PLANT = small_plant()
IS_LAST = PLANT["step"] == 19


def test_a_log_that_pays_at_the_end_is_refused_and_then_teaches_by_its_rewards(capsys):
    policies = []
    for sign in (1, -1):
        PLANT.assign(reward=sign * IS_LAST * (1 + PLANT["obs_0"].abs())).to_csv("plant.csv")
        assert "data.last_rows=terminated" in refusal(capsys, *on_plant("swdg"))
        said = refusal(capsys, *on_plant("swdg", "data.last_rows=truncated"))
        assert "every reward is" in said
        assert not Path("runs").exists()
        offbeat(*on_plant("swdg", "data.last_rows=terminated", f"run_dir={sign}"))
        policies.append(load_policy(str(sign)))
    assert policies[0].act([0.5]) != policies[1].act([0.5])


def test_an_outlier_stops_every_command_and_sets_no_limit_once_cut(capsys):
    table = PLANT.copy()
    table.loc[105, "action_0"] = 8765
    table.to_csv("plant.csv", index=False)
    named = "column 'action_0' holds 8765 in row 107"
    for pipeline in ("swdg", "neubay"):
        assert named in refusal(capsys, *on_plant(pipeline))
    offbeat("inspect", "plant.csv", "--json")
    assert named in json.loads(capsys.readouterr().out)["questions"][0]
    offbeat("inspect", "plant.csv", "data.outliers=cut", "--json")
    assert json.loads(capsys.readouterr().out)["rows"]["dropped"]["outlier"] == 1

    for answer, limit in (("cut", 1), ("keep", 8765)):
        offbeat(*on_plant("swdg", f"data.outliers={answer}", f"run_dir={answer}"))
        assert load_policy(answer).scalers.action_high.item() == pytest.approx(limit, rel=0.02)
    assert named in refusal(capsys, "rank", "cut", "data.outliers=null")


@pytest.mark.parametrize("pipeline", ["swdg", "neubay"])
@pytest.mark.parametrize("levels", [[0, 100], [0, 2, 3], [-0.5, 0.1, 0.25]])
def test_the_policy_gives_logged_levels_only(pipeline, levels):
    chosen = np.digitize(PLANT["action_0"], np.linspace(-1, 1, len(levels) + 1)[1:-1])
    PLANT.assign(action_0=np.take(levels, chosen)).to_csv("plant.csv")
    offbeat(*on_plant(pipeline, "run_dir=run"))
    policy = load_policy("run", deterministic=False)
    actions = policy.act(np.random.default_rng(0).normal(size=(500, 1)))
    given = np.unique(actions[0] if pipeline == "neubay" else actions)
    np.testing.assert_array_equal(given, np.float32(levels))


@pytest.mark.parametrize("key", ["data.name", "eval.env"])
def test_actions_outside_the_simulators_limits_are_refused(key, capsys):
    columns = record("Pendulum-v1", 400)
    np.savez("log.npz", **columns | {"actions": 50 * columns["actions"]})
    command = on_plant("swdg", "data.path=log.npz", f"{key}=Pendulum-v1")
    assert "Pendulum-v1 takes -2 to 2" in refusal(capsys, *command)
    offbeat(*command, "data.action_low=-100", "data.action_high=100")


def test_a_world_model_that_never_improved_stops_the_run_and_leaves_its_folder_usable(capsys):
    PLANT.to_csv("plant.csv")
    said = refusal(capsys, *on_plant("neubay", "world.lr=1e-9", "run_dir=run"))
    assert "0 of its 3 members improved" in said
    assert not list(Path("run").rglob("*.safetensors"))
    offbeat(*on_plant("neubay", "run_dir=run"))


def test_a_buffer_that_the_system_cannot_grant_is_refused_before_fitting(capsys):
    PLANT.to_csv("plant.csv")
    said = refusal(capsys, *on_plant("neubay", f"rollouts.buffer_rows={10**16}", "run_dir=run"))
    assert "Lower rollouts.buffer_rows" in said
    assert not Path("run/world").exists()


@pytest.mark.filterwarnings("error:Glyph")
def test_control_characters_in_names_do_not_reach_the_terminal(capsys):
    PLANT.rename(columns={"obs_0": "obs_\x1b[2J", "action_0": "action_\x9b1m"}).to_csv("plant.csv")
    offbeat(*on_plant("swdg", "run_dir=run"))
    offbeat("inspect", "plant.csv")
    offbeat("export", "run", "--output", "policy.pt2")
    said = "".join(capsys.readouterr()) + refusal(
        capsys, "inspect", "plant.csv", "data.columns.reward=x"
    )
    assert said.count("obs_\\x1b[2J") == 6
    assert not {"\x1b", "\x9b"} & set(said)
