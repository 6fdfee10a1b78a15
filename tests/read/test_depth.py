"""The depth of objects that went through scanpy's usual steps."""

import numpy as np
import pytest
import scanpy as sc
from helpers import assert_same, network, simulate

import sc_coexpr as scx

# scanpy 1.13 deprecates the only spelling that 1.11 knows.
pytestmark = pytest.mark.filterwarnings("ignore:The argument inplace is deprecated")


def qc(adata):
    sc.pp.calculate_qc_metrics(adata, percent_top=None, inplace=True)


def filter_cells(adata):
    sc.pp.filter_cells(adata, max_genes=int(np.quantile(adata.X.getnnz(axis=1), 0.97)))


def filter_genes(adata):
    sc.pp.filter_genes(adata, min_cells=5)


def normalise(adata):
    adata.layers["counts"] = adata.X.copy()
    sc.pp.normalize_total(adata, target_sum=1e4)


def log(adata):
    sc.pp.log1p(adata)


def raw(adata):
    adata.raw = adata.copy()


def downsample(adata):
    sc.pp.downsample_counts(adata, int(np.median(adata.X.sum(axis=1).A1)))


def cut(adata):
    return adata[:, ::10].copy()


def variable(adata):
    adata.var["highly_variable"] = np.arange(adata.n_vars) % 10 == 0
    return cut(adata)


@pytest.fixture(scope="module")
def transcriptome():
    adata = simulate(300, 6000, top=3, bottom=0.01)
    adata.X = adata.X.astype(np.float32)
    return adata


def after(adata, steps):
    """Return the processed object, with its true depth in obs["truth"]."""
    adata = adata.copy()
    adata.obs["truth"] = adata.X.sum(axis=1).A1
    for step in steps:
        result = step(adata)
        adata = adata if result is None else result
        if step is downsample:
            adata.obs["truth"] = adata.X.sum(axis=1).A1
    return adata, {"layer": "counts" if "counts" in adata.layers else None, "n_top_genes": 20}


def names(value):
    return "-".join(step.__name__ for step in value) if isinstance(value, list) else None


@pytest.mark.parametrize(
    ("steps", "source"),
    [
        ([qc], "row_sums"),
        ([qc, downsample], "row_sums"),
        ([normalise, qc], "row_sums"),
        ([normalise, log, qc], "row_sums"),
        ([qc, cut], "obs['total_counts']"),
        ([qc, filter_cells, filter_genes, normalise, log, raw, variable], "obs['total_counts']"),
        ([filter_cells, qc, normalise, log, variable], "obs['total_counts']"),
        ([downsample, qc, variable], "obs['total_counts']"),
        ([raw, cut], "raw_row_sums"),
        ([raw, variable, qc], "raw_row_sums"),
        ([raw, normalise, qc, variable], "raw_row_sums"),
        ([qc, downsample, raw, variable], "raw_row_sums"),
    ],
    ids=names,
)
def test_the_right_depth(transcriptome, method, steps, source):
    adata, options = after(transcriptome, steps)
    expected = network(adata, method, depth="truth", **options)
    assert_same(network(adata, method, **options), expected, 0)
    scx.tl.coexpression(adata, method, **options)
    assert adata.uns["coexpr"]["params"]["depth"] == source


@pytest.mark.parametrize(
    "steps",
    [
        [variable],
        [normalise, log, raw, cut],
        [variable, qc],
        [normalise, qc, variable],
        [normalise, log, qc, variable],
        [qc, downsample, variable],
        [qc, downsample, cut],
        [qc, filter_cells, downsample, variable],
        [raw, downsample, variable],
    ],
    ids=names,
)
def test_with_no_usable_total_the_row_sums_are_corrected(transcriptome, steps):
    adata, options = after(transcriptome, steps)
    scx.tl.coexpression(adata, **options)
    assert adata.uns["coexpr"]["params"]["depth"] == "row_sums"
    assert adata.uns["coexpr"]["depth_correction"]["made"]


@pytest.mark.parametrize("n_genes", [4000, 5000, 5001, 5500])
def test_the_number_of_genes_is_no_cliff(transcriptome, n_genes):
    adata, options = after(transcriptome, [qc])
    result = scx.tl.coexpression(adata[:, -n_genes:], copy=True, **options)
    assert result.uns["coexpr"]["params"]["depth"] == "obs['total_counts']"


def test_a_small_panel_that_was_downsampled_uses_its_row_sums(transcriptome):
    adata, options = after(transcriptome, [cut, qc, downsample])
    assert_same(network(adata, **options), network(adata, depth="truth", **options), 0)


@pytest.mark.parametrize("column", ["total_counts", "n_counts", "nCount_RNA"])
def test_each_stored_total(adata, column):
    adata.obs[column] = adata.obs["depth"].astype("Int64")
    assert_same(network(adata), network(adata, depth="depth"), 0)


def test_every_way_to_give_the_depth(adata, method):
    expected = network(adata, method, depth="row_sums")
    adata.obs["total_counts"] = adata.obs["depth"]
    adata.obs["sums"] = adata.X.sum(axis=1).A1
    for depth in ("sums", adata.X.sum(axis=1), list(adata.obs["sums"]), adata.obs["sums"][::-1]):
        assert_same(network(adata, method, depth=depth), expected, 0)


@pytest.mark.parametrize("factor", [1e-12, 0.37, np.float32(1 / 3), 1e30])
def test_rescaling_changes_nothing(method, flavor, factor):
    adata = simulate(500, 40, module=10)
    # Round depths give many exact ties in count / depth.
    depth = np.ceil(adata.obs["depth"].to_numpy() / 500).astype(np.asarray(factor).dtype)
    expected = network(adata, method, flavor=flavor, depth=depth)
    assert_same(network(adata, method, flavor=flavor, depth=depth * factor), expected)


def test_dropping_the_cells_that_hold_a_marker_is_no_sign_of_downsampling(transcriptome):
    adata = transcriptome.copy()
    counts = adata.X.toarray()
    counts[0, 0] = 50_000
    adata.X = counts
    qc(adata)
    result = scx.tl.coexpression(variable(adata[1:].copy()), copy=True)
    assert result.uns["coexpr"]["params"]["depth"] == "obs['total_counts']"


def test_joined_simulations_keep_their_true_depth(adata):
    scx.pp.fit_gamma_params(adata, depth=adata.obs["depth"] + 0.5)
    parts = [scx.tl.simulate_copula(adata, correlation=None, rng=seed) for seed in (0, 1)]
    joined = sc.concat(parts, index_unique="-")
    assert_same(network(joined), network(joined, depth="seq_depth"), 0)
