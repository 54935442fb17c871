import pytest
from tensordict.nn import TensorDictSequential

from offbeat import components as parts


@pytest.mark.parametrize("memory", [None, parts.LSTMMemory, parts.LRUMemory])
def test_the_plain_loop_scores_as_torchrls_evaluator_does(memory):
    scalers = parts.Scalers(11, [-1.0] * 3, [1.0] * 3)
    if memory is None:
        policy = parts.Policy(parts.TanhGaussianActor(11, 3, (8,)), scalers)
    else:
        actor = parts.RecurrentActor(parts.HistoryEncoder(11, 3, memory(8)), (8,))
        policy = parts.RecurrentPolicy(actor, scalers)
    evaluation = parts.Evaluation("hopper-medium-v2", episodes=3, seed=7)
    assert evaluation(policy) == pytest.approx(evaluation(TensorDictSequential(policy)), abs=1e-3)
