import naive
import numpy as np
import pytest
from helpers import assert_same, reference
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from sc_coexpr.stats import nearest_correlation


def symmetric(size, seed, scale=1.0):
    half = np.triu(np.random.default_rng(seed).uniform(-scale, scale, (size, size)), 1)
    return half + half.T + np.eye(size)


def assert_valid(matrix):
    assert (np.diag(matrix) == 1).all()
    assert (matrix == matrix.T).all()
    assert np.isfinite(np.linalg.cholesky(matrix)).all()


def test_matches_r():
    found = nearest_correlation(reference("nearest_input"))
    assert_same(found, reference("nearest_output"), 1e-6)
    assert_valid(found)


@given(st.integers(1, 25), st.integers(0, 1000), st.sampled_from([0.3, 1, 3]), st.booleans())
def test_matches_alternating_projections(size, seed, scale, signs_only):
    matrix = symmetric(size, seed, scale)
    matrix = np.sign(matrix) if signs_only else matrix
    found = nearest_correlation(matrix)
    assert_valid(found)
    assert_same(found, naive.nearest_correlation(matrix), 1e-5)


def test_strong_blocks_beside_nearly_independent_genes():
    matrix = symmetric(120, 0, 1e-3)
    matrix[:90, :90] = np.sign(symmetric(90, 1))
    matrix[-5:, :-5] = matrix[:-5, -5:] = 0
    matrix[-1, :-1] = matrix[:-1, -1] = 0
    assert_same(nearest_correlation(matrix), naive.nearest_correlation(matrix), 1e-5)


def test_a_valid_matrix_is_kept():
    matrix = 0.3 + 0.7 * np.eye(5)
    assert_same(nearest_correlation(matrix), matrix, 0)


@pytest.mark.parametrize("rank", [1, 3, 40])
def test_a_singular_matrix_barely_moves(rank):
    matrix = np.corrcoef(np.random.default_rng(0).normal(size=(300, rank + 1)))
    found = nearest_correlation(matrix)
    assert_valid(found)
    assert_same(found, matrix, 1e-6)


def test_threads_change_no_bit_and_their_limit_is_restored():
    matrix = symmetric(300, 0)
    with threadpool_limits(2):
        before, expected = threadpool_info(), nearest_correlation(matrix, n_jobs=3)
        assert threadpool_info() == before
    with threadpool_limits(1):
        assert_same(nearest_correlation(matrix, n_jobs=1), expected, 0)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [([[1, 0, 0]], "square"), ([[1, np.nan], [np.nan, 1]], "NaN"), ([[1, 0], [1, 1]], "symmetric")],
)
def test_bad_input(matrix, message):
    with pytest.raises(ValueError, match=message):
        nearest_correlation(matrix)
