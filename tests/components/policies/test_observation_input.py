"""A policy takes its input in the shape that it was trained on."""

from collections import deque

import numpy as np
import pandas as pd
import pytest
import torch
from tensordict import TensorDict
from torch import nn

from offbeat import OffbeatError, load_policy
from offbeat import components as parts
from offbeat.components.policies.observation_input import ObservationInput

NESTED = {"load": (), "arm": {"speeds": (1,), "angles": (2, 2)}}  # not in alphabetical order
ONE = {"arm": {"angles": [[3, 4], [5, 6]], "speeds": np.array([2.0])}, "load": 1}
VECTOR = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]


def flatten(given, size=6, **form):
    return ObservationInput(torch.zeros(size), **form).flatten(given).tolist()


def stored_policy(kind, size=6, **labels):
    actors = {
        "ours": lambda: parts.TanhGaussianActor(size, 2, [8]),
        "users": lambda: nn.Sequential(nn.Linear(size, 2), nn.Tanh()),
        "recurrent": lambda: parts.RecurrentActor(
            parts.HistoryEncoder(size, 2, parts.LSTMMemory(8)), [8]
        ),
    }
    kind_of_policy = parts.RecurrentPolicy if kind == "recurrent" else parts.Policy
    scalers = parts.Scalers(size, [-1, -1], [1, 1])
    kind_of_policy(actors[kind](), scalers, **labels).save("policy")
    return load_policy("policy")


def test_a_dictionary_is_joined_in_the_order_of_the_data():
    assert flatten(ONE, shape=NESTED) == VECTOR
    assert flatten(VECTOR, shape=NESTED) == VECTOR
    arm = {"angles": torch.arange(8).view(2, 2, 2), "speeds": [[20], [21]]}
    batch = flatten({"arm": arm, "load": [10, 11]}, shape=NESTED)
    assert batch == [[10, 20, 0, 1, 2, 3], [11, 21, 4, 5, 6, 7]]


def test_a_tuple_spaces_observation_is_read_by_place():
    shape = {"0": (2,), "1": {"0": (), "1": (3,)}}
    assert flatten(([1, 2], (3, [4, 5, 6])), shape=shape) == VECTOR
    with pytest.raises(OffbeatError, match=r"\(observation, info\)"):
        flatten((([1, 2], 3), {}), 3, shape={"0": (2,), "1": ()})


def test_data_with_both_columns_and_a_shape_gives_a_policy_that_takes_either():
    form = {"shape": {"b": (2,), "a": ()}, "names": ["obs/b_0", "obs/b_1", "obs/a"]}
    for given in ({"a": 3, "b": [1, 2]}, {"obs/a": 3, "obs/b": [1, 2]}):
        assert flatten(given, 3, **form) == [1, 2, 3]
    names = [f"obs_{place}" for place in range(6)]
    assert flatten({"obs": [[1, 2, 3], [4, 5, 6]]}, shape=(2, 3), names=names) == VECTOR


def test_a_stack_is_read_row_by_row():
    stack = np.array([[1.0, 2, 3], [4, 5, 6]])
    for given in (stack, deque(stack), stack[::-1].copy()[::-1], VECTOR):
        assert flatten(given, shape=(2, 3)) == VECTOR
    assert flatten([stack] * 4, shape=(2, 3)) == [VECTOR] * 4


@pytest.mark.parametrize(
    ("shape", "given", "expected"),
    [
        ((), 7, [7]),
        ((), np.float32(7), [7]),
        ((), [7], [7]),  # one observation, rather than a batch of one
        ((), [7, 8], [[7], [8]]),
        ((), [[7], [8]], [[7], [8]]),
        ((1, 2), [[7, 8]], [7, 8]),
        ((1, 2), [[7, 8], [9, 0]], [[7, 8], [9, 0]]),
    ],
)
def test_single_numbers_and_stacks_of_one(shape, given, expected):
    assert flatten(given, int(np.prod(shape)), shape=shape) == expected


@pytest.mark.parametrize("observation", [[7.0], [[7.0]]])
def test_a_tensordicts_batch_size_says_what_is_a_batch(observation):
    step = TensorDict(observation=torch.tensor(observation), batch_size=[1])
    assert ObservationInput(torch.zeros(1), ()).from_step(step).tolist() == [[7]]


