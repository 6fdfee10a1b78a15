"""Whether an object's depth can be corrected, and the record of what was done."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from ..._runtime.types import Array
from ..._runtime.workers import Workers
from ...stats.network.depth.screening import screen
from ...stats.network.design import Design
from .. import logger
from ..names import Message
from .counts import Counts
from .depth import Depth

_LARGEST_PROGRAMME = 500
"""Gene sets are kept under this size by convention, so a larger object is more than one."""
_FEW_GENES = 50
"""One programme of a few dozen genes is then most of them."""
_LIKE_ROW_SUMS = 0.05
"""A depth this close to the row sums, in sd of log, is their sum with a few control probes."""


class ScreenedDesign(NamedTuple):
    """The design to compute with, and the entries of `uns` that say how it came about."""

    design: Design
    record: dict[str, Any]

    @classmethod
    def unchanged(cls, design: Design) -> "ScreenedDesign":
        """Return a design whose cells and depth are to be used as they were given."""
        return cls(design, _record("it was not asked for"))


def _record(
    reason: str, genes: Sequence[str] = (), change: float = 0, n_odd: int = 0
) -> dict[str, Any]:
    correction = {"made": len(genes) > 0, "reason": reason, "genes": np.array(genes, object)}
    return {"depth_correction": {**correction, "depth_change": change}, "n_odd_cells": n_odd}


def _is_own_sum(counts: Counts, depth: Depth) -> bool:
    """Tell whether the depth is, near enough, the sum of the genes at hand."""
    known = (depth.values > 0) & (counts.row_sums > 0)
    ratios = np.log(depth.values[known] / counts.row_sums[known])
    has_all = counts.uncut is None or counts.uncut.is_gene.sum() == counts.is_gene.sum()
    return bool(has_all) and ratios.size > 0 and bool(ratios.std() < _LIKE_ROW_SUMS)


def _reason_to_trust(adata: AnnData, counts: Counts, depth: Depth, is_own_sum: bool) -> str | None:
    """Say why the depth is to be left alone, if it is."""
    n_genes = counts.is_gene.sum()
    if depth.source == "obs['seq_depth']" and not np.array_equal(depth.values, counts.row_sums):
        return "the simulator's depth is exact"
    if n_genes < _LARGEST_PROGRAMME and not is_own_sum:
        return f"{n_genes} genes may all be one programme, so the given depth is the better witness"
    was_cut = adata.raw is not None and adata.raw.n_vars > adata.n_vars
    if n_genes <= (_LARGEST_PROGRAMME if was_cut else _FEW_GENES) and is_own_sum:
        cause = (
            f"The depth is the sum of only {n_genes} genes, so nothing can tell a programme that "
            "most of them share from depth, and its correlations are lost."
        )
        advice = "Keep the other genes and choose these with {}, or pass each cell's total as {}."
        python, command = advice.format("mask_var", "depth"), advice.format("--target", "--depth")
        warnings.warn(Message(cause, python, command), stacklevel=4)
    return None


def screen_designs(
    adata: AnnData,
    counts: Counts,
    depth: Depth,
    designs: Sequence[Design],
    levels: Array,
    workers: Workers,
) -> list[ScreenedDesign]:
    """Correct the depth of designs that share no cell. `levels` are their `gene_levels`."""
    is_own_sum = _is_own_sum(counts, depth)
    reason = _reason_to_trust(adata, counts, depth, is_own_sum)
    results = []
    for each in screen(
        counts.matrix,
        designs,
        levels * counts.is_gene,
        workers,
        depth_kind="trusted" if reason else "row sums" if is_own_sum else "other",
    ):
        genes = adata.var_names[each.design.reference_genes].tolist()
        why = reason or ("" if genes else "too few genes are unrelated to the others")
        logger.info(
            "Depth: %s. Left out %d cells that are like no others.",
            f"left alone, since {why}" if why else f"corrected by {len(genes)} reference genes",
            each.n_odd_cells,
        )
        record = _record(why, genes, each.depth_change, each.n_odd_cells)
        results.append(ScreenedDesign(each.design, record))
    return results
