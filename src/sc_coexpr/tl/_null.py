"""Real counts in two groups that do not differ."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata.lazy import readable
from .._anndata.names import require, require_integer, require_number
from .._anndata.read.counts import read_counts
from .._anndata.read.depth import read_depth
from .._anndata.read.genes import gene_flags
from .._anndata.read.groups import Columns, read_groups
from .._anndata.read.selection import MaskVar, allowed_genes
from .._anndata.store.effects import GROUPS
from .._anndata.store.layout.layers import NULL, NULL_DEPTH
from .._anndata.store.layout.slot import Slot
from .._anndata.store.recorded import depth_values, sums_of
from .._anndata.store.slots import fill_new, hand_on, require_free
from .._runtime.memory import require_memory
from .._runtime.random import Seed
from .._runtime.types import Array
from .._runtime.workers import Workers, run_single_threaded


class Draw(NamedTuple):
    """The size and kind of a null data set; `null_dataset` defines the fields."""

    n_per_group: int
    n_genes: int
    min_detected: float
    labels: str
    n_cells: int | None = None


class NullData(NamedTuple):
    """Some rows and genes of the real counts, in two groups."""

    counts: Array
    rows: Array
    genes: Array
    groups: pd.Categorical
    donors: Array | None
    """If donors were drawn, the number of each row's, in ascending order."""


class NullSource:
    """The rows that have counts, any donors that they belong to, and the genes to draw from."""

    def __init__(
        self,
        adata: AnnData,
        sample_key: Columns,
        layer: str | None,
        use_raw: bool,
        mask_var: MaskVar,
        workers: Workers,
    ) -> None:
        donors = None if sample_key is None else list(read_groups(adata, sample_key).values())
        self.counts = read_counts(adata, layer, workers, use_raw=use_raw)
        filled = self.counts.row_sums > 0
        self._rows = np.flatnonzero(filled)
        self._donors = donors and [rows[filled[rows]] for rows in donors if filled[rows].any()]
        self._n_detected = self.counts.by_gene(workers)[1] * allowed_genes(
            adata, mask_var, self.counts
        )

    def pool(self, draw: Draw) -> Array:
        """Return the genes that may be drawn, or raise if such a draw is impossible."""
        n_per_group, n_genes, min_detected, labels, n_cells = draw
        require_integer("n_per_group", n_per_group, 1)
        require_integer("n_genes", n_genes, 1)
        require_number("min_detected", min_detected, 0, 1)
        require("labels", labels, ("shared", "per_gene"))
        if n_cells is not None:
            require_integer("n_cells", n_cells, 1)
        if self._donors is None and n_cells is not None:
            raise ValueError(
                "n_cells is the number of cells of each donor, so it needs sample_key."
            )
        if self._donors is not None and labels == "per_gene":
            raise ValueError("labels='per_gene' would break up the donors of sample_key.")
        n_samples = len(self._rows if self._donors is None else self._donors)
        if 2 * n_per_group > n_samples:
            raise ValueError(
                f"n_per_group={n_per_group} is too many: {n_samples:,} samples have counts, so the "
                f"most is {n_samples // 2}."
            )
        genes = np.flatnonzero(self._n_detected >= max(min_detected * len(self._rows) - 1e-9, 1))
        if n_genes > len(genes):
            raise ValueError(
                f"n_genes={n_genes} is too many: the most is {len(genes)}, the allowed genes that "
                f"are detected in at least {min_detected:.2%} of the cells (min_detected)."
            )
        require_memory(32.0 * self.most_entries(draw), "a data set this large", "Draw fewer.")
        return genes

    def most_entries(self, draw: Draw) -> int:
        """Return the size of the largest data set that can be drawn."""
        n_rows = 2 * draw.n_per_group
        if self._donors is not None:
            n_rows = sum(sorted(len(rows[: draw.n_cells]) for rows in self._donors)[-n_rows:])
        return n_rows * draw.n_genes

    def draw(self, draw: Draw, rng: np.random.Generator) -> NullData:
        """Draw genes, then samples; runs from one state of `rng` share what they can."""
        genes, n_samples = (
            np.sort(rng.permutation(self.pool(draw))[: draw.n_genes]),
            2 * draw.n_per_group,
        )
        if self._donors is None:
            rows, samples = rng.permutation(self._rows)[:n_samples], np.arange(n_samples)
        else:
            chosen = rng.permutation(len(self._donors))[:n_samples]
            parts = [rng.permutation(self._donors[each])[: draw.n_cells] for each in chosen]
            rows, samples = np.concatenate(parts), np.repeat(range(n_samples), [*map(len, parts)])
        taken = run_single_threaded(self.counts.matrix.take, rows, genes)
        counts = taken.astype(np.float64).toarray()
        if draw.labels == "per_gene":
            rng.permuted(counts, axis=0, out=counts)
        groups = pd.Categorical.from_codes(samples // draw.n_per_group, GROUPS)
        return NullData(counts, rows, genes, groups, None if self._donors is None else samples)


def null_dataset(
    adata: AnnData,
    n_per_group: int,
    *,
    n_genes: int = 1000,
    min_detected: float = 0.1,
    labels: Literal["shared", "per_gene"] = "shared",
    sample_key: Columns = None,
    n_cells: int | None = None,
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
    sample_key
        A column of `obs` that names each cell's donor. Then `n_per_group` counts donors, and all
        of a donor's cells go to one group.
    n_cells
        With `sample_key`, the most cells to draw from a donor; by default, all.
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
        source = NullSource(adata, sample_key, layer, use_raw, mask_var, workers)
        data = source.draw(
            Draw(n_per_group, n_genes, min_detected, labels, n_cells), np.random.default_rng(rng)
        )
        if labels == "shared":
            obs = adata.obs.iloc[data.rows].copy()
            depths = read_depth(adata, depth, source.counts, workers).values[data.rows]
        else:
            obs = pd.DataFrame(index=[f"sample_{i}" for i in range(len(data.rows))])
            depths = data.counts[:, gene_flags(adata.var.iloc[data.genes])].sum(axis=1)
        matrix = source.counts.container(data.counts.astype(source.counts.matrix.dtype))
        result = AnnData(matrix, obs=obs, var=adata.var.iloc[data.genes].copy())
        sums = sums_of(read_counts(result, None, workers), workers)
    hand_on(adata, result)
    recorded = depth_values(result, NULL_DEPTH.depth.name, None, depths, sums)
    fill_new(result, NULL, key_added, {group: data.groups, **recorded})
    return result
