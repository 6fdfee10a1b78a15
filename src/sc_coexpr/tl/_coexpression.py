"""The co-expression network of an AnnData."""

from collections.abc import Iterable, Sized
from typing import get_args

import numpy as np
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata import logger
from .._anndata.lazy import updatable, writable
from .._anndata.names import (
    Message,
    TooFewError,
    cause_of,
    listing,
    require,
    require_room,
    require_unique,
)
from .._anndata.read.counts import read_counts
from .._anndata.read.depth import read_depth
from .._anndata.read.genes import named_genes
from .._anndata.read.groups import (
    Columns,
    CovariateColumns,
    column_names,
    read_covariates,
    read_groups,
    title_of,
    warn_of_skipped,
)
from .._anndata.read.screening import ScreenedDesign, screen_designs
from .._anndata.read.selection import (
    MIN_CELLS,
    MaskVar,
    allowed_genes,
    cells_with_depth,
    gene_levels,
    make_design,
    recorded_mask,
    top_genes,
)
from .._anndata.store.network import PackedNetwork, check_size, claim_networks, write_networks
from .._counts.bands import arrange
from .._runtime.types import Array, Flavor
from .._runtime.workers import Workers
from ..stats._estimators import ESTIMATORS
from ..stats.network.design import Design
from ..stats.network.estimator import Recipe, estimate_network
from ..stats.network.finish import Options
from ..stats.network.genes import MAX_PASSES

MIN_DETECTED_IN_GROUP = 3


