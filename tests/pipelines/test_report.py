import base64
import csv
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from helpers import ROOT, TINY, TINY_NEUBAY, offbeat
from offbeat.components.files import sha256
from offbeat.components.runs.settings import flatten
from offbeat.components.world.world_file import find_world
from offbeat.pipelines import NEUBAY, SWDG
from offbeat.pipelines.launch.older_runs import identity_of_older_run

ODD = '=<script>alert(1)</script>|[a](b) $x^2$ \\input{z} 100%_& "ü水" --'
FAST = {"recipe": "fast"}


def store(path, score, *, seed=0, data="hopper-medium-v2", kind="d4rl", changes=(), **result):
    """A finished run's files, as a pipeline writes them. A `score` of None leaves it unfinished."""
    preset = result.pop("preset", data.removesuffix("-v2").replace("-", "_"))
    settings = flatten(PRESETS.get(preset) or SWDG.preset(preset))
    settings |= {
        "seed": seed,
        "device": "cpu",
        "precision": "fp32",
        "data.path": f"SHA {kind}{data}",
    }
    settings |= dict(changes)
    robot = {"hopper": "Hopper", "walker2d": "Walker2d"}.get(preset.split("_")[0])
    context = {
        "simulator": f"offbeat/{robot}-v2",
        "dataset": {"name": data, "kind": kind, "description": f"x (a replica of {data}, not the"},
        "versions": {"offbeat": "1", "torch": "2", "mujoco": "3"},
    }
    updates = settings.pop("train.updates")
    data_settings = {"name": None, "path": None, "random_steps": 0, "standardize": False}
    files = {
        "run.json": {"settings": settings},
        "context.json": {"values": context},
        "config.yaml": {"data": data_settings, "train": {"updates": updates}, "eval": {}},
    }
    if score is not None:
        figures = {"updates": updates, "return": 30 * score, "score": score}
        files["result.json"] = context | figures | {"evaluation": {"episodes": 10}} | result
    Path(path, "metrics/scalars/eval").mkdir(parents=True)
    Path(path, "metrics/scalars/eval/score.csv").write_text(f"0,1\n1000,999\n2000,{score or 0}\n30")
    for name, content in files.items():
        Path(path, name).write_text(json.dumps({"format": 1} | content))


PRESETS = {"hopper_medium": SWDG.preset("hopper_medium")}


