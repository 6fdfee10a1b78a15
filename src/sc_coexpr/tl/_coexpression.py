"""The co-expression network of an AnnData."""

from collections.abc import Iterable
from functools import partial
from typing import Literal, get_args

from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata import logger
from .._anndata.lazy import updatable, writable
from .._anndata.names import (
    Message,
    require,
)
from .._anndata.read.counts import read_counts
from .._anndata.read.depth import read_depth
from .._anndata.read.designs import Request, drop_small_groups, plan_designs
from .._anndata.read.genes import named_genes
from .._anndata.read.groups import (
    Columns,
    CovariateColumns,
    column_names,
    read_covariates,
    read_groups,
)
from .._anndata.read.screening import ScreenedDesign, screen_designs
from .._anndata.read.selection import (
    MaskVar,
    allowed_genes,
    gene_levels,
    recorded_mask,
)
from .._anndata.store.network import (
    PackedNetwork,
    choose_store,
    claim_networks,
    write_networks,
)
from .._runtime.types import Flavor
from .._runtime.workers import Workers
from ..stats._estimators import ESTIMATORS
from ..stats.network.estimator import Recipe, estimate_networks
from ..stats.network.finish import Options
from ..stats.network.genes import MAX_PASSES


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
    store: Literal["all", "edges"] | None = None,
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
        expression, and is the choice for UMI counts. ``"rank"`` (after Yoon et al. 2020) asks
        whether a cell that ranks high for one gene ranks high for the other. It assumes no count
        model, so it suits read counts too, but counting noise draws it toward 0 for weak genes.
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
        it is the row sums; if genes were cut, a stored total or the row sums of `.raw`.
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
    correct_depth
        Take out the error that all genes share through the depth, as any sum of counts has, and
        leave out cells that are like no others. False uses the cells and depths as they are given,
        as the original flavor always does.
    shrink
        Whether to pull each estimate toward what the genes' other correlations suggest, so that a
        few odd cells cannot move it. That is the default, but for the original flavor. True also
        keeps the plain estimates beside them. The p-values do not depend on it.
    se
        Also compute the plain estimates and their standard errors. For ``"cscore"`` only.
    store
        ``"all"`` pairs, or ``"edges"``: the pairs up to a false discovery rate of 10%, and a
        summary that gives the shrunk estimate of the rest. By default it is ``"edges"`` for shrunk
        networks by group, and where all pairs would not fit in memory. Targets keep all.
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
        float32: dense if every gene was tested, CSR otherwise. With ``store="edges"`` they hold
        each kept pair once.
    ``varp["coexpr_unshrunk"]``, ``varp["coexpr_se"]``
        The plain estimates, with ``shrink=True`` or `se`, and their errors.
    ``varm["coexpr_factors"]``
        What the genes of a shrunk network share.
    ``var["coexpr_weight"]``
        Each gene's weight in the false discovery rate, in the calibrated flavor.
    ``var["coexpr_biological_share"]``
        The share of a gene's variance that is not Poisson counting noise. Near 0, the data say
        little about its correlations.
    ``var["coexpr_tested"]``
        The genes that were tested.
    ``var["coexpr_undefined"]``
        Tested genes with no variance to correlate (for CS-CORE, none beyond Poisson noise). Their
        unshrunk estimates are stored as 0; their tests stand.
    ``obsm["coexpr_depth"]``
        The depth before its correction.
    ``uns["coexpr"]``
        The parameters, the source of the depth and its correction, and the table of adjusted
        p-values.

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
    if store is not None:
        require("store", store, ("all", "edges"))
    calibrated = flavor == "calibrated"
    shrunk, corrects = calibrated if shrink is None else bool(shrink), calibrated and correct_depth
    # An interval is about the plain estimate, so it needs that too.
    options = Options(flavor, shrunk, not shrunk or bool(shrink or se), bool(se))
    groups, columns = read_groups(adata, groupby), read_covariates(adata, covariates)
    is_target = None if targets is None else named_genes(adata, targets)
    _check_combination(method, recipe, options, columns)
    skipped = drop_small_groups(groups)
    matrices = ["unshrunk"] * (shrunk and options.keeps_plain) + ["se"] * options.se
    figures = ["weight"] * calibrated + ["target"] * (targets is not None)
    claim = claim_networks(adata, key_added, groups, matrices, figures, factors=shrunk)
    with Workers(n_jobs) as workers:
        counts = read_counts(adata, layer, workers, use_raw=use_raw)
        request = Request(
            allowed_genes(adata, mask_var, counts),
            n_top_genes,
            is_target,
            partial(columns.of, find_labels=calibrated, takes_numbers=recipe.covariates == "any"),
            recipe.keeps_empty_cells,
        )
        depths = read_depth(adata, depth, counts, workers)
        levels = gene_levels(counts, list(groups.values()), depths.values, workers)
        planned, levels = plan_designs(adata, groups, depths.values, levels, request, skipped)
        designs = list(planned.values())
        n_entries = [
            own[1, design.genes].sum() for own, design in zip(levels, designs, strict=True)
        ]
        options = choose_store(
            store, designs, () not in planned, counts, n_entries, recipe, options
        )
        screened = [ScreenedDesign.unchanged(design) for design in designs]
        if corrects:
            screened = screen_designs(adata, counts, depths, designs, levels, workers)
        used = [each.design for each in screened]
        networks = {}
        for label, (_, record), network in zip(
            planned,
            screened,
            estimate_networks(recipe, counts.matrix, used, n_entries, options, workers),
            strict=True,
        ):
            record["n_cells"] = len(planned[label].cells)
            networks[label] = PackedNetwork.of(
                network, planned[label], adata.n_vars, record, workers
            )
            if not network.diagnostics["converged"]:
                # No warning: it is common in sparse genes, and any weights are valid.
                logger.info("Some gene variances had not settled after %d passes.", MAX_PASSES)
    params = {
        "method": method,
        "flavor": flavor,
        "correct_depth": bool(corrects),
        "shrink": shrunk,
        "se": options.se,
        "store": options.store,
        "layer": layer,
        "use_raw": bool(use_raw),
        "mask_var": recorded_mask(mask_var),
        "n_top_genes": n_top_genes,
        "depth": depths.source,
        "groupby": column_names(adata, groupby) or None,
        "covariates": column_names(adata, covariates) or None,
    }
    result = writable(adata, copy=copy)
    write_networks(result, claim, networks, depths.values, params)
    return result if copy else None


def _check_combination(
    method: str,
    recipe: Recipe,
    options: Options,
    covariates: CovariateColumns,
) -> None:
    adjusted = bool(covariates.factors or covariates.numbers)
    has_errors = {"always": True, "without covariates": not adjusted}.get(recipe.standard_errors)
    if options.se and not has_errors:
        cause = f"The {options.flavor} {method} recipe has no standard errors"
        cause += "." if recipe.standard_errors == "never" else " with covariates."
        raise ValueError(Message(cause, "Leave out se.", "Leave out --se."))
    if adjusted and recipe.covariates == "none":
        raise ValueError(
            f"The {options.flavor} {method} recipe has no covariates. Use the default flavor."
        )
