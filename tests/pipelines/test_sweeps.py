import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import hydra
import psutil
import pytest
import submitit
from hydra.core.plugins import Plugins

from helpers import ROOT, TINY, metric_rows, offbeat, python, random_batch, write_hdf5
from offbeat.components import Batches, OfflineTrainer, RunFolder, record
from offbeat.pipelines.launch import sweeps
from small_agent import make_stepper

SCRIPT = ROOT / "pipelines" / "swdg.py"
SWEEP = ("-m", "preset=quickstart", *TINY[1:])
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
LONG = ("train.updates=600", "log.every=50", "checkpoint.every=100000")


def finished(folder):
    return sorted(
        str(path.parent.relative_to(folder)) for path in Path(folder).rglob("result.json")
    )


def test_jobs_that_share_a_run_dir_get_folders_inside_it():
    offbeat("swdg", *SWEEP, "preset=glob(quick*)", "seed=1", "run_dir=a")
    offbeat("swdg", *SWEEP, "seed=0,1", "run_dir=b")
    offbeat("swdg", *SWEEP, "eta=0,2", "run_dir=c")
    offbeat("swdg", *SWEEP, "seed=0,1", "run_dir=d/${seed}")
    assert finished(".") == [
        *("a/quickstart/seed1", "b/seed0", "b/seed1"),
        *("c/eta=0/seed0", "c/eta=2/seed0", "d/0", "d/1"),
    ]


def test_a_swept_setting_names_the_folder_even_if_it_does_not_affect_learning():
    offbeat("swdg", *SWEEP, "train.updates=4,8")
    results = Path("runs").rglob("result.json")
    assert sorted(json.loads(path.read_text())["updates"] for path in results) == [4, 8]


def test_every_failure_is_named_and_the_other_jobs_finish(capsys):
    with pytest.raises(SystemExit):
        offbeat("swdg", *SWEEP, "gamma=2,0.5,3", "run_dir=all")
    told = capsys.readouterr().err
    assert "(gamma=2). Error: gamma must" in told
    assert "(gamma=3). Error: gamma must" in told
    assert "Traceback" not in told
    assert finished("all") == ["gamma=0.5/seed0"]


@pytest.mark.parametrize(
    ("launcher", "words"),
    [
        (("hydra/launcher=submitit_slurm",), "no Slurm"),
        (("hydra/launcher=joblib", "hydra.launcher.n_jobs=0"), "n_jobs must be"),
    ],
)
def test_a_launcher_that_cannot_start_says_why(launcher, words, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SystemExit, match=words):
        offbeat("swdg", *SWEEP, "seed=0,1", *launcher)


def launcher_options(name, *overrides):
    Plugins.instance()  # its first use registers the launchers' own defaults
    sweeps.register_launchers()
    overrides = [f"hydra/launcher={name}", *overrides]
    with hydra.initialize(version_base="1.3"):
        return hydra.compose(overrides=overrides, return_hydra_config=True).hydra.launcher


@pytest.mark.parametrize(
    ("override", "asked"),
    [
        ("hydra.launcher.partition=gpu", (16, 4)),
        ("hydra.launcher.mem_gb=32", (32, 4)),
        ("hydra.launcher.mem_per_gpu=20G", (None, 4)),
        ("hydra.launcher.mem_per_cpu=2G", (None, 4)),
        ("+hydra.launcher.additional_parameters.mem-per-cpu=2G", (None, 4)),
        ("hydra.launcher.cpus_per_gpu=8", (16, None)),
    ],
)
def test_slurms_defaults_yield_to_the_options_that_they_conflict_with(override, asked):
    options = launcher_options("submitit_slurm", override)
    assert (options.mem_gb, options.cpus_per_task) == asked


@pytest.mark.parametrize(
    ("visible", "overrides", "seen"),
    [
        (None, [], "unset"),
        ("2,GPU-a b;'c", [], "2,GPU-a b;'c"),
        ("", [], ""),
        (None, ["hydra.launcher.gpus_per_node=2"], "0,1"),
    ],
)
def test_a_local_submitit_job_sees_the_gpus_of_the_sweep(monkeypatch, visible, overrides, seen):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    options = launcher_options("submitit_local", *overrides)
    executor = submitit.LocalExecutor("jobs")
    executor.update_parameters(setup=list(options.setup), gpus_per_node=options.gpus_per_node or 0)
    assert executor.submit(os.getenv, "CUDA_VISIBLE_DEVICES", "unset").result() == seen


def train_under_signals(*numbers):
    """Train as a submitit job that gets these signals in its third update. Requeuing exits."""

    def send_signals():
        if trainer.updates == 3:
            for number in numbers:
                signal.raise_signal(number)

    with RunFolder("run") as folder:
        trainer = OfflineTrainer(make_stepper(), Batches(random_batch()), updates=9, folder=folder)
        trainer.register_op("pre_steps_log", lambda _: send_signals())
        before = signal.signal(signal.SIGUSR2, lambda *_: sys.exit("requeued"))
        try:
            sweeps._save_before_requeuing(trainer.train)
        finally:
            signal.signal(signal.SIGUSR2, before)


