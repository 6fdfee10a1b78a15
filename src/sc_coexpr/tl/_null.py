"""Real counts in two groups that do not differ."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike
from scipy import sparse

from .._anndata.lazy import readable
from .._anndata.names import require, require_integer, require_number
from .._anndata.read.counts import read_counts
from .._anndata.read.depth import read_depth
from .._anndata.read.genes import gene_flags
from .._anndata.read.selection import MaskVar, allowed_genes
from .._anndata.store.effects import GROUPS
from .._anndata.store.layout.layers import NULL, NULL_DEPTH
from .._anndata.store.layout.slot import Slot
from .._anndata.store.recorded import depth_values, sums_of
from .._anndata.store.slots import fill_new, hand_on, require_free
from .._runtime.memory import require_memory
from .._runtime.random import Seed
from .._runtime.types import Array
from .._runtime.workers import Workers


class NullData(NamedTuple):
    """A draw of samples and genes. The first half of the samples is one group."""

    counts: Array
    samples: Array
    genes: Array

    @property
    def groups(self) -> pd.Categorical:
        return pd.Categorical.from_codes(np.repeat([0, 1], len(self.samples) // 2), GROUPS)


class NullSource:
    """The samples that have counts, and the genes to draw from."""

    def __init__(
        self, adata: AnnData, layer: str | None, use_raw: bool, mask_var: MaskVar, workers: Workers
    ) -> None:
        self.counts = read_counts(adata, layer, workers, use_raw=use_raw)
        self._samples = np.flatnonzero(self.counts.row_sums)
        self._n_detected = self.counts.by_gene(workers)[1] * allowed_genes(
            adata, mask_var, self.counts
        )

    def pool(self, n_per_group: int, n_genes: int, min_detected: float, labels: str) -> Array:
        """Return the genes that may be drawn, or raise if such a draw is impossible."""
        require_integer("n_per_group", n_per_group, 1)
        require_integer("n_genes", n_genes, 1)
        require_number("min_detected", min_detected, 0, 1)
        require("labels", labels, ("shared", "per_gene"))
        n_samples = len(self._samples)
        if 2 * n_per_group > n_samples:
            raise ValueError(
                f"n_per_group={n_per_group} is too many: {n_samples:,} samples have counts, so the "
                f"most is {n_samples // 2}."
            )
        genes = np.flatnonzero(self._n_detected >= max(min_detected * n_samples - 1e-9, 1))
        if n_genes > len(genes):
            raise ValueError(
                f"n_genes={n_genes} is too many: the most is {len(genes)}, the allowed genes that "
                f"are detected in at least {min_detected:.4g} of the samples (min_detected)."
            )
        require_memory(64.0 * n_per_group * n_genes, "a data set this large", "Draw fewer.")
        return genes

    def draw(
        self,
        n_per_group: int,
        n_genes: int,
        min_detected: float,
        labels: str,
        rng: np.random.Generator,
    ) -> NullData:
        """Draw genes, then samples; runs from one state of `rng` share what they can."""
        genes = np.sort(
            rng.permutation(self.pool(n_per_group, n_genes, min_detected, labels))[:n_genes]
        )
        samples = rng.permutation(self._samples)[: 2 * n_per_group]
        starts, rows, values = self.counts.matrix.block(samples, genes, np.float64)
        counts = sparse.csc_array((values, rows, starts), (len(samples), n_genes)).toarray(
            order="C"
        )
        if labels == "per_gene":
            rng.permuted(counts, axis=0, out=counts)
        return NullData(counts, samples, genes)


def null_dataset(
    adata: AnnData,
    n_per_group: int,
    *,
    n_genes: int = 1000,
    min_detected: float = 0.1,
    labels: Literal["shared", "per_gene"] = "shared",
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = None,
    gene_symbols: str | None = None,
    depth: str | ArrayLike | None = None,
    key_added: str = "group",
    rng: Seed = None,
) -> AnnData:
    """Draw real samples and genes, without replacement, into two arbitrary groups.

    Parameters
    ----------
    adata
        Samples by genes, with raw counts in `X` or in `layer`. Empty samples are never drawn.
    n_per_group, n_genes
        The size of the draw.
    min_detected
        Genes are drawn among those detected in at least this share of all the samples.
    labels
        ``"shared"`` keeps each sample whole, and so the real correlation between genes.
        ``"per_gene"`` shuffles the samples anew for each gene, which removes it.
    layer, use_raw, mask_var, gene_symbols, depth
        As in :func:`sc_coexpr.tl.coexpression`.
    key_added
        The name of the column of groups. It must not be one of your own columns.
    rng
        A seed or a Generator.

    Returns
    -------
    A new AnnData, sparse if `adata` is, with ``obs["group"]`` (A or B) and ``obs["null_depth"]``.
    With shared labels it keeps the samples' names, columns and depths. With ``"per_gene"`` a row is
    no real sample, and its depth is its sum.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> scx.tl.null_dataset(scx.datasets.pbmc(), 40, n_genes=300, rng=0).shape
    (80, 300)
    """
    adata = readable(adata, gene_symbols)
    group = Slot("obs", key_added)
    require_free(adata, NULL, key_added, [group, NULL_DEPTH.depth] if labels == "shared" else [])
    with Workers() as workers:
        source = NullSource(adata, layer, use_raw, mask_var, workers)
        data = source.draw(n_per_group, n_genes, min_detected, labels, np.random.default_rng(rng))
        if labels == "shared":
            obs = adata.obs.iloc[data.samples].copy()
            depths = read_depth(adata, depth, source.counts, workers).values[data.samples]
        else:
            obs = pd.DataFrame(index=[f"sample_{i}" for i in range(len(data.samples))])
            depths = data.counts[:, gene_flags(adata.var.iloc[data.genes])].sum(axis=1)
        matrix = source.counts.container(data.counts.astype(source.counts.matrix.dtype))
        result = AnnData(matrix, obs=obs, var=adata.var.iloc[data.genes].copy())
        sums = sums_of(read_counts(result, None, workers), workers)
    hand_on(adata, result)
    recorded = depth_values(result, NULL_DEPTH.depth.name, None, depths, sums)
    fill_new(result, NULL, key_added, {group: data.groups, **recorded})
    return result
