"""Differential expression of known size, thinned into real counts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata.lazy import updatable, writable
from .._anndata.names import require_number
from .._anndata.read.counts import Counts, read_counts
from .._anndata.read.depth import read_depth
from .._anndata.read.groups import Columns, column_names, read_groups
from .._anndata.read.selection import MaskVar, allowed_genes, recorded_mask
from .._anndata.store.effects import (
    GROUPS,
    claim_effects,
    design_of,
    effect_values,
    given_effects,
    read_design,
    two_groups,
)
from .._anndata.store.layout.layers import factor_slot
from .._anndata.store.thinned import thinned_layer
from .._runtime.random import Seed, recorded_seed
from .._runtime.types import Array
from .._runtime.workers import Workers
from ..stats.de.confounding import N_FACTOR_GENES, confounded_groups, leading_factors
from ..stats.de.thinning import Thinning, balanced_groups, is_distribution, random_effects


def inject_de_signal(
    adata: AnnData,
    *,
    groupby: str | None = None,
    design: ArrayLike | pd.DataFrame | None = None,
    sample_key: Columns = None,
    confounding: float | Sequence[float] = 0.0,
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
    sample_key
        A column of `obs` that names each cell's donor. The random split is then of whole donors.
    confounding
        Let the random split follow the data's leading principal component, as a real design may
        follow a batch: from 0, not at all, to 1, a split at its median. It is the correlation of
        that component with a hidden normal, whose median divides the groups. Several numbers are
        for as many components.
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
    ``obsm["de_factors"]``
        With `confounding`, the principal components; with `sample_key`, those of the donors.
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
    strengths, donors = _checked_confounding(confounding), _donors(adata, sample_key)
    if (strengths.any() or donors) and not (groupby is None and design is None):
        raise ValueError(
            "sample_key and confounding steer a random split, so they cannot go with groupby or "
            "design."
        )
    claim.add([factor_slot(key_added)] * bool(strengths.any()))
    generator, factors = np.random.default_rng(rng), None
    groups = None if groupby is None else two_groups(adata, groupby)
    with Workers(n_jobs) as workers:
        counts = read_counts(adata, layer, workers, use_raw=use_raw)
        depths, source = read_depth(adata, depth, counts, workers)
        if groups is None and design is None:
            groups, factors = _random_split(counts, depths, donors, strengths, generator, workers)
        terms = read_design(adata, design if groups is None else design_of(groups))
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
        "sample_key": column_names(adata, sample_key) or None,
        "confounding": strengths if np.ndim(confounding) else float(strengths[0]),
        "effects": "normal" if effects is None else "distribution" if is_random else "given",
        "null_fraction": null_fraction if is_random else None,
        "effect_sd": effect_sd if effects is None else None,
        "layer": layer,
        "use_raw": bool(use_raw),
        "mask_var": recorded_mask(mask_var),
        "depth": source,
        "rng": recorded_seed(rng),
    }
    truth = effect_values(adata, claim, groups, matrix, values)
    if factors is not None:
        truth[factor_slot(key_added)] = factors
    result = writable(adata, copy=copy)
    new.write(result, claim, params, truth)
    return result if copy else None


def _checked_confounding(confounding: float | Sequence[float]) -> Array:
    values = np.ravel(confounding)
    for value in values if len(values) else [confounding]:
        require_number("confounding", value, -1, 1)
    if values @ values > 1 + 1e-9:
        raise ValueError("The squares of confounding must add up to at most 1.")
    return values.astype(np.float64)


def _donors(adata: AnnData, sample_key: Columns) -> list[Array]:
    """Return the cells of each donor, if there are donors."""
    if sample_key is None:
        return []
    donors = list(read_groups(adata, sample_key).values())
    if n_missing := adata.n_obs - sum(map(len, donors)):
        raise ValueError(f"sample_key is missing for {n_missing:,} cells. Drop them first.")
    if len(donors) < 2:
        raise ValueError("sample_key names one donor, and two groups need at least 2.")
    return donors


def _random_split(
    counts: Counts,
    depth: Array,
    donors: list[Array],
    confounding: Array,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[pd.Categorical, Array | None]:
    """Split the cells, or any whole donors, in two. Also return any factors that this follows."""
    sample_of = np.arange(len(depth))
    for number, cells in enumerate(donors):
        sample_of[cells] = number
    if not confounding.any():
        codes = balanced_groups(len(donors) or len(depth), rng)
        return pd.Categorical.from_codes(codes[sample_of], GROUPS), None
    totals = counts.by_gene(workers)[0] * counts.is_gene
    if not (totals.any() and depth.any()):
        raise ValueError("There are no counts, so there is no factor to confound the groups with.")
    genes = np.sort(np.argsort(-totals, kind="stable")[: min(N_FACTOR_GENES, np.sum(totals > 0))])
    if donors:
        matrix = counts.matrix.summaries(donors, np.ones(len(depth)), workers)[:, 0, genes]
    else:
        matrix = counts.matrix.take(sample_of, genes, workers)
    factors = leading_factors(matrix, np.bincount(sample_of, depth), len(confounding))
    codes = confounded_groups(factors, confounding, rng)
    return pd.Categorical.from_codes(codes[sample_of], GROUPS), factors[sample_of]