def test_a_tables_column_of_vectors_stands_for_its_numbered_columns():
    names = ["obs_0", "obs_1", "flow"]
    frame = pd.DataFrame({"flow": [3, 6], "obs": [[1, 2], [4, 5]], "note": ["a", "b"]})
    assert flatten(frame, 3, names=names) == [[1, 2, 3], [4, 5, 6]]
    assert flatten(frame.iloc[1], 3, names=names) == [4, 5, 6]
    with pytest.raises(OffbeatError, match=r"'obs' has the shape \(3,\), not \(2,\)"):
        flatten({"obs": [1, 2, 3], "flow": 4}, 3, names=names)


@pytest.mark.parametrize(
    ("form", "given", "words"),
    [
        ({}, (np.zeros(6), {}), r"\(\.\.\., 6\).*Gymnasium's \(observation, info\)"),
        ({}, ONE, "its data had no names"),
        ({}, pd.Series(VECTOR, list("abcdef")), "its data had no names"),
        ({}, [[1, 2], [3]], "list that it was given is not an array of numbers"),
        ({"shape": (2, 3)}, np.zeros((3, 2)), r"shape \(2, 3\).*not \(3, 2\)"),
        ({"shape": NESTED}, (ONE, {}), r"load \(\), arm.speeds \(1,\).*\(observation, info\)"),
        ({"shape": NESTED}, {"arm": ONE["arm"], "lode": 1}, "lacks 'load'.*also has 'lode'"),
        ({"shape": NESTED}, ONE | {"arm": {"speeds": [2]}}, "lacks 'arm.angles'"),
        ({"shape": NESTED}, ONE | {"arm": np.zeros(5)}, "'arm' is not a dictionary"),
        ({"shape": NESTED}, ONE | {"load": [1, 1]}, "neither one observation nor one batch"),
        ({"shape": NESTED}, ONE | {"load": "high"}, "'load' is not an array of numbers"),
        ({"shape": {"a": (2,), "b": (4,)}}, {"a": [0] * 4, "b": [0] * 2}, r"\(4,\), not \(2,\)"),
    ],
)
def test_any_other_input_is_told_what_is_expected(form, given, words):
    with pytest.raises(OffbeatError, match=f"The policy takes .*{words}"):
        flatten(given, **form)


@pytest.mark.parametrize("kind", ["ours", "users", "recurrent"])
def test_a_stored_policy_acts_alike_on_every_form(kind):
    policy = stored_policy(kind, observation_shape=NESTED, action_shape=(1, 2))
    assert (policy.observation_shape, policy.action_shape) == (NESTED, (1, 2))
    torch.testing.assert_close(policy.act(ONE), policy.act(VECTOR), rtol=0, atol=0)

    action = policy.act(VECTOR)[0] if kind == "recurrent" else policy.act(VECTOR)
    assert action.shape == (2,)
    history = {"is_init": torch.tensor([True]), "previous_action": action, "previous_reward": 0.0}
    nested = TensorDict(ONE)
    for step in (TensorDict(observation=nested), nested.copy()):
        assert torch.equal(policy(step.update(history))["action"], action)
    with pytest.raises(OffbeatError, match=r"observation 'arm\.speeds' is nan"):
        policy.act(ONE | {"arm": ONE["arm"] | {"speeds": [np.nan]}})


def test_a_recurrent_policy_takes_the_previous_action_in_the_datas_shape():
    policy = stored_policy("recurrent", observation_shape=NESTED, action_shape=(1, 2))
    action, state = policy.act(ONE)
    expected = policy.act(VECTOR, state, action, 1.0)
    torch.testing.assert_close(policy.act(ONE, state, action.reshape(1, 2), 1.0), expected)


def test_an_entry_may_be_named_observation():
    taken = ObservationInput(torch.zeros(3), {"goal": (1,), "observation": (2,)})
    entries = TensorDict(observation=torch.tensor([2, 3]), goal=torch.tensor([1]))
    flat = entries.copy().set("observation", torch.tensor([1, 2, 3]))
    for step in (entries, TensorDict(observation=entries), flat):
        assert taken.from_step(step).tolist() == [1, 2, 3]


def test_an_export_takes_vectors_and_records_the_shapes():
    policy = stored_policy("ours", observation_shape=(1, 6), action_shape=(2, 1))
    parts.export_policy(policy, "policy.pt2")
    files = {"metadata.json": ""}
    program = torch.export.load("policy.pt2", extra_files=files).module()
    assert '"observation_shape": [1, 6], "action_shape": [2, 1]' in files["metadata.json"]
    torch.testing.assert_close(program(torch.tensor([VECTOR]))[0][0], policy.act([VECTOR]))
