"""TorchRL's own buffers, losses, loggers and trainer fit with Offbeat's parts."""

import pytest
import torch
from tensordict import TensorDict
from torch import nn
from torch.testing import assert_close
from torchrl import data as buffers
from torchrl.envs import RewardScaling
from torchrl.modules import MLP, ValueOperator
from torchrl.objectives import CQLLoss, IQLLoss, SACLoss, SoftUpdate
from torchrl.record.loggers import CSVLogger
from torchrl.trainers import Trainer

from helpers import make_columns, metric_rows, random_batch
from offbeat import OffbeatError, load_dataset
from offbeat import components as parts
from small_agent import make_stepper


def prioritized():
    try:
        return buffers.PrioritizedSampler(100, alpha=0.7, beta=0.5)
    except (ImportError, RuntimeError):
        pytest.skip("TorchRL's C++ extension does not load under this PyTorch")


def train(folder, updates, make_sampler, grows=False, **options):
    torch.manual_seed(0)
    stepper, storage = make_stepper(), buffers.LazyTensorStorage(100)
    buffer = buffers.TensorDictReplayBuffer(
        storage=storage,
        sampler=make_sampler(),
        batch_size=8,
        transform=RewardScaling(loc=1, scale=2, in_keys=[("next", "reward")]),
        generator=torch.Generator().manual_seed(3),
    )
    buffer.extend(random_batch(50))
    with parts.RunFolder(folder) as run:
        trainer = parts.OfflineTrainer(
            stepper, buffer, updates=updates, folder=run, every=parts.Intervals(log=1), **options
        )
        if grows:
            trainer.register_op("post_optim", lambda: buffer.extend(random_batch(2)))
        trainer.train()
    return buffer


@pytest.mark.parametrize(
    ("sampler", "grows"),
    [
        (buffers.RandomSampler, False),
        (buffers.RandomSampler, True),
        (buffers.SamplerWithoutReplacement, False),
        (prioritized, False),
    ],
)
def test_a_replay_buffer_is_a_batch_source_and_resumes_exactly(sampler, grows):
    train("parts", 4, sampler, grows)
    for folder in ("parts", "whole"):
        buffer = train(folder, 11, sampler, grows)
    assert metric_rows("parts") == metric_rows("whole")
    if sampler is prioritized:
        assert buffer.sample(50)["priority_weight"].std() > 0


def test_a_callers_logger_gets_every_row_and_stays_open():
    logger = CSVLogger("metrics", "mine")
    train("run", 3, buffers.RandomSampler, logger=logger)
    assert metric_rows("mine") == metric_rows("run")
    logger.log_scalar("later", 1.0, step=9)


def test_reading_a_dataset_twice_gives_the_same_data():
    scaling = RewardScaling(loc=1, scale=2, in_keys=[("next", "reward")])
    dataset = load_dataset(make_columns("...T"), transform=scaling)
    for _ in range(2):
        assert dataset[:]["next", "reward"][:, 0].tolist() == [1, 3, 5, 7]
        assert dataset[2]["next", "reward"].item() == 5


@pytest.mark.parametrize("shape", [(4,), (4, 1), (3, 4), (4, 3, 1), (3, 4, 1), (4, 4, 1)])
def test_a_phase_gives_each_row_its_own_largest_error(shape):
    errors, batch = torch.zeros(shape), random_batch(4)
    errors.select(shape.index(4), 0).fill_(9)
    parts.Phase(lambda _: {"loss": errors, "td_error": errors}, []).total_and_metrics(batch)
    assert batch["td_error"].tolist() == [9, 0, 0, 0]


@pytest.mark.parametrize("name", ["loss_actor", "loss_alpha"])
def test_swdg_weighs_its_other_losses_by_priority_too(name):
    loss, batch, weights = make_stepper().loss, random_batch(), torch.rand(12)
    loss.log_alpha.data.fill_(-1)

    def weighted(row_weights):
        torch.manual_seed(1)
        return loss(batch.set("priority_weight", row_weights))[name]

    each_row = torch.stack([weighted(row) for row in torch.eye(12)])
    assert each_row.std() > 0
    assert_close(weighted(weights), (each_row * weights).sum() / weights.sum())


def test_swdg_writes_td_errors_and_weighs_them_by_priority():
    loss, batch = make_stepper(eta=0.0).loss, random_batch()

    def critic_loss(rows):
        torch.manual_seed(1)
        return loss(rows)["loss_qvalue"]

    plain = critic_loss(batch)
    assert batch["td_error"].shape == (12,)
    assert batch["td_error"].mean() < plain < 4 * batch["td_error"].mean()  # the largest of 4
    each_row = [critic_loss(batch.set("priority_weight", row)) for row in torch.eye(12)]
    weights = torch.rand(12)
    expected = (torch.stack(each_row) * weights).sum() / weights.sum()
    assert_close(critic_loss(batch.set("priority_weight", weights)), expected)
    assert_close(torch.stack(each_row).mean(), plain)


