import json
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple

from helpers import TINY, TINY_NEUBAY, offbeat
from offbeat import OffbeatError, load_dataset, make_env
from offbeat.components import find_task

minari = pytest.importorskip("minari")
remotes = pytest.importorskip("minari.storage.remotes")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    return tmp_path / "store"


def collect(env, episodes=3, data_format="hdf5", **options):
    """With Minari's own collector. Gives each step's observation, as the environment gave it."""
    collector, seen = minari.DataCollector(env, data_format=data_format), []
    collector.action_space.seed(0)
    for seed in range(episodes):
        (observation, _), done = collector.reset(seed=seed), False
        while not done:
            following, _, terminated, truncated, _ = collector.step(collector.action_space.sample())
            seen.append((observation, following, terminated, truncated))
            observation, done = following, terminated or truncated
    collector.create_dataset("tests/own-v0", **options)
    collector.close()
    return list(zip(*seen, strict=True))


def create(observations, space):
    """Episodes of three steps, with the actions 2, 0, 1. The first one terminates."""
    episodes = [
        minari.data_collector.EpisodeBuffer(
            id=number,
            observations=seen,
            actions=np.array([2, 0, 1]),
            rewards=[1.0, 2.0, 3.0],
            terminations=[False, False, number == 0],
            truncations=[False, False, number > 0],
        )
        for number, seen in enumerate(observations)
    ]
    return minari.create_dataset_from_buffers(
        "tests/own-v0", episodes, observation_space=space, action_space=Discrete(3)
    )


def edit_metadata(store, change):
    path = store / "tests/own-v0/data/metadata.json"
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_the_buffer_holds_what_the_collector_saw(store, data_format):
    seen = collect(gymnasium.make("Hopper-v5", max_episode_steps=15), 6, data_format)
    assert 0 < sum(seen[2]) < 6
    for source in ("minari:tests/own-v0", store / "tests/own-v0"):
        dataset = load_dataset(source)
        steps, after = dataset[:], dataset[:]["next"]
        np.testing.assert_array_equal(steps["observation"], np.float32(seen[0]))
        np.testing.assert_array_equal(after["observation"], np.float32(seen[1]))
        np.testing.assert_array_equal(after["terminated"][:, 0], seen[2])
        np.testing.assert_array_equal(after["done"][:, 0], np.logical_or(*seen[2:]))
        assert (dataset.source.kind, find_task(dataset.source.task).reference) == ("minari", None)


def test_other_boxes_are_flattened_alike_in_the_data_and_the_simulator():
    env = gymnasium.wrappers.FrameStackObservation(gymnasium.make("Pendulum-v1"), 2)
    collect(env, episodes=1)
    for steps in (
        load_dataset("minari:tests/own-v0")[:],
        make_env("minari:tests/own-v0").rollout(5),
    ):
        assert steps["next", "observation"][:, :3].tolist() == steps["observation"][:, 3:].tolist()


def test_a_dictionary_of_boxes_is_flattened_as_gymnasium_does():
    space = Dict(b=Box(-1, 1, (2,)), a=Box(-8, 8, (1,)))
    env = gymnasium.wrappers.TransformObservation(
        gymnasium.make("Pendulum-v1"), lambda o: {"b": o[:2], "a": o[2:]}, space
    )
    env.unwrapped.spec = None
    seen = collect(gymnasium.Wrapper(env), episodes=1)[0]
    expected = [gymnasium.spaces.flatten(space, observation) for observation in seen]
    np.testing.assert_array_equal(load_dataset("minari:tests/own-v0")[:]["observation"], expected)


@pytest.mark.parametrize(("pipeline", "tiny"), [("swdg", TINY), ("neubay", TINY_NEUBAY)])
def test_a_run_is_scored_in_the_datasets_own_environment(pipeline, tiny, capsys):
    env = gymnasium.make("Pendulum-v1", g=1.0, max_episode_steps=30)
    collect(env, ref_min_score=-400.0, ref_max_score=-100.0)
    data = ("data.name=minari:tests/own-v0", "data.random_steps=0", "eval.episodes=1")
    offbeat(pipeline, "--config-name=custom", *tiny[1:], *data, "run_dir=run")
    result = json.loads(Path("run/result.json").read_text())
    assert result["score"] == pytest.approx((result["return"] + 400) / 3)
    assert (result["simulator"], result["evaluation"]["step_limit"]) == ("Pendulum-v1", 30)
    assert make_env("minari:tests/own-v0").unwrapped.g == 1
    capsys.readouterr()
    offbeat("evaluate", "run", "--json")
    assert json.loads(capsys.readouterr().out)["return"] == result["return"]


def test_it_is_never_scored_against_d4rl(store, capsys):
    collect(gymnasium.make("Hopper-v5"))
    with pytest.raises(SystemExit):
        offbeat("swdg", "--config-name=hopper_medium", f"data.path={store}/tests/own-v0")
    assert "scored in its own environment" in capsys.readouterr().err


