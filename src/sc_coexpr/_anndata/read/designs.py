"""The cells and genes of each network that a call asks for."""

from collections.abc import Callable, Sized
from typing import NamedTuple

import numpy as np
from anndata import AnnData

from ..._runtime.types import Array
from ...stats.network.covariates import Covariates
from ...stats.network.design import Design
from ..names import TooFewError, cause_of, listing, require_unique
from .groups import Label, title_of, warn_of_skipped
from .selection import MIN_CELLS, cells_with_depth, make_design, top_genes

MIN_DETECTED_IN_GROUP = 3


class Request(NamedTuple):
    """What to test in each group."""

    allowed: Array
    n_top_genes: int | None
    targets: Array | None
    covariates: Callable[[Array], Covariates | None]
    """Gives those of some cells."""
    keeps_empty_cells: bool


def drop_small_groups(groups: dict[Label, Array]) -> list[str]:
    """Remove the groups of too few cells, and say why. Their sums by gene would fill memory."""
    small = [label for label, cells in groups.items() if label and len(cells) < MIN_CELLS]
    skipped = [f"{title_of(label)!r} (Too few cells: {len(groups.pop(label))})" for label in small]
    _require_any(groups, skipped)
    return skipped


def _require_any(groups: Sized, skipped: list[str]) -> None:
    if not len(groups):
        raise ValueError(f"No group can be tested: {'; '.join(skipped[:5])}.")


def _design(adata: AnnData, cells: Array, depth: Array, level: Array, request: Request) -> Design:
    cells = cells_with_depth(depth, cells, keep_empty=request.keeps_empty_cells)
    covariates, targets = request.covariates(cells), request.targets
    if targets is None:
        genes = top_genes(level, request.allowed, request.n_top_genes)
    else:
        genes = top_genes(level, request.allowed | targets, None)
    require_unique(adata.var_names[genes])
    if targets is not None and not targets[genes].any():
        raise TooFewError(f"No target is detected: {listing(adata.var_names[targets])}.")
    return make_design(adata, cells, genes, depth, covariates, targets)


def plan_designs(
    adata: AnnData,
    groups: dict[Label, Array],
    depth: Array,
    levels: Array,
    request: Request,
    skipped: list[str],
) -> tuple[dict[Label, Design], Array]:
    """Return the design of each group that can be tested, and those groups' `gene_levels`.

    The others are named in a warning, with those that were `skipped` before.
    """
    designs = {}
    for (label, cells), (level, n_detected) in zip(groups.items(), levels, strict=True):
        is_common = n_detected >= (MIN_DETECTED_IN_GROUP if label else 1)
        try:
            designs[label] = _design(adata, cells, depth, level * is_common, request)
        except TooFewError as error:
            if not label:
                raise
            skipped = [*skipped, f"{title_of(label)!r} ({cause_of(error).rstrip('.')})"]
    _require_any(designs, skipped)
    if request.targets is not None and () in designs:
        undetected = np.setdiff1d(np.flatnonzero(request.targets), designs[()].genes)
        warn_of_skipped("targets that are never detected", adata.var_names[undetected].tolist())
    warn_of_skipped("groups", skipped)
    return designs, levels[[label in designs for label in groups]]
