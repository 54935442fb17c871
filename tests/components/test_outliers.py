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
    "pump that rests": RNG.normal(1500, 2, SHAPE) * (RNG.random(SHAPE) > 0.03),
    "goal bonus": -0.01 + (RNG.random(SHAPE) < 0.02),
    "set point": np.full(SHAPE, 20.0) + (RNG.random(SHAPE) < 0.004),
}


@pytest.mark.parametrize("gap", [1, 10])
@pytest.mark.parametrize("kind", ORDINARY)
def test_a_tail_is_no_outlier(kind, gap):
    rows = ORDINARY[kind]
    np.testing.assert_array_equal(usual_range(rows, gap), (rows.min(0), rows.max(0)))


KINDS = ["normal", "skewed", "squared error", "saturating", "set point", "rare flag", "rare doses"]


@pytest.mark.parametrize("count", [1, 120, 1000])
@pytest.mark.parametrize("code", [-9999, -999.25, 65535, 1e6, 3e38])
@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind not in ("saturating", "rare flag")]
)
def test_an_error_code_is_left_out_however_common(kind, code, count):
    clean = ORDINARY[kind][:, :3]
    rows = np.vstack([clean, np.full((count, 3), code)])
    np.testing.assert_array_equal(usual_range(rows), (clean.min(0), clean.max(0)))


@pytest.mark.parametrize("unit", [1, -1e-9])
@pytest.mark.parametrize("kind", KINDS)
def test_a_rare_far_value_is_left_out_in_any_units(kind, unit):
    clean = ORDINARY[kind][:, :3] * unit
    rows = np.vstack([clean, np.full((10, 3), 54321 * unit)])
    np.testing.assert_array_equal(usual_range(rows), (clean.min(0), clean.max(0)))


def test_a_code_needs_no_yardstick_and_is_a_reading_among_its_like():
    assert np.ravel(usual_range(np.array([[0], [0], [9999]]))).tolist() == [0, 0]
    assert np.ravel(usual_range(np.array([[990], [995], [999]]))).tolist() == [990, 999]


def test_outliers_of_several_sizes_on_both_sides_are_all_left_out():
    rows = np.append(np.linspace(0, 1, 2000), [500, 7e4, 1e9, -300])[:, None]
    assert np.ravel(usual_range(rows)).tolist() == [0, 1]
