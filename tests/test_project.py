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
    assert bare == ["OffbeatError"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["td3_bc.py", "swdg_in_imagination.py"])
def test_an_example_of_parts_joined_anew_learns(name, tmp_path):
    example = ROOT / "examples" / name
    assert len(example.read_text().splitlines()) < 60
    assert float(python(example, cwd=tmp_path).stdout.split()[-1]) > -400


@pytest.mark.skip
def test_imports_point_one_way():
    above = {
        "data": ("envs", "modules", "objectives", "training", "analysis"),
        "modules": ("data", "envs", "objectives", "training", "analysis"),
        "objectives": ("data", "envs", "training", "analysis"),
        "envs": ("objectives", "training", "analysis"),
        "training": ("analysis",),
        "analysis": ("training",),
    }
    for path in (ROOT / "components").rglob("*.py"):
        layers = (f"offbeat.components.{layer}" for layer in above.get(path.parent.name, ()))
        banned = ("hydra", "omegaconf", "offbeat.pipelines", "offbeat.configs", *layers)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                name = getattr(node, "module", None) or node.names[0].name
                assert not name.startswith(banned), (path, name)


def test_no_pipeline_hides_a_standard_module():
    assert not {path.stem for path in (ROOT / "pipelines").glob("*.py")} & sys.stdlib_module_names


@pytest.fixture
def checkout(tmp_path):
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "runs")
    return shutil.copytree(ROOT, tmp_path / "checkout", symlinks=True, ignore=ignored)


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
    shutil.rmtree(tmp_path / "env")


@pytest.mark.parametrize("number", [1, 2])
def test_a_program_in_the_docs_runs(number):
    page = (ROOT / "docs" / "components.md").read_text()
    names = {}
    exec(page.split("```python")[number].split("```")[0], names)
    assert names["rollout"].shape == (200,)
    assert not [name for name in components.__all__ if f"`{name}`" not in page]
