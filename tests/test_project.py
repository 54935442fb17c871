"""The package as a whole: its examples, its layers and its wheel."""

import ast
import doctest
import importlib
import os
import pkgutil
import shutil
import subprocess
import sys
import venv
import zipfile

import pytest

from helpers import ROOT, python
from offbeat import components

MODULES = [m.name for m in pkgutil.walk_packages(components.__path__, "offbeat.components.")]
FOLDERS = ("components", "configs", "pipelines")
WITH_NETWORK = dict(os.environ)  # as it was before the tests closed the network, for pip


def test_docstring_examples_run():
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 50


def test_every_export_has_an_example():
    bare = [name for name in components.__all__ if ">>>" not in getattr(components, name).__doc__]
    assert bare == ["OffbeatError", "SettingError"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["td3_bc.py", "swdg_in_imagination.py"])
def test_an_example_of_parts_joined_anew_learns(name, tmp_path):
    example = ROOT / "examples" / name
    assert len(example.read_text().splitlines()) < 70
    assert float(python(example, cwd=tmp_path).stdout.split()[-1]) > -400


# Each package may import only those before it, and the modules beside them.
LAYERS = [
    "compiling",
    "kernels",
    "data",
    "modules",
    "objectives",
    "policies",
    "envs",
    "training",
    "world",
    "analysis",
    "runs",
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    for path in (ROOT / "components").rglob("*.py"):
        layer = path.relative_to(ROOT / "components").parts[0]
        above = LAYERS[LAYERS.index(layer) + 1 :] if layer in LAYERS else LAYERS
        banned = ["hydra", "omegaconf", "argparse", "offbeat.pipelines", "offbeat.configs"]
        banned += [f"offbeat.components.{name}" for name in (*above, *components.__all__)]
        for name in imports_of(path):
            assert not f"{name}.".startswith(tuple(f"{ban}." for ban in banned)), (path, name)


@pytest.mark.parametrize("name", ["swdg", "neubay"])
def test_our_algorithms_use_public_names_alone(name):
    for imported in imports_of(ROOT / "pipelines" / f"{name}.py"):
        package, _, attribute = imported.rpartition(".")
        if package.startswith("offbeat") and imported != "offbeat.components":
            assert attribute in importlib.import_module(package).__all__
            assert package in ("offbeat", "offbeat.components", "offbeat.pipelines")


def test_no_pipeline_hides_a_standard_module():
    assert not {path.stem for path in (ROOT / "pipelines").glob("*.py")} & sys.stdlib_module_names


def build_wheel(checkout):
    python("-m", "build", "--no-isolation", cwd=checkout)  # by way of the source archive
    (wheel,) = checkout.glob("dist/*.whl")
    return wheel


def test_the_wheel_holds_every_file_under_one_name(checkout):
    expected = {"offbeat/__init__.py", "offbeat/__init__.pyi", "offbeat/py.typed"} | {
        f"offbeat/{path.relative_to(checkout)}"
        for folder in FOLDERS
        for path in (checkout / folder).rglob("*.*")
    }
    names = zipfile.ZipFile(build_wheel(checkout)).namelist()
    assert {name for name in names if ".dist-info/" not in name} == expected


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_trains_the_quickstart_from_any_folder(checkout, tmp_path, source):
    def run(*command, cwd=tmp_path, env=None):
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    if source == "wheel":
        requirement = build_wheel(checkout)
    else:
        author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
            run("git", *arguments, cwd=checkout)
        requirement = f"git+{checkout.as_uri()}"
    venv.create(tmp_path / "env", with_pip=True)
    scripts = tmp_path / "env" / "bin"
    run(scripts / "pip", "install", "-c", ROOT / "constraints.txt", requirement, env=WITH_NETWORK)
    shutil.rmtree(checkout)
    for folder in FOLDERS:  # a user's own, which must not collide
        (tmp_path / "project" / folder).mkdir(parents=True)
    summary = run(
        scripts / "offbeat", "swdg", "--config-name", "quickstart", cwd=tmp_path / "project"
    )
    assert float(summary.split("return ")[1].split(". ")[0]) > -300
    shutil.copy(ROOT / "examples" / "my_td3_bc.py", tmp_path / "project" / "mine.py")
    own = ("train", "mine.py:MyTD3BC", "--config-name=quickstart", "train.updates=10")
    assert "10 updates" in run(scripts / "offbeat", *own, cwd=tmp_path / "project")
    shutil.rmtree(tmp_path / "env")


@pytest.mark.parametrize("number", [1, 2])
def test_a_program_in_the_docs_runs(number):
    page = (ROOT / "docs" / "components.md").read_text()
    names = {}
    exec(page.split("```python")[number].split("```")[0], names)
    assert names["rollout"].shape == (200,)
    assert not [name for name in components.__all__ if f"`{name}`" not in page]
