import errno
import json
import os
import pickle
import shutil
import signal

import pytest
import tensordict
import torch
from torchrl.checkpoint import Checkpoint

from helpers import metric_rows, random_batch
from offbeat import OffbeatError
from offbeat.components import Batches, Intervals, OfflineTrainer, Policy, RunFolder, Scalers
from offbeat.components.errors import NonFiniteError, StopRequested
from offbeat.components.training import state_files
from small_agent import make_stepper


def train(path, updates=12, at=None, prepare=lambda _: None, **options):
    """Return the final policy's bytes. `at` maps a number of updates made to a thing to do."""
    torch.manual_seed(0)
    stepper = make_stepper()
    policy = Policy(stepper.loss.actor_network, Scalers(4, [-1, -1], [1, 1]))
    with RunFolder(path) as folder:
        trainer = OfflineTrainer(
            stepper,
            Batches(random_batch(99), 8),
            updates=updates,
            policy=policy,
            every=Intervals(log=3, checkpoint=4),
            folder=folder,
            progress=False,
            **options,
        )
        trainer.register_op("post_optim", lambda: (at or {}).get(trainer.updates, id)(trainer))
        prepare(trainer)
        trainer.train()
    return (path / "policy.safetensors").read_bytes()


def crash(_):
    raise ZeroDivisionError


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("whole")
    return train(path), metric_rows(path)


def checkpoints(path):
    return [int(p.name.rpartition("-")[2]) for p in sorted(path.glob("checkpoints/checkpoint-*"))]


def test_exactly_the_asked_updates_are_made_and_averaged(tmp_path):
    alphas = []

    def watch(trainer):
        trainer.register_op(
            "post_optim_complete_log", lambda _, m: alphas.append(m["alpha"].item())
        )
        trainer.register_op("post_steps_log", lambda _: {"own": 5.0})

    train(tmp_path, updates=7, prepare=watch)
    rows = [row.split(",") for row in metric_rows(tmp_path)["train/alpha"]]
    assert len(alphas) == 7
    assert [step for step, _ in rows] == ["3", "6", "7"]
    expected = [sum(alphas[:3]) / 3, sum(alphas[3:6]) / 3, alphas[6]]
    assert [float(value) for _, value in rows] == pytest.approx(expected)
    assert metric_rows(tmp_path)["train/own"][0] == "3,5.0"
    assert checkpoints(tmp_path) == [4, 7]


@pytest.mark.parametrize("update", [2, 4, 7, 12])
def test_a_crash_at_any_point_changes_nothing(tmp_path, whole, update):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, at={update: crash})
    for table in tmp_path.rglob("q.csv"):
        table.write_text(table.read_text() + "1")  # half a row
    assert (train(tmp_path), metric_rows(tmp_path)) == whole


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_very_update(tmp_path, whole, number):
    with pytest.raises(StopRequested, match="goes on from update 5") as stop:
        train(tmp_path, at={5: lambda _: os.kill(os.getpid(), number)})
    assert stop.value.signal_number == number
    assert (train(tmp_path), metric_rows(tmp_path)) == whole


def test_a_full_disk_keeps_the_last_whole_checkpoint(tmp_path, whole):
    def full(path, content):
        path.write_bytes(content[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space"):
        train(tmp_path, at={6: lambda _: patch.setattr(state_files, "write_atomic", full)})
    assert checkpoints(tmp_path) == [4]
    assert (train(tmp_path), metric_rows(tmp_path)) == whole


@pytest.mark.parametrize("damage", ["flipped byte", "no tensors", "no manifest", "empty manifest"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, whole, damage):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, at={10: crash})
    latest = max(tmp_path.glob("checkpoints/checkpoint-*"))
    (tensors,) = latest.glob("*/*stepper/tensors.safetensors")
    content = tensors.read_bytes()
    {
        "flipped byte": lambda: tensors.write_bytes(content[:-1] + bytes([content[-1] ^ 1])),
        "no tensors": tensors.unlink,
        "no manifest": (latest / "manifest.json").unlink,
        "empty manifest": lambda: (latest / "manifest.json").write_text(""),
    }[damage]()
    assert (train(tmp_path), metric_rows(tmp_path)) == whole
    assert (latest.parent / f"damaged-{latest.name}").exists()


def test_trained_work_is_never_started_over(tmp_path):
    policy = train(tmp_path)
    with pytest.raises(OffbeatError, match="already has 12 updates"):
        train(tmp_path, updates=8)
    manifest = max(tmp_path.glob("checkpoints/*/manifest.json"))
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"metadata": {"format": 2}}))
    with pytest.raises(OffbeatError, match="format version 2"):
        train(tmp_path, updates=20)
    for manifest in tmp_path.glob("checkpoints/*/manifest.json"):
        manifest.unlink()
    with pytest.raises(OffbeatError, match="No checkpoint"):
        train(tmp_path, updates=20)
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(OffbeatError, match="would overwrite"):
        train(tmp_path, updates=20)
    assert (tmp_path / "policy.safetensors").read_bytes() == policy


