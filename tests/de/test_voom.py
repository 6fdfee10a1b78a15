import naive
import numpy as np
import pytest
from helpers import assert_same, reference, simulate
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from sc_coexpr._runtime.workers import Workers
from sc_coexpr.stats import voom_test
from sc_coexpr.stats.de import log_fit as _log_fit
from sc_coexpr.stats.de import table as _table
from sc_coexpr.stats.de.table import Table
from sc_coexpr.stats.de.tmm import tmm_factors
from sc_coexpr.stats.network.moderation import moderate


@pytest.fixture(scope="module")
def samples():
    table = reference("voom_counts")
    return table.iloc[:, 1:], np.c_[np.ones(len(table)), table["group"]]


def tmm(counts):
    with Workers() as workers:
        return tmm_factors(Table(np.asarray(counts)), workers)


@pytest.mark.parametrize(("normalization", "suffix"), [("total", ""), ("tmm", "_tmm")])
def test_matches_r(samples, normalization, suffix):
    found = voom_test(*samples, normalization=normalization)
    expected = reference("voom")[[f"{column}{suffix}" for column in found]]
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)
    assert found.index.equals(samples[0].columns)


def test_tmm_matches_r(samples):
    assert_same(tmm(samples[0]), reference("tmm")["factor"], 1e-10)


@given(st.integers(2, 12), st.floats(0.3, 300), st.integers(0, 1000))
def test_tmm_matches_the_definition(n_samples, top, seed):
    counts = simulate(n_samples, 150, top=top, seed=seed).X.toarray()
    assert_same(tmm(counts), naive.tmm(counts), 1e-10)


@pytest.mark.parametrize(("n_samples", "n_terms"), [(6, 1), (9, 4), (900, 3)])
def test_any_design_matches_gene_by_gene_regression(n_samples, n_terms):
    counts = simulate(n_samples, 300, top=500, bottom=3).X
    design = np.random.default_rng(0).normal(1, 1, (n_samples, n_terms)) * 10.0 ** np.arange(
        n_terms
    )
    beta, unscaled, variance = naive.voom(counts.toarray(), design)
    found = voom_test(counts, design, normalization="total")
    np.testing.assert_allclose(found["log2fc"], beta, rtol=1e-6, atol=1e-10)
    t = beta / np.sqrt(unscaled * moderate(variance, n_samples - n_terms)[0])
    assert_same(found["t"], t, 1e-6)


def test_empty_samples_are_left_out(samples):
    counts, design = samples[0].to_numpy(), samples[1]
    padded = sparse.vstack([sparse.csr_array(counts), sparse.csr_array(counts[:3] * 0)])
    assert_same(voom_test(padded, np.r_[design, design[:3]]), voom_test(counts, design), 0)
    with pytest.raises(ValueError, match="Without the 20 empty samples, the design is not of full"):
        voom_test(counts * design[:, 1:], design)


@given(
    st.integers(1, 40), st.floats(0.01, 3), st.integers(0, 1000), st.sampled_from(["tmm", "total"])
)
def test_sparse_and_constant_counts_do_not_break_it(n_genes, mean, seed, normalization):
    counts = np.random.default_rng(seed).poisson(mean, (8, n_genes))
    counts = np.c_[counts, np.ones(8), np.zeros(8)]
    found = voom_test(counts, np.c_[np.ones(8), np.arange(8) % 2], normalization=normalization)
    assert np.isfinite(found).all(axis=None)
    assert found["pvalue"].between(0, 1).all()
    assert found.iloc[-1].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("counts", "design", "message"),
    [
        (np.ones((4, 3)), np.ones((3, 1)), "a row for each sample"),
        (np.ones((4, 3)), np.ones((4, 2)), "full rank"),
        (np.ones((2, 3)), np.eye(2), "more than 2 samples"),
        (-np.ones((4, 3)), np.ones((4, 1)), "from 0 up"),
        (np.full((4, 3), np.nan), np.ones((4, 1)), "finite"),
        (np.ones((4, 3)), np.full((4, 1), np.nan), "finite"),
    ],
)
def test_bad_input(counts, design, message):
    with pytest.raises(ValueError, match=message):
        voom_test(counts, design)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, np.array])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_the_cut_into_tasks_changes_nothing(samples, kind, dtype, monkeypatch):
    counts, design = np.minimum(np.asarray(samples[0]), 255), samples[1]
    expected = voom_test(counts, design)
    monkeypatch.setattr(_table, "_WORK_PER_TASK", 1000)
    monkeypatch.setattr(_log_fit, "_MOST_SUMS", 900)
    assert_same(voom_test(kind(counts.astype(dtype)), design), expected, 1e-10)


def test_many_sparse_cells_give_the_regression_of_each_gene():
    counts = simulate(5000, 100, top=20, bottom=0.002).X
    design = np.c_[np.ones(5000), np.arange(5000) % 3 == 0]
    beta, unscaled, variance = naive.voom(counts.toarray(), design)
    t = beta / np.sqrt(unscaled * moderate(variance, 4998)[0])
    assert_same(voom_test(counts, design, normalization="total")["t"], t, 1e-6)


def test_counts_need_not_be_whole():
    counts = simulate(12, 200, top=900, bottom=3).X.toarray() * 0.7
    design = np.c_[np.ones(12), np.arange(12) % 2]
    found = voom_test(counts, design, normalization="total")
    assert_same(found["log2fc"], naive.voom(counts, design)[0], 1e-8)
