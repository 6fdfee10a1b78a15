"""Simulated cells with a known network."""

import warnings
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata import logger
from .._anndata.lazy import readable
from .._anndata.names import listing, require, require_integer
from .._anndata.read.correlation import Correlation, read_correlation
from .._anndata.read.groups import Label, title_of
from .._anndata.read.selection import MaskVar, recorded_mask
from .._anndata.store.layout.margins import GAMMA_COLUMNS
from .._anndata.store.margins import Margins, gamma_columns, read_margins
from .._anndata.store.simulated import new_cells, require_room_for_cells, write_truth
from .._anndata.store.stored import stored_groups
from .._runtime.random import Seed, Streams, recorded_seed
from .._runtime.types import Array, Flavor, Matrix
from .._runtime.workers import Workers
from ..stats._estimators import ESTIMATORS
from ..stats.simulate.copula import Copula
from ..stats.simulate.draws import Population, draw, draw_lazily


def make_copula(
    adata: AnnData,
    margins: Margins,
    label: Label,
    group: Any,
    correlation: Correlation,
    threshold: float,
    flavor: Flavor,
    workers: Workers,
    like: Copula | None = None,
) -> Copula:
    """Join the margins of the group `label`, which may be all cells, with a correlation.

    `group` is the user's choice among networks. A matrix has the scale of any copula `like`.
    """
    if label:
        group = (
            label if isinstance(correlation, str) and stored_groups(adata, correlation) else None
        )
    genes, matrix, method, has_factors = read_correlation(
        adata, correlation, margins.genes, threshold, group
    )
    if method:
        pearson = ESTIMATORS[method].truth == "true_coexpr" and flavor == "calibrated"
    else:
        pearson = like is not None and like.pearson
    has_factors &= flavor == "calibrated"
    mean, shape, _ = margins.fit
    copula = Copula(mean, shape, genes, matrix, workers, pearson=pearson, has_factors=has_factors)
    if copula.repair["largest"] > 1e-5:
        message = (
            "The correlation matrix is not positive semi-definite, so a near one that is was "
            "used. Entries moved by {mean:.2g} on average and {largest:.2g} at most."
        ).format(**copula.repair)
        # An estimate is expected to need it.
        if method:
            logger.info(message)
        else:
            warnings.warn(message, stacklevel=4)
    return copula


def var_of(adata: AnnData, genes: Array, gene_symbols: str | None) -> pd.DataFrame:
    """Return the table of the simulated genes."""
    return adata.var.iloc[genes].filter([] if gene_symbols is None else [gene_symbols])


def recorded_correlation(correlation: Any) -> str | None:
    """Return a correlation in a form that can be saved among the parameters."""
    return correlation if isinstance(correlation, str | None) else "matrix"


def given_depths(given: ArrayLike | None, n_cells: int) -> Array:
    """Return a depth for each new cell, where none are resampled."""
    if given is None:
        raise ValueError("No cell has a depth above 0 to resample. Pass depth.")
    values = np.ravel(given)
    if values.dtype.kind not in "iuf" or not np.all(np.isfinite(values) & (values >= 0)):
        raise ValueError("depth must be a finite number from 0 up, or one for each new cell.")
    if len(values) not in (1, n_cells):
        raise ValueError(f"depth has {len(values):,} values, but there are {n_cells:,} new cells.")
    return np.broadcast_to(values, n_cells).astype(np.float64)


def check_output(latent: bool, chunk_size: int | None) -> None:
    """Raise unless the counts can be returned like this."""
    if chunk_size is not None:
        require_integer("chunk_size", chunk_size, 1)
        if latent:
            raise ValueError("latent=True is dense, so it cannot go with chunk_size.")


def draw_counts(
    populations: Sequence[Population],
    streams: Streams,
    latent: bool,
    chunk_size: int | None,
    workers: Workers,
) -> tuple[Matrix, Array | None]:
    """Return the counts, which are lazy with a `chunk_size`, and any `latent` expression."""
    if chunk_size is not None:
        return draw_lazily(populations, streams, chunk_size), None
    counts, expression = draw(populations, streams, workers, latent=latent)
    return counts, expression if latent else None