@pytest.mark.parametrize("names", ["USR2 TERM", "TERM TERM USR2", "USR2 USR2"])
def test_further_signals_from_slurm_abort_neither_the_save_nor_the_requeuing(names):
    with pytest.raises(BaseException, match="requeued"):
        train_under_signals(*(signal.Signals[f"SIG{name}"] for name in names.split()))
    assert list(Path("run/checkpoints").glob("*3"))


def test_a_second_ctrl_c_still_interrupts_a_submitit_job():
    with pytest.raises(KeyboardInterrupt, match="twice"):
        train_under_signals(signal.SIGINT, signal.SIGINT)


@pytest.mark.slow
def test_joblib_divides_the_threads_and_does_only_what_is_missing(tmp_path):
    offbeat("swdg", *TINY, "run_dir=all/seed0")
    offbeat("swdg", *TINY, "run_dir=all/seed1", "seed=1", "train.updates=10")
    untouched = Path("all/seed0/policy.safetensors").stat().st_mtime_ns
    launcher = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    program = (
        "import runpy, torch; torch.set_num_threads(6); "
        f"runpy.run_path({str(SCRIPT)!r}, run_name='__main__')"
    )
    told = python(
        "-c", program, *SWEEP, "seed=0,1,2", "run_dir=all", *launcher, cwd=tmp_path
    ).stderr
    assert finished("all") == ["seed0", "seed1", "seed2"]
    assert Path("all/seed0/policy.safetensors").stat().st_mtime_ns == untouched
    assert "[job 1] Resuming from update 10" in told
    assert told.count("threads: 3)") == 3


@pytest.mark.slow
def test_jobs_that_start_together_download_once(tmp_path):
    served, requests = write_hdf5("served.hdf5", record("hopper-random-v2", 300)), []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)
            time.sleep(5)  # so that the other job arrives meanwhile

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}/"
        digest = hashlib.sha256(Path(served).read_bytes()).hexdigest()
        # Each job imports the file that `eval.env` names before it loads the data.
        Path("local.py").write_text(
            "from offbeat.components.data.readers import download\n"
            f"download.MIRROR = '{root}'\n"
            "download.catalogue()['hopper-random-v2'] = "
            f"download.Download('{root}{served}', None, 'sha256:{digest}')\n"
        )
        data = ("data.name=hopper-random-v2", "data.random_steps=0")
        jobs = ("seed=0,1", "run_dir=all", "eval.env=local.py:hopper-random-v2")
        env = {"D4RL_DATASET_DIR": str(tmp_path / "d4rl")}
        python(SCRIPT, *SWEEP, *data, *jobs, "hydra/launcher=joblib", cwd=tmp_path, env=env)
        server.shutdown()
    assert (requests, finished("all")) == ([f"/{served}"], ["seed0", "seed1"])


def start(*overrides):
    """A sweep of two long jobs, once both are training."""
    command = [sys.executable, SCRIPT, *SWEEP, *LONG, "seed=0,1", "run_dir=all", *overrides]
    sweep = psutil.Popen(command, env=os.environ | ONE_THREAD, stderr=subprocess.DEVNULL)
    while len(list(Path("all").glob("*/metrics/scalars/train/q.csv"))) < 2:
        assert sweep.poll() is None
        time.sleep(0.05)
    return sweep


def uninterrupted(tmp_path):
    python(SCRIPT, *TINY, *LONG, "run_dir=whole", cwd=tmp_path, env=ONE_THREAD)
    return Path("whole/policy.safetensors").read_bytes(), metric_rows("whole")


@pytest.mark.slow
@pytest.mark.parametrize("warned", [False, True])
def test_a_pre_empted_submitit_job_saves_is_requeued_and_ends_as_if_left_alone(tmp_path, warned):
    sweep = start("hydra/launcher=submitit_local")
    jobs = [own for own in sweep.children(True) if "submitit.core._submit" in own.cmdline()]
    for number in [signal.SIGTERM] * warned + [signal.SIGUSR2]:
        for job in jobs:
            job.send_signal(number)
        time.sleep(0.3)
    assert (len(jobs), sweep.wait(300)) == (2, 0)
    logs = [path.read_text() for path in Path("runs/.sweeps").rglob("*.err")]
    assert ["Resuming from update" in log and "SIGUSR2" in log for log in logs] == [True, True]
    policy = Path("all/seed0/policy.safetensors").read_bytes()
    assert (policy, metric_rows("all/seed0")) == uninterrupted(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_joblib_sweep_leaves_no_worker_and_goes_on(tmp_path, number):
    overrides = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "checkpoint.every=50")
    sweep = start(*overrides)
    workers = [own for own in sweep.children() if "LokyProcess" in " ".join(own.cmdline())]
    sweep.send_signal(number)
    assert (len(workers), sweep.wait(60) != 0) == (2, True)
    _, left = psutil.wait_procs(workers, timeout=5)
    assert [own for own in left if own.status() != psutil.STATUS_ZOMBIE] == finished("all") == []
    assert start(*overrides).wait(300) == 0
    policy = Path("all/seed0/policy.safetensors").read_bytes()
    assert (policy, metric_rows("all/seed0")) == uninterrupted(tmp_path)
