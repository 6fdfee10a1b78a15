"""The margins from which the copula simulator draws."""

from typing import get_args

import numpy as np
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata.lazy import updatable, writable
from .._anndata.names import TooFewError, cause_of, require
from .._anndata.read.counts import Counts, read_counts
from .._anndata.read.depth import read_depth
from .._anndata.read.groups import (
    Columns,
    Label,
    column_names,
    read_groups,
    title_of,
    warn_of_skipped,
)
from .._anndata.read.selection import (
    MaskVar,
    allowed_genes,
    cells_with_depth,
    make_design,
    recorded_mask,
)
from .._anndata.store.margins import claim_margins, read_samples, write_margins
from .._counts.bands import arrange
from .._runtime.types import Array, Flavor
from .._runtime.workers import Workers
from ..stats.network.design import Design
from ..stats.simulate.gamma_fit import GammaFit, fit_margins
from ..stats.simulate.samples import SampleSums

_LEAST_SAMPLES = 2


def fit_gamma_params(
    adata: AnnData,
    *,
    groupby: Columns = None,
    sample_key: Columns = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = None,
    gene_symbols: str | None = None,
    depth: str | ArrayLike | None = None,
    flavor: Flavor = "calibrated",
    shrink: bool = True,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Fit a Gamma distribution to each gene's underlying expression, as a share of depth.

    Fit one cell type, then draw new cells with :func:`sc_coexpr.tl.simulate_copula`. Or fit
    by cell type and donor, and draw a study with :func:`sc_coexpr.tl.simulate_cohort`.

    Parameters
    ----------
    adata
        Cells by genes, with raw counts in `X` or in `layer`.
    groupby
        One or several columns of `obs`, such as the cell type. Each group is fitted on its own. A
        group of under 10 cells is skipped, with a warning.
    sample_key
        The column of `obs` that names each cell's donor. Then the shape is that within a donor,
        and each gene's variation between donors is fitted too. Donors in different conditions add
        the conditions' difference to it.
    layer, use_raw, mask_var, gene_symbols, depth, n_jobs, copy
        As in :func:`sc_coexpr.tl.coexpression`. Every gene that `mask_var` allows is fitted.
    flavor
        ``"calibrated"`` maximises the negative-binomial likelihood. ``"original"`` takes the mean
        and variance of count / depth. That counts the Poisson noise, which a simulation then adds
        again, so its cells are noisier than real ones.
    shrink
        Draw each gene's variation toward that of genes of like abundance, as far as its own counts
        leave it in doubt. Without this, some genes get no variation at all. The original flavor
        ignores it.

    Returns
    -------
    None, or the copy. It sets:

    ``var["gamma_mean"]``, ``var["gamma_shape"]``, ``var["gamma_rate"]``
        The mean, the shape, and shape / mean; NaN outside `mask_var`. A gene that is never seen
        has mean 0 and shape 1e6.
    ``var["gamma_sample_cv"]``
        With `sample_key`, the standard deviation of the donors' means, over their mean.
    ``varm["gamma_mean"]``, ``varm["gamma_shape"]``, ``varm["gamma_sample_cv"]``
        With `groupby`, these take the place of the columns. They have a column for each row of
        ``uns["gamma_params"]["groups"]``.
    ``obs["gamma_depth"]``
        The depths that the simulator resamples.
    ``uns["gamma_params"]``
        The parameters, and the source of the depth.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> scx.pp.fit_gamma_params(adata)
    >>> adata.var.columns.tolist()
    ['gamma_mean', 'gamma_shape', 'gamma_rate']
    """
    adata = updatable(adata, gene_symbols, copy=copy)
    require("flavor", flavor, get_args(Flavor))
    if flavor == "original" and sample_key is not None:
        raise ValueError("The original flavor has no donors. Leave out flavor or sample_key.")
    shrink = bool(shrink) and flavor == "calibrated"
    claim = claim_margins(
        adata, by_group=bool(column_names(adata, groupby)), by_sample=sample_key is not None
    )
    groups = read_groups(adata, groupby)
    samples = None if sample_key is None else read_samples(adata, sample_key)
    with Workers(n_jobs) as workers:
        counts = read_counts(adata, layer, workers, use_raw=use_raw)
        genes = np.flatnonzero(allowed_genes(adata, mask_var, counts))
        depths, depth_source = read_depth(adata, depth, counts, workers)
        designs = _designs(adata, groups, samples, genes, depths)
        fits = fit_groups(counts, depths, designs, samples, flavor, shrink, workers)
    params = {
        "flavor": flavor,
        "shrink": shrink,
        "groupby": column_names(adata, groupby) or None,
        "sample_key": column_names(adata, sample_key) or None,
        "layer": layer,
        "use_raw": bool(use_raw),
        "mask_var": recorded_mask(mask_var),
        "depth": depth_source,
    }
    result = writable(adata, copy=copy)
    write_margins(result, claim, genes, fits, depths, params)
    return result if copy else None


def fit_groups(
    counts: Counts,
    depths: Array,
    designs: dict[Label, Design],
    samples: Array | None,
    flavor: Flavor,
    shrink: bool,
    workers: Workers,
) -> dict[Label, GammaFit]:
    """Fit groups that have the same genes, with the means as shares of depth."""
    genes = next(iter(designs.values())).genes
    totals = counts.row_sums + counts.other_sums * (not counts.is_gene[genes].all())
    # No cell has more non-zeros than counts, which saves a pass to count them.
    most = [np.minimum(totals[each.cells], len(genes)).sum() for each in designs.values()]
    wanted, fits = [(each.cells, genes) for each in designs.values()], {}
    chosen = arrange(counts.matrix, wanted, most, workers, ordered=False)
    for (label, design), cells in zip(designs.items(), chosen, strict=True):
        sums = None if samples is None else _sample_sums(counts, design, samples, workers)
        fit = fit_margins(cells, design.depth, sums, flavor, shrink, totals.max(), workers)
        fits[label] = fit._replace(mean=fit.mean / depths[design.cells].mean())
    return fits


def _designs(
    adata: AnnData, groups: dict[Label, Array], samples: Array | None, genes: Array, depths: Array
) -> dict[Label, Design]:
    """Return the cells of each group that can be fitted, and warn of the others."""
    designs, skipped = {}, []
    for label, cells in groups.items():
        try:
            cells = cells_with_depth(
                depths, cells if samples is None else cells[samples[cells] >= 0]
            )
            if samples is not None and len(np.unique(samples[cells])) < _LEAST_SAMPLES:
                raise TooFewError("Too few donors: all the cells have one value of sample_key.")
            designs[label] = make_design(adata, cells, genes, depths)
        except TooFewError as error:
            if not label:
                raise
            skipped.append(f"{title_of(label)!r} ({cause_of(error).rstrip('.')})")
    if not designs:
        raise ValueError(f"No group can be fitted: {'; '.join(skipped[:5])}.")
    warn_of_skipped("groups", skipped)
    return designs


def _sample_sums(counts: Counts, design: Design, samples: Array, workers: Workers) -> SampleSums:
    _, own = np.unique(samples[design.cells], return_inverse=True)
    cells = [np.sort(design.cells[own == each]) for each in range(own.max() + 1)]
    sums = counts.matrix.summaries(cells, np.ones(len(samples)), workers)[:, 0, design.genes]
    return SampleSums(sums, np.bincount(own, design.depth), np.bincount(own, design.depth**2))