class Simulator:
    """The copula that one group's margins and a correlation define."""

    def __init__(
        self,
        adata: AnnData,
        correlation: Correlation,
        group: Any,
        threshold: float,
        mask_var: MaskVar,
        gene_symbols: str | None,
        flavor: Flavor,
        workers: Workers,
    ) -> None:
        adata = readable(adata, gene_symbols)
        require("flavor", flavor, get_args(Flavor))
        groups = read_margins(adata, mask_var, group)
        if len(groups) > 1:
            raise ValueError(
                f"The margins are by group. Pass group, one of: {listing(map(title_of, groups))}."
            )
        ((label, margins),) = groups.items()
        self.copula = make_copula(
            adata, margins, label, group, correlation, threshold, flavor, workers
        )
        self.var = var_of(adata, margins.genes, gene_symbols)
        for slot, values in zip(GAMMA_COLUMNS, gamma_columns(*margins.fit[:2]), strict=True):
            self.var[slot.name] = values
        self._depths, self._n_real = margins.depths, len(margins.depths) if label else adata.n_obs

    def depths(
        self, n_cells: int | None, given: ArrayLike | None, rng: np.random.Generator
    ) -> Array:
        """Return the given depths, or resample the real ones."""
        if n_cells is None:
            n_cells = len(np.ravel(given)) if given is not None and np.ndim(given) else self._n_real
        require_room_for_cells(n_cells)
        if given is None and len(self._depths):
            return rng.choice(self._depths, n_cells)
        return given_depths(given, n_cells)


def simulate_copula(
    adata: AnnData,
    n_cells: int | None = None,
    *,
    correlation: Correlation = "coexpr",
    group: Any = None,
    threshold: float = 0.0,
    mask_var: MaskVar = None,
    gene_symbols: str | None = None,
    depth: ArrayLike | None = None,
    flavor: Flavor = "calibrated",
    latent: bool = False,
    chunk_size: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> AnnData:
    """Simulate cells with the margins of real ones and a known co-expression network.

    A cell's genes are correlated normals, mapped to their fitted Gamma distributions. Its counts
    are Poisson, with that expression times its depth as their means.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.pp.fit_gamma_params` has run on. Only ``gamma_mean``,
        ``gamma_shape`` and ``gamma_depth`` are read, and you may edit them.
    n_cells
        How many cells; by default, as many as `adata` or `depth` has.
    correlation
        The key of a network from :func:`sc_coexpr.tl.coexpression`, whose estimate is used,
        shrunk if it was; a DataFrame labelled with gene names; an array over the simulated genes;
        or None. Genes outside it are independent. A DataFrame or array is the correlation of the
        normals. A matrix that is not positive semi-definite is replaced by the nearest that is.
        A gene whose expression does not vary is correlated with none.
    group
        Which margins and which network, if the stored ones are by group.
    threshold
        Entries smaller than this in size are first set to 0.
    mask_var
        The genes to simulate; by default, all that were fitted.
    gene_symbols
        A column of `var` by which genes are named. The new cells keep it.
    depth
        One depth for all new cells, or one each, on the scale of ``obs["gamma_depth"]``. By default
        they are drawn from that column.
    flavor
        A stored CS-CORE network estimates the correlation of the expression, which skewed margins
        make weaker than that of the normals. ``"calibrated"`` converts it; ``"original"`` does not.
    latent
        Also store the expression, which is dense.
    chunk_size
        Return the counts as a lazy dask array, in chunks of about this many cells. Any size gives
        the same counts.
    rng
        A seed or a Generator. A seed gives the same cells on any number of threads.
    n_jobs
        Threads; by default, all the cores that the process may use.

    Returns
    -------
    A new AnnData with sparse counts in `X`, and:

    ``obs["seq_depth"]``
        The true depth, which this package's functions then use by default.
    ``varp["true_copula"]``, ``varp["true_coexpr"]``
        The correlation of the normals, and the Pearson correlation of the expression. They are
        dense if `correlation` covers every gene, and CSR otherwise.
    ``obsm["latent_expression"]``
        With `latent`, the expression as a share of depth.
    ``uns["simulation"]``
        The parameters, and in ``repair`` the mean and largest change that the matrix needed.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> scx.pp.fit_gamma_params(adata)
    >>> scx.tl.coexpression(adata, n_top_genes=50)
    >>> scx.tl.simulate_copula(adata, 1000, threshold=0.5, rng=0).shape
    (1000, 765)
    """
    require_room_for_cells(n_cells)
    check_output(latent, chunk_size)
    params: dict[str, Any] = {
        "correlation": recorded_correlation(correlation),
        "threshold": threshold,
        "mask_var": recorded_mask(mask_var),
        "depth": "resampled" if depth is None else "given",
        "flavor": flavor,
        "rng": recorded_seed(rng),
    }
    generator = np.random.default_rng(rng)
    with Workers(n_jobs) as workers:
        simulator = Simulator(
            adata, correlation, group, threshold, mask_var, gene_symbols, flavor, workers
        )
        copula, depths = simulator.copula, simulator.depths(n_cells, depth, generator)
        populations, streams = [Population.of(copula, depths)], Streams(generator)
        counts, expression = draw_counts(populations, streams, latent, chunk_size, workers)
        cells = new_cells(counts, simulator.var, depths, workers)
        write_truth(cells, copula, expression, params, workers)
    return cells
