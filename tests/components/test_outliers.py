import numpy as np
import pytest

from offbeat.components.outliers import usual_range

RNG = np.random.default_rng(0)
SHAPE = (3000, 20)
ORDINARY = {
    "normal": RNG.normal(50, 5, SHAPE),
    "skewed": RNG.lognormal(size=SHAPE),
    "squared error": -(RNG.normal(size=SHAPE) ** 2),
    "saturating": RNG.normal(80, 30, SHAPE).clip(0, 100),
    "rare doses": (RNG.random(SHAPE) < 0.03) * RNG.exponential(size=SHAPE),
    "rare flag": (RNG.random(SHAPE) < 0.004) * 100.0,
    "set point": np.full(SHAPE, 20.0) + (RNG.random(SHAPE) < 0.004),
}


@pytest.mark.parametrize("gap", [1, 10])
@pytest.mark.parametrize("kind", ORDINARY)
def test_a_tail_is_no_outlier(kind, gap):
    rows = ORDINARY[kind]
    np.testing.assert_array_equal(usual_range(rows, gap), (rows.min(0), rows.max(0)))


@pytest.mark.parametrize("count", [1, 10, 120])
@pytest.mark.parametrize("code", [-9999, 99999, 3e38])
@pytest.mark.parametrize("kind", ["normal", "skewed", "squared error", "saturating", "set point"])
def test_an_error_code_is_left_out_in_any_units(kind, code, count):
    clean = ORDINARY[kind][:, :3]
    rows = np.vstack([clean, np.full((count, 3), code)])
    for unit in (1, -1e-9):
        expected = ((clean * unit).min(0), (clean * unit).max(0))
        np.testing.assert_array_equal(usual_range(rows * unit), expected)


def test_outliers_of_several_sizes_on_both_sides_are_all_left_out():
    rows = np.append(np.linspace(0, 1, 2000), [500, 7e4, 1e9, -300])[:, None]
    assert np.ravel(usual_range(rows)).tolist() == [0, 1]
