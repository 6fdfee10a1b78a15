"""Differential expression of known size, thinned into real counts."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata.lazy import updatable, writable
from .._anndata.names import require_number
from .._anndata.read.counts import read_counts
from .._anndata.read.depth import read_depth
from .._anndata.read.selection import MaskVar, allowed_genes, recorded_mask
from .._anndata.store.effects import (
    claim_effects,
    design_of,
    effect_values,
    given_effects,
    read_design,
    two_groups,
)
from .._anndata.store.thinned import thinned_layer
from .._runtime.random import Seed, recorded_seed
from .._runtime.workers import Workers
from ..stats.de.thinning import Thinning, is_distribution, random_effects


def inject_de_signal(
    adata: AnnData,
    *,
    groupby: str | None = None,
    design: ArrayLike | pd.DataFrame | None = None,
    null_fraction: float = 0.9,
    effect_sd: float = 1.0,
    effects: Any = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = None,
    gene_symbols: str | None = None,
    depth: str | ArrayLike | None = None,
    key_added: str = "de",
    rng: Seed = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Add log2 fold changes of known size to real counts, by binomial thinning (Gerard 2020).

    A gene with effect β is thinned by 2^−|β| in the group where it is to be lower. Other genes are
    untouched, and all keep their real noise and correlation.

    Parameters
    ----------
    adata
        Samples by genes, with raw counts in `X` or in `layer`. They are not changed.
    groupby
        A column of `obs` with two levels; effects are of the second over the first. By default the
        samples are split at random into equal groups A and B.
    design
        In place of groups, any numeric matrix X of samples by terms. With effects B, a count is
        kept with probability 2^(X B − the gene's largest X B).
    null_fraction, effect_sd
        Of the G genes that are detected and allowed, exactly ``round(G * (1 - null_fraction))``
        get a normal effect, with mean 0 and that standard deviation.
    effects
        A SciPy distribution to draw from in place of the normal. Or the effects themselves: a dict
        or Series by gene name, or an array, for the groups or the design's last column; or a
        DataFrame of genes by design columns.
    mask_var
        The genes that may get a random effect.
    layer, use_raw, gene_symbols, depth, n_jobs, copy
        As in :func:`sc_coexpr.tl.coexpression`.
    key_added
        The name of the new layer, and the prefix of the other results.
    rng
        A seed or a Generator.

    Returns
    -------
    None, or the copy. With the default key, it sets:

    ``layers["de"]``, ``obs["de_depth"]``
        The new counts, sparse if the old ones are, and the depth that belongs to them.
    ``obs["de_group"]``
        The groups, unless there is a `design`.
    ``var["de_effect"]``
        The log2 effect of the groups or of the last column; 0 for null genes.
    ``obsm["de_design"]``, ``varm["de_effects"]``
        X, which :func:`sc_coexpr.stats.voom_test` takes, and B. If X has no intercept, it gains one
        as its first column; if it has a flag for each group, the intercept replaces the first.
    ``uns["de"]``
        The parameters.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> scx.tl.inject_de_signal(adata, null_fraction=0.8, rng=0)
    >>> int((adata.var["de_effect"] != 0).sum())
    153
    """
    adata = updatable(adata, gene_symbols, copy=copy)
    claim = claim_effects(adata, key_added, layer, groupby, has_groups=design is None)
    require_number("null_fraction", null_fraction, 0, 1)
    require_number("effect_sd", effect_sd, 0)
    if groupby is not None and design is not None:
        raise ValueError("Pass groupby or design, not both.")
    generator = np.random.default_rng(rng)
    groups = two_groups(adata, groupby, generator) if design is None else None
    terms = read_design(adata, design if groups is None else design_of(groups))
    with Workers(n_jobs) as workers:
        counts = read_counts(adata, layer, workers, use_raw=use_raw)
        depths, source = read_depth(adata, depth, counts, workers)
        if is_random := effects is None or is_distribution(effects):
            eligible = allowed_genes(adata, mask_var, counts) & (counts.by_gene(workers)[1] > 0)
            law = effect_sd if effects is None else effects
            values = random_effects(eligible, null_fraction, law, generator)[:, None]
        else:
            values = given_effects(adata, effects, terms.columns)
        if not np.isfinite(values).all():
            raise ValueError("effects must be finite numbers.")
        values = np.pad(values, [(0, 0), (terms.shape[1] - values.shape[1], 0)])
        matrix = terms.to_numpy(copy=True)
        thinning = Thinning(design=matrix, effects=values)
        new = thinned_layer(counts, depths, thinning, generator, workers)
    params = {
        "groupby": groupby,
        "effects": "normal" if effects is None else "distribution" if is_random else "given",
        "null_fraction": null_fraction if is_random else None,
        "effect_sd": effect_sd if effects is None else None,
        "layer": layer,
        "use_raw": bool(use_raw),
        "mask_var": recorded_mask(mask_var),
        "depth": source,
        "rng": recorded_seed(rng),
    }
    result = writable(adata, copy=copy)
    new.write(result, claim, params, effect_values(adata, claim, groups, matrix, values))
    return result if copy else None