def coexpression(
    adata: AnnData,
    method: str = "cscore",
    *,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = None,
    gene_symbols: str | None = None,
    n_top_genes: int | None = 5000,
    depth: str | ArrayLike | None = None,
    groupby: Columns = None,
    covariates: Columns = None,
    targets: str | Iterable[str] | None = None,
    flavor: Flavor = "calibrated",
    correct_depth: bool = True,
    shrink: bool | None = None,
    se: bool = False,
    key_added: str = "coexpr",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Estimate and test the correlation of every pair of genes, free of sequencing depth.

    Run it on one cell type, or with `groupby`: a mixture mostly shows its types' markers. Read the
    result with :func:`sc_coexpr.get.edges`, :func:`sc_coexpr.get.matrix` or
    :func:`sc_coexpr.pl.heatmap`.

    Parameters
    ----------
    adata
        Cells by genes, with raw counts in `X`, in `layer` or in `.raw`.
    method
        ``"cscore"`` (Su et al. 2023) estimates the Pearson correlation of the underlying
        expression, and is the choice for UMI counts. ``"rank"`` (after Yoon et al. 2020) maps
        Kendall's tau to a latent correlation. It assumes no count model, so it suits read counts
        too, but counting noise draws it toward 0 for weakly expressed genes.
    layer
        The layer that holds the counts; by default, `X`.
    use_raw
        Take the counts from `.raw`. If that has more genes, all of them count toward the depth,
        and those in `var` are tested; to test the others, run on ``adata.raw.to_adata()``.
    mask_var
        The genes to choose from: a boolean column of `var`, a boolean array, or gene names.
        Features that ``var["feature_types"]`` marks as not Gene Expression must be named.
    gene_symbols
        A column of `var` by which genes are named, in place of `var_names`.
    n_top_genes
        How many of them to test, by highest mean of count / depth. None takes all that are
        detected.
    depth
        Each cell's total over all genes: a column of `obs`, an array, or ``"row_sums"``. By default
        it is the row sums; if genes were evidently cut, a stored total or the row sums of `.raw`.
        ``"robust"`` is that without the ten most abundant genes, whose own variation would
        otherwise show as edges.
    groupby
        One or several columns of `obs`. Each group gets its own genes and network, which the
        getters read with ``group=``. A gene must be detected in 3 of the group's cells, and a group
        of under 10 cells is skipped, with a warning.
    covariates
        Columns of `obs` whose effects to take out, such as donor or batch. Numbers with few
        distinct values count as labels, except in the original flavor. Other numbers are
        quantities, which only ``"cscore"`` takes.
    targets
        Test these genes against every allowed and detected gene, whatever `n_top_genes` is.
        Adjusted p-values are over those pairs, and the getters return that rectangle.
    flavor
        ``"calibrated"`` is the statistically sound version. ``"original"`` is the authors' recipe,
        number for number; on sparse counts it reports false edges.
    shrink
        Replace the estimates by empirical-Bayes ones, which have a fraction of the error unless the
        data are deep. The p-values stay as they are.
    se
        Also compute the standard error of each unshrunk estimate. For ``"cscore"`` only.
    key_added
        The name of the result.
    n_jobs
        Threads; by default, all the cores that the process may use. Results do not depend on it.
    copy
        Return a changed copy, and leave `adata` alone.

    Returns
    -------
    None, or the copy. With the default key, it sets:

    ``varp["coexpr"]``, ``varp["coexpr_z"]``
        The estimates, and the signed z whose two-sided normal tail is the p-value. They are
        float32: dense if every gene was tested, CSR otherwise.
    ``varp["coexpr_unshrunk"]``, ``varp["coexpr_se"]``
        With `shrink`, and with `se`.
    ``var["coexpr_biological_share"]``
        The share of a gene's variance that is not Poisson counting noise. Near 0, the data say
        little about its correlations.
    ``var["coexpr_tested"]``
        The genes that were tested.
    ``var["coexpr_undefined"]``
        Tested genes with no variance to correlate (for CS-CORE, none beyond Poisson noise). Their
        unshrunk estimates are stored as 0; their tests stand.
    ``obsm["coexpr_depth"]``
        The depth that was used.
    ``uns["coexpr"]``
        The parameters, the source of the depth, and the table of adjusted p-values.

    With `groupby`, each group has slots of its own, which are meant for the getters.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> scx.tl.coexpression(adata, n_top_genes=100)
    >>> scx.get.matrix(adata).shape
    (100, 100)
    """
    adata = updatable(adata, gene_symbols, copy=copy)
    require("method", method, ESTIMATORS)
    require("flavor", flavor, get_args(Flavor))
    recipe = ESTIMATORS[method].recipes[flavor]
    calibrated = flavor == "calibrated"
    shrunk = calibrated if shrink is None else bool(shrink)
    # An interval is about the plain estimate, so it needs that too.
    options = Options(flavor, shrunk, not shrunk or bool(shrink or se), bool(se))
    corrects = bool(correct_depth) and calibrated
    groups, columns = read_groups(adata, groupby), read_covariates(adata, covariates)
    is_target = None if targets is None else named_genes(adata, targets)
    _check_combination(method, recipe, options, columns)
    # Small groups go at once: thousands of them would each take room for sums by gene.
    small = [label for label, cells in groups.items() if label and len(cells) < MIN_CELLS]
    skipped = [f"{title_of(label)!r} (Too few cells: {len(groups.pop(label))})" for label in small]
    _require_any(groups, skipped)
    matrices = ["unshrunk"] * (shrunk and options.keeps_plain) + ["se"] * options.se
    figures = ["weight"] * calibrated + ["target"] * (targets is not None)
    claim = claim_networks(adata, key_added, groups, matrices, figures)
    with Workers(n_jobs) as workers:
        counts = read_counts(adata, layer, workers, use_raw=use_raw)
        allowed = allowed_genes(adata, mask_var, counts)
        depths, depth_source = given_depth = read_depth(adata, depth, counts, workers)

        def design_for(cells: Array, level: Array, common: Array) -> Design:
            cells = cells_with_depth(depths, cells, keep_empty=recipe.keeps_empty_cells)
            own_covariates = columns.of(
                cells, find_labels=calibrated, takes_numbers=recipe.covariates == "any"
            )
            usable = allowed if is_target is None else allowed | is_target
            n_genes = n_top_genes if is_target is None else None
            genes = top_genes(level, usable & common, n_genes)
            require_unique(adata.var_names[genes])
            if is_target is not None and not is_target[genes].any():
                raise TooFewError(f"No target is detected: {listing(adata.var_names[is_target])}.")
            return make_design(adata, cells, genes, depths, own_covariates, is_target)

        designs, n_entries = {}, []
        levels = gene_levels(counts, list(groups.values()), depths, workers)
        for (label, cells), (level, n_detected) in zip(groups.items(), levels, strict=True):
            try:
                designs[label] = design_for(
                    cells, level, n_detected >= (MIN_DETECTED_IN_GROUP if label else 1)
                )
                n_entries.append(n_detected[designs[label].genes].sum())
            except TooFewError as error:
                if not label:
                    raise
                skipped.append(f"{title_of(label)!r} ({cause_of(error).rstrip('.')})")
        _require_any(designs, skipped)
        check_size(designs.values(), adata.n_vars, 2 + len(matrices), 2 * options.se)
        if is_target is not None and () in designs:
            undetected = np.setdiff1d(np.flatnonzero(is_target), designs[()].genes)
            warn_of_skipped("targets that are never detected", adata.var_names[undetected].tolist())
        warn_of_skipped("groups", skipped)

        subject = f"the {flavor} {method} flavor on {max(n_entries):,.0f} non-zeros"
        advice = "Use the default flavor, or fewer genes."
        require_room(recipe.bytes_per_nonzero * max(n_entries), subject, advice, advice)
        ordered = recipe.compares_neighbours or any(d.covariates for d in designs.values())
        screened = [ScreenedDesign.unchanged(design) for design in designs.values()]
        if corrects:
            own_levels = levels[[label in designs for label in groups]]
            screened = screen_designs(
                adata, counts, given_depth, [*designs.values()], own_levels, workers
            )
        wanted = [(each.design.cells, each.design.genes) for each in screened]
        networks, chosen = {}, arrange(counts.matrix, wanted, n_entries, workers, ordered=ordered)
        for done, (label, design) in enumerate(designs.items(), 1):
            used, record = screened[done - 1]
            network = estimate_network(recipe, chosen[done - 1], used, options, workers)
            record["n_cells"] = len(design.cells)
            networks[label] = PackedNetwork.of(network, design, adata.n_vars, record, workers)
            if not network.diagnostics.get("converged", True):
                # No warning: it is common in sparse genes, and any weights are valid.
                logger.info("Some gene variances had not settled after %d passes.", MAX_PASSES)
            workers.show("groups", done, len(designs))
    params = {
        "method": method,
        "flavor": flavor,
        "correct_depth": corrects,
        "shrink": shrunk,
        "se": options.se,
        "layer": layer,
        "use_raw": bool(use_raw),
        "mask_var": recorded_mask(mask_var),
        "n_top_genes": n_top_genes,
        "depth": depth_source,
        "groupby": column_names(adata, groupby) or None,
        "covariates": column_names(adata, covariates) or None,
    }
    result = writable(adata, copy=copy)
    write_networks(result, claim, networks, depths, params)
    return result if copy else None


def _require_any(groups: Sized, skipped: list[str]) -> None:
    if not len(groups):
        raise ValueError(f"No group can be tested: {'; '.join(skipped[:5])}.")


def _check_combination(
    method: str,
    recipe: Recipe,
    options: Options,
    covariates: CovariateColumns,
) -> None:
    adjusted = bool(covariates.factors or covariates.numbers)
    if options.se and recipe.standard_errors not in (
        "always",
        not adjusted and "without covariates",
    ):
        cause = f"The {options.flavor} {method} recipe has no standard errors"
        cause += "." if recipe.standard_errors == "never" else " with covariates."
        raise ValueError(Message(cause, "Leave out se.", "Leave out --se."))
    if adjusted and recipe.covariates == "none":
        raise ValueError(
            f"The {options.flavor} {method} recipe has no covariates. Use the default flavor."
        )
