"""Installing and running on the versions and systems that the project admits."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from helpers import MINE, ROOT, python, write_hdf5
from offbeat.components import record

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
WITH_NETWORK = dict(os.environ)  # as it was before the tests closed the network, for uv
UV = (sys.executable, "-m", "uv")


def run(*command, cwd=None, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def repository(checkout):
    """A git repository of the working tree as it is now."""
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        run("git", *arguments, cwd=checkout)
    return checkout


def admitted(specifiers, major):
    """The minor releases, such as "3.11", that `specifiers` admits, oldest first."""
    releases = list(specifiers.filter(f"{major}.{minor}" for minor in range(100)))
    assert f"{major}.99" not in releases, "pyproject.toml sets no upper bound"
    return releases


@pytest.mark.slow
@pytest.mark.parametrize("end", [0, -1], ids=["oldest", "newest"])
def test_both_pipelines_compile_at_each_end_of_the_admitted_versions(repository, tmp_path, end):
    (torch,) = (
        needed for needed in map(Requirement, PROJECT["dependencies"]) if needed.name == "torch"
    )
    torch_version = admitted(torch.specifier, 2)[end]
    python_version = admitted(SpecifierSet(PROJECT["requires-python"]), 3)[end]
    found = python("-m", "uv", "python", "find", python_version, cwd=tmp_path, check=False)
    if found.returncode:
        pytest.skip(
            f"needs python{python_version} on PATH, or `uv python install {python_version}`"
        )

    environment = tmp_path / "env"
    run(*UV, "venv", "--python", found.stdout.strip(), environment)
    wanted = (f"git+{repository.as_uri()}", f"torch=={torch_version}.*")
    run(*UV, "pip", "install", "--python", environment, *wanted, env=WITH_NETWORK)

    data = write_hdf5(tmp_path / "hopper.hdf5", record("hopper-random-v2", 3000))
    brief = (f"data.path={data}", "train.updates=4", "eval.episodes=1", "compile=true")
    small = ("size=small", "recipe=fast", "world.max_epochs=1")
    for pipeline, *options in (
        ("swdg",),
        ("swdg", "recipe=fast"),
        ("neubay", *small, "memory=lstm"),
        ("neubay", *small, "memory=lru"),
        ("train", f"{MINE}:MyTD3BC"),
    ):
        command = environment / "bin" / "offbeat"
        done = run(command, pipeline, *options, *brief, "--config-name=hopper_medium")
        assert "step by step" not in done.stderr
    assert len(list(tmp_path.glob("runs/**/result.json"))) == 5
    shutil.rmtree(environment)


def test_an_editable_install_works_where_git_checks_links_out_as_text(repository, tmp_path):
    clone, site = tmp_path / "clone", tmp_path / "site"
    run("git", "clone", "--config", "core.symlinks=false", repository, clone)
    assert (clone / "src" / "offbeat" / "components").is_file()
    options = ("--no-deps", "--no-build-isolation", "--no-index", "--target", site)
    python("-m", "pip", "install", *options, "--editable", clone, cwd=tmp_path)
    # With -S and a plain path, the dependencies are found and this checkout's own install is not.
    program = (
        f"import site, sys; site.addsitedir({str(site)!r}); sys.path += {sys.path!r}; "
        "from offbeat import components, configs, pipelines; "
        "print(components.__file__, configs.__file__, pipelines.__file__, sep='\\n')"
    )
    files = python("-S", "-c", program, cwd=tmp_path).stdout.splitlines()
    assert files == [
        str(clone / folder / "__init__.py") for folder in ("components", "configs", "pipelines")
    ]


def planned_installs(*arguments):
    plan = run("make", "--dry-run", "--always-make", *arguments, cwd=ROOT).stdout
    return [line.split("constraints.txt ")[1] for line in plan.splitlines() if " pip " in line]


def test_the_demo_installs_no_extra_and_takes_pytorch_from_the_given_index():
    assert planned_installs("demo", "TORCH_INDEX=") == ["--editable ."]
    assert planned_installs("demo", "TORCH_INDEX=file:///cpu") == [
        '--index-url "file:///cpu" --no-deps torch',
        "--editable .",
    ]


@pytest.mark.slow
def test_the_cuda_tests_are_collected_where_the_extras_are_missing():
    extras = ["av", "gymnasium_robotics", "minari", "onnx", "onnxruntime", "onnxscript", "pygame"]
    program = (
        f"import sys, pytest; sys.modules.update(dict.fromkeys({[*extras, 'tensorboard']})); "
        "sys.exit(pytest.main(['-m', 'cuda', '--collect-only', '-q']))"
    )
    done = python("-c", program, cwd=ROOT, check=False)
    assert done.returncode == 0, done.stdout