def table(name, folder="report"):
    with Path(folder, f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def scores(*columns):
    return [tuple(row[name] for name in columns) for row in table("scores")]


def test_seeds_are_averaged_and_the_published_score_stands_beside():
    for seed, score in enumerate([90.0, 100.0]):
        store(f"runs/{seed}", score, seed=seed)
    offbeat("report", "runs", "runs/0")
    (row,) = table("scores")
    assert list(row.values()) == [
        *("hopper-medium-v2", "SWDG", "3000000", "2"),
        *("95.0", "90.0", "100.0", "103.8", ""),
    ]


def test_nothing_that_differs_is_averaged_in_silently():
    store("runs/plain", 90.0)
    store("runs/scored_less", 80.0, seed=1, evaluation={"episodes": 2})
    store("runs/same_seed", 1.0)
    store("runs/unfinished", None, seed=2)
    store("runs/replica", 2.0, seed=3, kind="replica")
    store("runs/other_file", 3.0, seed=4, kind="file")
    store("runs/other_eta", 4.0, seed=5, changes={"eta": 2.0})
    store("runs/shorter", 5.0, seed=6, changes={"train.updates": 10})
    store("runs/other_preset", 6.0, seed=7, preset="hopper_random")
    offbeat("report", "runs")
    notes = "1 left out: repeats a seed; 1 left out: unfinished; mixed episodes: 10, 2"
    assert scores("Dataset", "Method", "Score", "Notes") == [
        ("hopper-medium-v2", "SWDG", "85.0", notes),
        ("hopper-medium-v2", "SWDG, data.name=hopper-random-v2, eta=0.0", "6.0", ""),
        ("hopper-medium-v2", "SWDG, eta=2.0", "4.0", ""),
        ("hopper-medium-v2", "SWDG, train.updates=10", "5.0", ""),
        ("hopper-medium-v2 (local file)", "SWDG", "3.0", ""),
        ("hopper-medium-v2 (replica)", "SWDG", "2.0", ""),
    ]
    assert table("across") == []
    assert len(table("runs")) == 9


def test_runs_inside_a_runs_folder_are_found_and_other_simulator_files_are_noted():
    store("runs/a", 1.0, code_sha256="a" * 64)
    store("runs/a/seed1", 3.0, seed=1, code_sha256="b" * 64)
    offbeat("report", "runs/a")
    assert scores("Score", "Notes") == [("2.0", "mixed simulator file: aaaaaaaa, bbbbbbbb")]


def test_a_long_list_of_changes_is_numbered_and_what_tells_it_apart_is_kept():
    common = {"actor.hidden": [64, 64], "critics.hidden": [64, 64], "train.batch_size": 1024}
    for eta in (2.0, 3.0):
        store(f"runs/{eta}", eta, changes=common | {"eta": eta})
    offbeat("report", "runs")
    assert scores("Method") == [("SWDG, variant 1, eta=2.0",), ("SWDG, variant 2, eta=3.0",)]
    assert "eta=3.0, train.batch_size=1024" in table("variants")[1]["Settings"]


def test_precisions_are_kept_apart():
    store("runs/a", 1.0)
    store("runs/b", 2.0, seed=1, changes={"precision": "bf16"})
    offbeat("report", "runs")
    assert scores("Method") == [("SWDG, precision=bf16",), ("SWDG, precision=fp32",)]


def test_presets_of_different_datasets_are_one_method_across_them():
    datasets = {"hopper-medium-v2": (0.0, 60.0), "walker2d-medium-v2": (80.0, 1000.0)}
    for data, own in datasets.items():
        for seed, score in enumerate(own):
            store(f"runs/{data}/{seed}", score, seed=seed, data=data)
    store("runs/replica", 5.0, data="walker2d-random-v2", kind="replica")
    offbeat("report", "runs")
    (row,) = table("across")
    assert (row["Data"], row["Runs"], row["IQM"]) == ("published files", "4", "70.0")

    offbeat("report", "report", "--output", "again")
    for path in Path("report").iterdir():
        assert Path("again", path.name).read_bytes() == path.read_bytes(), path


@pytest.mark.parametrize(
    ("pipeline", "preset", "overrides", "method", "changes"),
    [
        ("swdg", "hopper_expert", ["algorithm=edac"], "EDAC", {}),
        ("swdg", "hopper_random", ["algorithm=edac"], "EDAC", {}),
        ("swdg", "hopper_medium", ["algorithm=edac", "recipe=fast"], "EDAC", FAST | {"eta": 0}),
        ("swdg", "halfcheetah_medium", ["algorithm=edac", "recipe=fast"], "SAC-N", FAST),
        ("swdg", "hopper_random", ["algorithm=sac_n"], "SAC-N", {}),
        ("swdg", "halfcheetah_medium", ["window.rate=1"], "EDAC", {"critics.count": 6}),
        ("swdg", "hopper_medium", ["recipe=fast"], "SWDG", FAST),
        ("swdg", "custom", ["data.name=null"], "SWDG", {"preset": "custom"}),
        ("neubay", "pen_human", ["size=small", "tau=1"], "NEUBAY", {"size": "small", "tau": 1}),
        (
            "neubay",
            "hopper_medium",
            ["size=small", "recipe=fast"],
            "NEUBAY",
            {"size": "small", "recipe": "fast"},
        ),
    ],
)
def test_an_older_run_is_named_by_its_settings(pipeline, preset, overrides, method, changes):
    algorithm = (SWDG if pipeline == "swdg" else NEUBAY).preset(preset, *overrides)
    expected = {"algorithm": method, "preset": preset, "overrides": changes}
    assert identity_of_older_run(flatten(algorithm), algorithm.data.name) == expected


class Page(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags, self.texts, self.images = set(), [], []
        self.feed(Path("report/report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            if name in ("src", "href"):
                svg = base64.b64decode(value.removeprefix("data:image/svg+xml;base64,"))
                self.images.append("\n".join(ElementTree.fromstring(svg).itertext()))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def odd_report():
    odd = {"data": ODD, "kind": "minari", "preset": "hopper_medium"}
    store("runs/@run\n*", 1.0, changes={"target": "$<b>_"}, **odd)
    offbeat("report", "runs")


def test_names_stay_text(odd_report):
    page = Page()
    assert not page.tags & {"script", "b", "link"}
    assert f"{ODD} (Minari)" in page.texts
    assert "target=$<b>_" in page.images[0]
    assert scores("Dataset") == [(f"'{ODD} (Minari)",)]
    row = next(line for line in Path("report/report.md").read_text().split("\n") if "alert" in line)
    assert re.sub(r"\\(.)", r"\1", row).startswith(f"| {ODD} (Minari) |")
    assert not set(re.sub(r"\\.", "", row)) & set("<[$_&")
    assert r"\input" not in Path("report/tables.tex").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(odd_report):
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    Path("paper.tex").write_text(start + r"\input{report/tables}\end{document}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def test_real_runs_of_this_and_earlier_releases_are_reported(tmp_path):
    offbeat("swdg", *TINY, "eval.episodes=1", "run_dir=runs/swdg")
    offbeat("neubay", *TINY_NEUBAY, "eval.episodes=1", "run_dir=runs/neubay")
    for release in ("0.1.0", "0.2.0"):
        shutil.unpack_archive(ROOT / "tests" / "released" / f"{release}.zip", f"runs/{release}")
    for stopped in ("neubay", "0.1.0/lru"):
        Path("runs", stopped, "result.json").unlink()
    offbeat("report", tmp_path / "runs")
    runs = {row["Run"]: row for row in table("runs")}
    own = json.loads(Path("runs/swdg/result.json").read_text())
    assert (len(runs), float(runs["runs/swdg"]["Return"])) == (8, own["return"])
    assert (runs["runs/neubay"]["Status"], runs["runs/neubay"]["Updates"]) == ("unfinished", "20")
    assert runs["runs/0.1.0/lru"]["Dataset"] == "Pendulum-v1 (replica)"
    assert all(title in Page().images[-1] for title in ("Return", "Q at", "imagined horizon"))
    assert str(tmp_path) not in Path("report/runs.json").read_text()

    offbeat("neubay", *TINY_NEUBAY, "world.path=runs/neubay", "run_dir=reusing")
    offbeat("report", "reusing")
    world = sha256(find_world("runs/neubay"))[:8]
    assert {"Item": "world model", "Values": world} in table("conditions")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("runs", "--output", "mine"), "mine is in use"),
        (("mine",), "There is no run in mine"),
        (("mine/scores.csv",), "is not the runs.json of a report"),
    ],
)
def test_a_mistake_is_named_and_overwrites_nothing(arguments, words, capsys):
    store("runs/a", 1.0)
    Path("mine").mkdir()
    Path("mine/scores.csv").write_text("my own")
    with pytest.raises(SystemExit):
        offbeat("report", *arguments)
    assert words in capsys.readouterr().err
    assert Path("mine/scores.csv").read_text() == "my own"
