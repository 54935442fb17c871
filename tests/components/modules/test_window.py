from collections import Counter
from itertools import product
from math import gcd

import pytest

from offbeat.components import SlidingWindow


@pytest.mark.parametrize("count", range(1, 13))
def test_properties_for_every_size_and_stride(count):
    for size, stride in product(range(1, count + 1), range(count + 3)):
        window, turns = SlidingWindow(count, size, stride), Counter()
        for time in range(count):
            now = [(time * stride + place) % count for place in range(size)]
            before = [(critic - stride) % count for critic in now]
            new = set(now) - set(before)
            assert (window.active.tolist(), window.previous.tolist()) == (now, before)
            assert sorted(window.entering.tolist()) == sorted(new or now)
            assert len(new) == min(stride % count, -stride % count, size, count - size)
            turns.update(now)
            window.step()
        assert window.active.tolist() == list(range(size))
        if size % gcd(stride, count) == 0:
            assert [turns[critic] for critic in range(count)] == [size] * count


def test_state_restores_the_position():
    window, other = SlidingWindow(10, 6, 4), SlidingWindow(10, 6, 4)
    window.step()
    state = window.state_dict()
    window.step()
    other.load_state_dict(state)
    assert other.active.tolist() == [4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize("shape", [(5, 0, 1), (5, 6, 1), (5, 3, -1)])
def test_impossible_windows_are_refused(shape):
    with pytest.raises(ValueError, match="window"):
        SlidingWindow(*shape)