def test_a_dataset_cannot_choose_what_is_imported(store, capsys):
    collect(gymnasium.make("Pendulum-v1"), episodes=1)

    def name_in_spec(**changes):
        edit_metadata(
            store, lambda old: old | {"env_spec": json.dumps(json.loads(old["env_spec"]) | changes)}
        )

    name_in_spec(entry_point="this:Env")
    assert make_env("minari:tests/own-v0").reset()["observation"].shape == (3,)
    name_in_spec(additional_wrappers=[{"name": "W", "entry_point": "this:W", "kwargs": {}}])
    offbeat("swdg", "--config-name=custom", *TINY[1:], f"data.path={store}/tests/own-v0")
    assert "goes on without this simulator" in capsys.readouterr().err
    edit_metadata(store, lambda old: {k: v for k, v in old.items() if k != "action_space"})
    with pytest.raises(OffbeatError, match="does not state its spaces"):
        load_dataset("minari:tests/own-v0")
    assert "this" not in sys.modules


def test_other_spaces_and_names_are_refused():
    create([["a"] * 4], Text(3))
    for name, message in [
        ("minari:tests/own-v0", "needs numbers"),
        ("minari:../../etc", "not a Minari id"),
        ("tests/own-v0", "write minari:tests/own-v0"),
    ]:
        with pytest.raises(OffbeatError, match=message):
            load_dataset(name)


def test_a_hosted_dataset_is_downloaded_once_and_again_if_it_was_cut_off(store, monkeypatch):
    collect(gymnasium.make("Pendulum-v1"), episodes=1)
    hosted, downloads = Path(shutil.move(store, "hosted")), []

    class Host:
        def __init__(self, *_):
            pass

        def list_datasets(self, prefix):
            return ["tests/own-v0"]

        def get_dataset_metadata(self, name):
            return json.loads((hosted / name / "data/metadata.json").read_text())

        def download_dataset(self, name, path):
            downloads.append(name)
            skipped = shutil.ignore_patterns("*.hdf5" * (len(downloads) == 1))
            shutil.copytree(hosted, path, ignore=skipped, dirs_exist_ok=True)
            if len(downloads) == 1:
                raise ConnectionError("cut off")

        def list_namespaces(self):
            return ["tests"]

        def download_namespace_metadata(self, namespace, path):
            pass

    monkeypatch.setitem(remotes._registry, "folder", lambda: Host)
    monkeypatch.setenv("MINARI_REMOTE", "folder://hosted")
    with pytest.raises(OffbeatError, match="could not download it: cut off"):
        load_dataset("minari:tests/own-v0")
    assert (
        len(load_dataset("minari:tests/own-v0")) == len(load_dataset("minari:tests/own-v0")) == 200
    )
    assert len(downloads) == 2
    with pytest.raises(OffbeatError, match="Minari has no tests/own-v1"):
        load_dataset("minari:tests/own-v1")


def test_a_dataset_trains_without_a_simulator_that_cannot_be_made(monkeypatch, capsys):
    collect(gymnasium.make("Pendulum-v1"))

    def broken(*_, **__):
        raise AssertionError

    monkeypatch.setattr("gymnasium.envs.classic_control.PendulumEnv.__init__", broken)
    offbeat(
        "swdg", "--config-name=custom", *TINY[2:], "data.name=minari:tests/own-v0", "run_dir=run"
    )
    assert "(AssertionError). Training goes on without" in capsys.readouterr().err


def test_an_object_gives_only_the_episodes_that_it_has_selected():
    whole = create(np.arange(16.0).reshape(4, 4, 1), Box(0, 99, (1,), float))
    assert load_dataset(whole).source.sha256 == load_dataset("minari:tests/own-v0").source.sha256
    odd = load_dataset(whole.filter_episodes(lambda episode: episode.id % 2 == 1))
    assert odd[:]["observation"][:, 0].tolist() == [4, 5, 6, 12, 13, 14]
    assert odd.source.sha256 != load_dataset(whole).source.sha256
    parts = [load_dataset(part) for part in minari.split_dataset(whole, [1, 3], seed=0)]
    assert [len(part) for part in parts] == [3, 9]


def test_a_discrete_entry_stays_one_number():
    pair = (np.arange(8.0).reshape(4, 2), np.array([1, 0, 0, 1]))
    space = Dict(mode=Discrete(5), pair=Tuple([Box(0, 9, (2,), float), Discrete(2)]))
    dataset = load_dataset(create([{"mode": np.array([4, 3, 2, 1]), "pair": pair}], space))
    assert dataset[:]["observation"].tolist() == [[4, 0, 1, 1], [3, 2, 3, 0], [2, 4, 5, 0]]
    assert dataset[:]["action"].tolist() == [[2], [0], [1]]
    assert dataset.observation_shape == {"mode": (), "pair": {"0": (2,), "1": ()}}
    assert dataset.action_shape == ()


def test_an_episode_may_lack_its_final_observation_and_no_more():
    seen = [np.arange(length)[:, None] + 10.0 * n for n, length in enumerate([3, 3, 4, 2])]
    whole = create(seen, Box(0, 99, (1,), float))
    with pytest.raises(OffbeatError, match="episode 3 has 2 observations"):
        load_dataset(whole)
    dataset = load_dataset(whole.filter_episodes(lambda episode: episode.id < 3), warn=False)
    after = dataset[:]["next"]
    assert after["observation"][:, 0].tolist() == [1, 2, 2, 11, 12, 21, 22, 23]
    assert after["observed"][:, 0].tolist() == [1, 1, 0, 1, 1, 1, 1, 1]
    assert after["terminated"][:, 0].tolist() == [0, 0, 1, 0, 0, 0, 0, 0]
    assert after["truncated"][:, 0].tolist() == [0, 0, 0, 0, 1, 0, 0, 1]
    assert dataset.notes == ["Episodes that lack their final observation: 0, 1."]
