"""Each sample's own co-expression, for plots and for scans over genotypes."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata.lazy import readable
from .._anndata.names import TooFewError, listing
from .._anndata.read.gene_sets import Modules, read_counts_for, title_of_set
from .._anndata.read.genes import known_names
from .._anndata.read.groups import Columns, column_names, title_of, warn_of_skipped
from .._anndata.read.sample_cells import ScreenedSamples, Source, sets_to_test
from .._anndata.read.samples import SampleColumns, Samples
from .._anndata.read.selection import MIN_CELLS
from .._runtime.types import Array
from .._runtime.workers import Workers
from ..stats.donors.activity import activity
from ..stats.donors.moments import Totals
from ..stats.donors.sets import sample_coherence, sign_matrix


def sample_coexpression(
    adata: AnnData,
    sample_key: str,
    *,
    modules: Modules | None = None,
    pairs: pd.DataFrame | Iterable[tuple[str, str]] | None = None,
    groupby: Columns = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    depth: str | ArrayLike | None = None,
    correct_depth: bool = True,
    n_jobs: int | None = None,
) -> AnnData:
    """Estimate each sample's coherence of modules, or its correlation of listed pairs.

    Run it on one cell type. The values do not depend on a sample's depth or on its genes' means, so
    in a scan for co-expression QTLs an ordinary eQTL does not pass for one. They are neither shrunk
    nor clipped: a noisy one may lie beyond ±1, and means over samples are right. For a scan, weigh
    samples by their cells: a standard error rises and falls with its estimate. Samples of under 10
    cells are skipped, with a warning.

    Parameters
    ----------
    adata
        Cells by genes, with raw counts in `X`, in `layer` or in `.raw`.
    sample_key
        The column of `obs` that holds the donor.
    modules
        As in :func:`differential_modules`. With neither this nor `pairs`, the stored ``"module"``.
    pairs
        Pairs of genes, or a table with the columns `gene_1` and `gene_2`, such as
        :func:`sc_coexpr.get.edges` gives.
    groupby
        Columns of `obs`, such as the condition, that cut a donor's cells into several samples.
    layer, use_raw, gene_symbols, depth, correct_depth, n_jobs
        As in :func:`differential_modules`.

    Returns
    -------
    An AnnData of samples by modules or pairs.

    ``X``, ``layers["se"]``
        The coherence or correlation, and its standard error from the sample's own cells. They are
        NaN unless two of the genes are each detected in 10 of the condition's cells.
    ``layers["activity"]``
        For modules, log2 of the expression over that of an average sample.
    ``obs``
        `n_cells`, and every column of `adata.obs` that has one value in each sample.
    ``var``
        `n_genes` for modules; `gene_1` and `gene_2` for pairs.

    Examples
    --------
    >>> import numpy as np
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> adata.obs["donor"] = np.arange(700) % 5
    >>> scx.tl.sample_coexpression(adata, "donor", pairs=[("CD79A", "CD79B")]).shape
    (5, 1)
    """
    adata = readable(adata, gene_symbols)
    columns = SampleColumns(adata, sample_key, groupby)
    if pairs is None:
        found, _, found_in = sets_to_test(adata, "module" if modules is None else modules)
        sets = [(each.genes, each.weights) for each in found]
        var = pd.DataFrame({"n_genes": [len(own) for own, _ in sets]}, [*map(title_of_set, found)])
    elif modules is None:
        (sets, var), found_in = _read_pairs(adata, pairs), {}
    else:
        raise ValueError("Pass modules or pairs, not both.")
    with Workers(n_jobs) as workers:
        counts, depths = read_counts_for(adata, found_in, layer, use_raw, depth, workers)
        source = Source(adata, counts, depths, correct_depth, workers)
        samples, small = columns.samples(np.flatnonzero(source.depth.values > 0))
        if not samples.cells:
            raise TooFewError(f"Too few cells: no value of {sample_key!r} has {MIN_CELLS}.")
        warn_of_skipped("samples with too few cells", small)
        genes = np.concatenate([own for own, _ in sets])
        wanted = [
            ((), samples.take(np.flatnonzero(samples.conditions == code)).cells, genes)
            for code in np.unique(samples.conditions)
        ]
        loaded = ScreenedSamples(source, {(): samples.cells}).load(wanted)
        signs, reference = sign_matrix(sets, loaded[0].genes), loaded[0].reference
        totals = [Totals.of(own.cells) for own in loaded]
        by_condition = [
            sample_coherence(own.cells, own_totals, signs, reference)
            for own, own_totals in zip(loaded, totals, strict=True)
        ]
    values, errors = np.concatenate(by_condition, axis=1)
    layers = {"se": errors}
    if pairs is None:
        every = Totals(*map(np.concatenate, zip(*totals, strict=True)))
        layers["activity"] = activity(every, signs, reference)
    params = {"sample_key": sample_key, "groupby": column_names(adata, groupby)}
    obs = _sample_table(adata, columns, samples)
    return AnnData(values, obs, var, {"sample_coexpression": params}, layers=layers)


def _read_pairs(
    adata: AnnData, pairs: pd.DataFrame | Iterable[tuple[str, str]]
) -> tuple[list[tuple[Array, Array]], pd.DataFrame]:
    """Return each distinct pair as a set of two genes, and the table of their names."""
    ends = ["gene_1", "gene_2"]
    if isinstance(pairs, pd.DataFrame):
        pairs = pairs.filter(ends).itertuples(index=False)
    listed = [tuple(p) if isinstance(p, Iterable) and not isinstance(p, str) else () for p in pairs]
    if not listed or any(len(pair) != 2 for pair in listed):
        raise ValueError(
            "pairs must list at least one pair of genes, as in [('CD79A', 'CD79B')], or be a table "
            "with the columns 'gene_1' and 'gene_2'."
        )
    names = known_names(adata, [gene for pair in listed for gene in pair])
    table = pd.DataFrame(np.reshape(names, (-1, 2)), columns=ends).drop_duplicates().astype(str)
    if len(same := table["gene_1"][table["gene_1"] == table["gene_2"]]):
        raise ValueError(f"A pair needs two genes, but some are with themselves: {listing(same)}.")
    columns = np.column_stack([adata.var_names.get_indexer_for(table[end]) for end in ends])
    table.index = pd.Index(table["gene_1"] + " & " + table["gene_2"])
    return [(pair, np.ones(2)) for pair in columns], table


def _sample_table(adata: AnnData, columns: SampleColumns, samples: Samples) -> pd.DataFrame:
    """Return the columns of `obs` that have one value in each sample, and the number of cells."""
    firsts, cells = np.array([own[0] for own in samples.cells]), np.concatenate(samples.cells)
    first_of_cell = np.repeat(firsts, samples.sizes)

    def is_constant(column: pd.Series) -> bool:
        try:
            codes = pd.factorize(column)[0]
        except TypeError:  # values such as lists cannot be compared
            return False
        return np.array_equal(codes[cells], codes[first_of_cell])

    table = adata.obs.iloc[firsts, [is_constant(column) for _, column in adata.obs.items()]].copy()
    labels = [columns.labels[code] for code in samples.conditions]
    table.index = pd.Index(
        [title_of((str(columns.donors[c]), *own)) for c, own in zip(firsts, labels, strict=True)]
    )
    return table.assign(n_cells=samples.sizes)