@pytest.mark.parametrize("update", [6, 8])  # at 8 the weights go bad before any loss does
def test_non_finite_values_stop_the_run_and_keep_the_good_checkpoint(tmp_path, update):
    def poison(trainer):
        trainer.loss_module.qvalue_network.ensemble.weights[1].data.fill_(torch.nan)

    with pytest.raises(NonFiniteError, match="checkpoint of update 4 is kept"):
        train(tmp_path, at={update: poison})
    assert checkpoints(tmp_path) == [4]
    assert "nan" not in str(metric_rows(tmp_path))


def test_two_holders_cannot_share_a_folder_and_foreign_files_are_safe(tmp_path):
    with RunFolder(tmp_path / "run"), pytest.raises(OffbeatError, match="Another process"):
        train(tmp_path / "run")
    with pytest.raises(OffbeatError, match="not a run's folder"):
        train(tmp_path)


def test_no_pickle_is_loaded_where_torchrls_own_checkpoint_would(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise AssertionError("unpickled")

    train(tmp_path / "run", updates=4)
    layer = torch.nn.Linear(1, 1)
    Checkpoint(layer=layer).save(tmp_path / "stock")
    (state,) = (tmp_path / "stock").glob("components/*/state")
    tensordict.load(state).clone().set_non_tensor("extra", range(3)).memmap(state)
    for loader in ((pickle, "load"), (pickle, "loads"), (torch, "load")):
        monkeypatch.setattr(*loader, refuse)
    with pytest.raises(RuntimeError, match="unpickled"), pytest.warns(FutureWarning):
        Checkpoint(layer=layer).load(tmp_path / "stock")
    train(tmp_path / "run", updates=8)
    assert checkpoints(tmp_path / "run") == [4, 8]


def test_tensorboard_shows_each_step_once_after_a_crash(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with pytest.raises(ZeroDivisionError):
        train(tmp_path, at={7: crash}, logger="tensorboard")
    train(tmp_path, logger="tensorboard")
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("train/q")
    expected = [float(row.split(",")[1]) for row in metric_rows(tmp_path)["train/q"]]
    assert [event.step for event in events] == [3, 6, 9, 12]
    assert [event.value for event in events] == pytest.approx(expected)


def test_wandb_keeps_its_id_and_gets_each_step_once(tmp_path, monkeypatch):
    import wandb

    sent, log = [], wandb.Run.log

    def spy(run, metrics, step, commit):
        sent.append((run.id, step, "env" in run.config, run.config["gamma"]))
        log(run, metrics, step, commit)

    monkeypatch.setattr(wandb.Run, "log", spy)
    options = {"logger": "wandb", "config": {"gamma": 0.9}}
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, at={7: crash}, **options)
    train(tmp_path, **options)
    wandb.teardown()
    assert sent == [(sent[0][0], step, False, 0.9) for step in (3, 6, 9, 12)]
    assert list(tmp_path.glob(f"wandb/offline-run-*/run-{sent[0][0]}.wandb"))


def test_wandb_gets_a_new_run_if_this_one_starts_again(tmp_path, monkeypatch):
    import wandb

    sent = []
    monkeypatch.setattr(wandb.Run, "log", lambda run, _, step, commit: sent.append((run.id, step)))
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, at={4: crash}, logger="wandb")  # before its first checkpoint
    train(tmp_path, logger="wandb")
    wandb.teardown()
    assert [step for _, step in sent] == [3, 3, 6, 9, 12]
    assert sent[0][0] != sent[1][0]