@pytest.mark.parametrize("kind", [parts.FastReluEnsemble, parts.LayerNormEnsemble])
@pytest.mark.parametrize("name", ["iql", "sac", "cql"])
def test_a_stock_loss_trains_our_critics_and_resumes(name, kind):
    def make():
        ensemble, actor = kind(3, 4, 2, (8, 8)), parts.TanhGaussianActor(4, 2, (8,))
        critics, options = ensemble.unstack(), {"num_qvalue_nets": 3}
        batch = random_batch()
        alone = critics[1](batch.copy())["state_action_value"][:, 0]
        assert_close(alone, ensemble(batch["observation"], batch["action"], torch.tensor([1]))[0])
        loss = {
            "iql": lambda: IQLLoss(actor, critics, ValueOperator(MLP(4, 1)), **options),
            "sac": lambda: SACLoss(actor, critics, target_entropy=-2, **options),
            "cql": lambda: CQLLoss(actor, critics[:2], target_entropy=-2),
        }[name]()
        minimize = ["loss_qvalue", "loss_cql", "loss_actor"] if name == "cql" else None
        optimizers = [torch.optim.Adam(loss.parameters(), 0.01)]
        return parts.GradientStepper(
            loss, optimizers, [SoftUpdate(loss, tau=0.1)], minimize=minimize
        )

    stepper, batch = make(), random_batch()
    first, *_, last = (stepper.update(batch.copy())["loss_qvalue"] for _ in range(20))
    assert last < first
    make().load_state_dict(stepper.state_dict())


def test_the_fast_critics_run_under_vmap():
    ensemble, batch = parts.FastReluEnsemble(3, 4, 2, (8,)), random_batch()
    actions, members = torch.rand(2, 12, 2, requires_grad=True), torch.arange(3)
    for call in (ensemble, ensemble.minimum):
        mapped = torch.vmap(lambda a, call=call: call(batch["observation"], a, members))(actions)
        assert_close(mapped[1], call(batch["observation"], actions[1], members))


def test_cqls_alternatives_are_not_summed():
    critics = parts.ReluEnsemble(2, 4, 2, (8,)).unstack()
    loss = CQLLoss(parts.TanhGaussianActor(4, 2, (8,)), critics, target_entropy=-2)
    with pytest.raises(OffbeatError, match="name the outputs to minimise"):
        parts.Phase(loss, [])


def test_a_phase_takes_tuples_chooses_its_outputs_and_can_skip_updates():
    fast, slow = (nn.Parameter(torch.zeros(())) for _ in range(2))

    def critic_loss(_):
        return fast * 1, {"loss_other": fast * 100, "count": 3, "td_error": torch.ones(2, 5)}

    def actor_losses(_):
        return {"loss_a": slow * 2, "loss_b": slow * 100}

    phases = [
        parts.Phase(critic_loss, [torch.optim.SGD([fast], 1)]),
        parts.Phase(actor_losses, [torch.optim.SGD([slow], 1)], minimize=["loss_a"], every=3),
    ]
    stepper, batch = parts.PhasedStepper(nn.Linear(1, 1), phases), TensorDict(batch_size=[5])
    names = [set(stepper.update(batch)) for _ in range(7)]
    assert (fast.item(), slow.item(), batch["td_error"].shape) == (-7, -4, (5,))
    assert names[1] == {"loss_critic", "loss_other", "td_error"} == names[2] - {"loss_a", "loss_b"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_registered", [False, True])
def test_under_a_stock_trainer_the_window_moves_or_training_stops(is_registered):
    class Collector:
        init_random_frames = 0

        def __iter__(self):
            return iter([random_batch()])

        def shutdown(self):
            pass

    window = parts.SlidingWindow(6, 4, 2)
    critics = parts.WindowedEnsemble(parts.FastReluEnsemble(6, 4, 2, (8,)), window)
    loss = parts.SWDGLoss(parts.TanhGaussianActor(4, 2, (8,)), critics)
    trainer = Trainer(
        collector=Collector(),
        total_frames=12,
        frame_skip=1,
        optim_steps_per_batch=7,
        loss_module=loss,
        optimizer=torch.optim.Adam(loss.parameters()),
        progress_bar=False,
    )
    if is_registered:
        window.register(trainer)
        trainer.train()
        assert window.active.tolist() == [2, 3, 4, 5]
    else:
        with pytest.raises(OffbeatError, match="their window has never moved"):
            trainer.train()
