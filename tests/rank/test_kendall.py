import naive
import numpy as np
import pytest
from helpers import assert_same, reference
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse, stats

from sc_coexpr.stats import kendall_tau


def test_matches_r(r_counts):
    counts, depth = r_counts
    assert_same(kendall_tau(counts / depth[:, None], "b"), reference("kendall_tau_b"), 1e-12)


@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=25),
        elements=st.sampled_from([0, 0, 1, 2, -1, np.inf]) | st.floats(allow_nan=False),
    ),
    st.sampled_from("ab"),
    st.sampled_from([np.asarray, sparse.csr_array, sparse.csc_matrix, sparse.coo_array]),
)
def test_matches_the_definition(x, variant, container):
    assert_same(kendall_tau(container(x), variant), naive.kendall_tau(x, variant), 1e-14)


def test_many_columns_of_mixed_density():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 150)).round(2) ** 2 * (rng.random((300, 150)) < rng.random(150))
    assert_same(kendall_tau(x), naive.kendall_tau(x, "a"), 1e-14)


def test_exact_with_heavy_ties_at_200000_observations():
    rng = np.random.default_rng(0)
    shared = rng.gamma(2, size=200_000)
    x = np.column_stack([*(rng.poisson(m * shared) for m in (0.1, 1, 500)), shared - 2, -shared])
    expected = [[stats.kendalltau(a, b).statistic for a in x.T] for b in x.T]
    assert_same(kendall_tau(x, "b"), expected, 1e-12)


def test_integers_too_large_for_a_float_stay_distinct():
    assert kendall_tau(np.array([[0, 0], [1, 1], [2, 2]]) + 2**60)[0, 1] == 1


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16])
def test_small_types(dtype):
    x = np.random.default_rng(0).poisson(1, (40, 4)).astype(dtype)
    assert_same(kendall_tau(x), naive.kendall_tau(x, "a"), 1e-14)


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        ([[1, 2], [np.nan, 3]], {}, ValueError, "NaN"),
        ([1, 2, 3], {}, ValueError, "shape"),
        ([[1, 2]], {}, ValueError, "at least 2 rows"),
        ([["a"], ["b"]], {}, TypeError, "real numbers"),
        ([[1], [2]], {"variant": "c"}, ValueError, "'a' or 'b'"),
        (sparse.csr_array((3, 10**7)), {}, MemoryError, "GB"),
    ],
)
def test_bad_input(x, options, error, message):
    with pytest.raises(error, match=message):
        kendall_tau(x, **options)
