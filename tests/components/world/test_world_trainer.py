import signal

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

from helpers import make_columns, metric_rows, random_batch
from offbeat import components as parts
from offbeat.components.errors import StopRequested
from offbeat.components.world.world_trainer import split


@pytest.mark.parametrize(("rows", "held"), [(51, 10), (9001, 1000)])
def test_only_true_successors_are_fitted_or_held_out(rows, held):
    logged = parts.load_dataset(make_columns("." * 20 + "T" + "." * (rows - 21) + "x"))[:]
    fitted, held_out = (part["observation"][:, 0].tolist() for part in split(logged, seed=0))
    assert len(held_out) == held
    assert sorted(fitted + held_out) == [row for row in range(rows) if row != 20]


@pytest.mark.parametrize(
    ("criterion", "kept_at", "improved"),
    [("mse", [2, 1, 3], [2, 1, 1, 0, 0]), ("nll", [3, 1, 3], [3, 2, 2, 0, 0])],
)
def test_each_member_is_kept_at_its_own_best(monkeypatch, criterion, kept_at, improved):
    errors = iter(
        [
            [10.0, 10, 10],
            [9.95, 5, 9],
            [9.8, 6, 8.95],
            [9.75, 4.995, 2],
            [11, 7, torch.nan],
            [10.0, 5, 2],
        ]
    )
    loss = parts.WorldLoss(parts.WorldEnsemble(3, 4, 2, [4]))
    monkeypatch.setattr(loss, "member_errors", lambda _: {criterion: torch.tensor(next(errors))})
    stopping = parts.EarlyStopping(loss, None, criterion=criterion, patience=2)
    for epoch, expected in enumerate(improved, start=1):
        assert not stopping.finished
        loss.world.network.biases[0].data[:] = 10 * torch.arange(3)[:, None, None] + epoch
        assert stopping.step()["improved"] == expected
    assert stopping.finished
    ranked = stopping.ranked().network.biases[0][:, 0, 0].tolist()
    assert ranked == [10 * member + kept_at[member] for member in (2, 1, 0)]


def test_it_learns_the_pendulum_and_is_unsure_away_from_the_data():
    logged = parts.load_dataset(parts.record("Pendulum-v1", steps=4000))[:]
    trainer = parts.WorldTrainer(
        parts.WorldEnsemble(4, 3, 1, [32, 32]), logged, lr=5e-3, max_epochs=30
    )
    world = trainer.fit()
    errors = parts.WorldLoss(world).member_errors(logged)["mse"]
    assert errors.max() < 0.01
    far = logged[:100].clone().set("observation", 10 * torch.randn(100, 3))
    assert world.uncertainty(far).median() > parts.Calibration.measure(world, logged).threshold


@pytest.mark.parametrize("stop_at", [3, 8, "the last"])
def test_a_stopped_fit_resumes_exactly(stop_at):
    noise = random_batch(100)  # nothing to learn, so it soon stops early

    def fit(path, stop_at=None):
        torch.manual_seed(0)
        with parts.RunFolder(path) as folder:
            options = {
                "batch_size": 20,
                "lr": 0.02,
                "max_epochs": None,
                "stopping": {"patience": 2},
            }
            trainer = parts.WorldTrainer(
                parts.WorldEnsemble(3, 4, 2, [8]), noise, folder=folder, **options
            )

            def stop(batch):
                if trainer.updates == stop_at:
                    signal.raise_signal(signal.SIGTERM)
                return batch

            trainer.register_op("process_optim_batch", stop)
            return trainer.fit().state_dict(), trainer.updates

    whole, updates = fit("whole")
    assert 8 < updates < 400
    with pytest.raises(StopRequested):
        fit("run", updates if stop_at == "the last" else stop_at)
    assert_close(fit("run"), (whole, updates), rtol=0, atol=0)
    assert metric_rows("run") == metric_rows("whole")


def test_a_batch_is_one_graph_across_epochs():
    torch.compiler.reset()
    world, counter = parts.WorldEnsemble(3, 4, 2, (8,)), CompileCounterWithBackend("aot_eager")
    trainer = parts.WorldTrainer(
        world, random_batch(99), batch_size=32, max_epochs=2, progress=False
    )
    trainer.loss_module.compile(backend=counter, fullgraph=True)
    trainer.fit()
    assert counter.frame_count == 1
