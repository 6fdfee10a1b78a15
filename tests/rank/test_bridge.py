import numpy as np
import pytest
from helpers import assert_same, reference
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

from sc_coexpr.stats import bridge_tt, bridge_tt_inverse

deltas = st.floats(-6, 6)


def hard_thresholds(n):
    """Half of the pairs lie close to the creases at delta_1 = ±delta_2."""
    rng = np.random.default_rng(0)
    first = rng.uniform(-4.5, 4.5, n)
    near = first * rng.choice([-1, 1], n) + rng.normal(size=n) * 10 ** rng.uniform(-6, 0, n)
    return first, np.where(rng.random(n) < 0.5, near, rng.uniform(-4.5, 4.5, n))


def test_matches_r():
    table = reference("bridge_tt")
    assert_same(bridge_tt(table["r"], table["delta_1"], table["delta_2"]), table["tau"], 1e-9)


def test_ends_count_every_untied_pair():
    a, b = hard_thresholds(4000)
    assert_same(bridge_tt(1, a, b), 1 - ndtr(np.maximum(a, b)) ** 2, 1e-8)
    both_zero = np.maximum(ndtr(a) + ndtr(b) - 1, 0)
    assert_same(bridge_tt(-1, a, b), ndtr(a) ** 2 + ndtr(b) ** 2 - both_zero**2 - 1, 1e-8)


def test_no_zeros_gives_the_arcsine_law():
    r = np.linspace(-1, 1, 41)
    assert_same(bridge_tt(r, -np.inf, -np.inf), 2 / np.pi * np.arcsin(r), 1e-12)
    assert_same(bridge_tt_inverse(2 / np.pi * np.arcsin(r), -np.inf, -np.inf), r, 1e-5)


def test_inverse_is_within_1e4_where_the_slope_is_above_a_hundredth():
    a, b = hard_thresholds(40_000)
    r = np.sin(np.random.default_rng(1).uniform(-1.57, 1.57, len(a)))
    tau = bridge_tt(r, a, b)
    steep = (tau - bridge_tt(r * (1 - 1e-7), a, b)) / (r * 1e-7) > 0.01
    assert steep.sum() > 15_000
    assert_same(bridge_tt_inverse(tau, a, b)[steep], r[steep], 1e-4)


def test_out_of_reach_gives_the_nearest_end():
    assert bridge_tt_inverse([-0.5, -0.009, 0, 0.2, 1], 1.5, 1.5).tolist() == [-1, -1, 0, 1, 1]
    assert bridge_tt_inverse([-0.1, 0, 0.1], np.inf, 0).tolist() == [-1, 0, 1]


@given(deltas, deltas)
def test_is_symmetric_and_rises(a, b):
    r = np.linspace(-1, 1, 21)
    tau = bridge_tt(r, a, b)
    assert tau[10] == 0
    assert np.diff(tau).min() > -1e-9
    assert_same(bridge_tt(r, b, a), tau, 1e-12)


@given(st.floats(-1, 1), st.floats(allow_nan=False), st.floats(allow_nan=False))
def test_inverse_is_a_correlation_on_the_side_of_tau(tau, a, b):
    r = bridge_tt_inverse(tau, a, b)
    assert abs(r) <= 1
    assert r * tau >= 0


@pytest.mark.parametrize("function", [bridge_tt, bridge_tt_inverse])
def test_arguments(function):
    grid = function(np.array([0.1, 0.2])[:, None, None], np.array([-1, 0, 1])[:, None], [0, 1])
    assert grid.shape == (2, 3, 2)
    assert grid[1, 0, 1] == pytest.approx(function(0.2, -1, 1), abs=1e-12)
    assert isinstance(function(0.2, 0, 0), float)
    assert function([], 0, 0).shape == (0,)
    assert np.isnan(function([np.nan, 0.1, 0.1], [0, np.nan, 0], 0)).tolist() == [True, True, False]
    with pytest.raises(ValueError, match=r"\[-1, 1\]; found 1.5"):
        function(1.5, 0, 0)
