import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers import ROOT, offbeat, python
from offbeat.components import Policy, Scalers, TanhGaussianActor, find_task
from offbeat.components.envs.spaces import spaces_of

av = pytest.importorskip("av")


def save_policy(task):
    spaces = spaces_of(find_task(task))
    actor = TanhGaussianActor(spaces.observation_size, spaces.action_size, [4])
    scalers = Scalers(spaces.observation_size, spaces.action_low, spaces.action_high)
    Policy(actor, scalers, task=task).save("policy")


def frames(path):
    with av.open(path) as video:
        return np.array([frame.to_ndarray(format="gray") for frame in video.decode(video=0)])


def film_with_no_screen(folder, **env):
    arguments = ("policy", "--episodes", 1, "--video", "film.mp4")
    command = (ROOT / "pipelines" / "cli.py", "evaluate", *arguments)
    return python(*command, cwd=folder, env={"DISPLAY": ""} | env, check=False)


def test_the_first_episode_is_filmed_and_the_score_is_unchanged(capsys):
    save_policy("Pendulum-v1")
    for options in ((), ("--video", "out/a:b.MP4")):
        offbeat("evaluate", "policy", "--episodes", 2, "--json", *options)
    plain, filmed = map(json.loads, capsys.readouterr().out.splitlines())
    film = frames("./out/a:b.MP4")
    assert (filmed, film.shape) == (plain, (201, 500, 500))
    assert np.abs(film[0] / 255 - film[10] / 255).max() > 0.3


@pytest.mark.slow
def test_a_gif_needs_no_encoder(monkeypatch):
    save_policy("Pendulum-v1")
    monkeypatch.setitem(sys.modules, "av", None)
    offbeat("evaluate", "policy", "--episodes", 1, "--video", "film.gif")
    with Image.open("film.gif") as film:
        assert (film.n_frames > 150, film.info["duration"]) == (True, 30)


@pytest.mark.parametrize(
    ("task", "missing", "file", "words"),
    [
        ("Pendulum-v1", "av", "a.mp4", 'pip install ".[video]"'),
        ("Pendulum-v1", "pygame", "a.gif", 'pip install ".[video]"'),
        ("Pendulum-v1", "nothing", "a.avi", ".mp4 or .gif"),
        ("offbeat/Bandit-v0", "nothing", "a.mp4", "no render mode 'rgb_array'"),
    ],
)
def test_an_obstacle_is_named_and_leaves_no_file(task, missing, file, words, monkeypatch, capsys):
    save_policy(task)
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(SystemExit):
        offbeat("evaluate", "policy", "--video", file)
    assert words in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["policy"]


@pytest.mark.slow
def test_a_robot_is_filmed_with_no_screen(tmp_path):
    save_policy("hopper-medium-v2")
    done = film_with_no_screen(tmp_path)
    if "apt install" in done.stderr:
        pytest.skip("needs EGL")
    assert frames("film.mp4").std(axis=0).max() > 10


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="hides Linux's EGL drivers")
def test_without_opengl_the_package_is_named(tmp_path):
    save_policy("hopper-medium-v2")
    done = film_with_no_screen(tmp_path, __EGL_VENDOR_LIBRARY_DIRS=str(tmp_path), MUJOCO_GL="egl")
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert "apt install libegl1" in done.stderr
