import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import sparse

from sc_coexpr import _kernels
from sc_coexpr._counts.block import Block
from sc_coexpr._counts.matrix import CountMatrix
from sc_coexpr._kernels import BUNDLE, PANEL


@given(st.integers(1, 70), st.integers(1, 140), st.floats(0, 3), st.booleans())
@example(2 * BUNDLE, PANEL, 50, False)
def test_bundles_hold_each_count_once_and_multiply_as_the_matrix(n_cells, n_genes, mean, is_dense):
    rng = np.random.default_rng(n_cells)
    counts = rng.poisson(mean, (n_cells + 3, n_genes + 5)).astype(np.float32)
    cells, genes = rng.permutation(n_cells + 3)[3:], rng.permutation(n_genes + 5)[5:]
    matrix = CountMatrix(counts if is_dense else sparse.csr_matrix(counts))
    block, expected = Block.of(matrix.rows(cells, genes)), counts[np.ix_(cells, genes)]
    found = np.zeros_like(expected)
    for panel in range(len(block.firsts) - 1):
        lanes, starts, rows, values = block.panel(panel)
        assert set(np.diff(starts)) <= set(range(1, BUNDLE + 1))
        own, columns = slice(starts[0], starts[-1]), np.repeat(lanes, np.diff(starts)).astype(int)
        np.add.at(found, (rows[own], panel * PANEL + columns), values[own])
    np.testing.assert_array_equal(found, expected)

    right = rng.integers(-5, 5, (n_cells, PANEL)).astype(np.float32)
    products = np.zeros((n_genes, PANEL), np.float32)
    _kernels.products.add_sparse(products, np.arange(n_genes), 0, *block, right)
    np.testing.assert_array_equal(products, expected.T @ right)
