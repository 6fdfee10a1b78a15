"""The last step of every estimator: from sums to an estimate and a z for each pair."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._pairs.pair_matrix import PairMatrix
from ..._pairs.tiles import Layout, Tile, tiles
from ..._runtime.types import Array, Flavor
from ..._runtime.workers import Workers, spans
from .depth_error import DepthError, fit_depth_error
from .design import Design
from .fdr import FdrTable, normalised_weights
from .genes import GeneFit
from .permutation import PermutationTest
from .shrinkage import GeneScale, Shrinkage, evidence


class Options(NamedTuple):
    """What an estimator is asked for."""

    flavor: Flavor = "calibrated"
    shrink: bool = False
    keeps_plain: bool = True
    """Whether the plain estimate of every pair is wanted, as it must be without `shrink`."""
    se: bool = False


@dataclass
class Network:
    """An estimator's result, for the tested genes in the order in which they were given."""

    matrices: dict[str, Array]
    """By name: "estimate", "z", and any others. With targets, they have those rows alone."""
    fdr: FdrTable
    by_gene: dict[str, Array]
    """"undefined" (no variance to correlate), "biological_share", and any others."""
    diagnostics: dict[str, Any]


class Estimates(NamedTuple):
    """An estimator's plain estimates. Genes are in the order of the layout."""

    plain: Callable[[Tile], Array]
    """Not yet clipped. Unless the options keep them, only those among the leading genes exist."""
    undefined: Array
    scale: Callable[[], GeneScale]
    standard_error: Callable[[Array, Tile], Array] | None = None


class PairStatistics(NamedTuple):
    """How an estimator's sums become its results."""

    storage: dict[str, PairMatrix]
    """Sums whose memory the "z", the "plain" estimates and their "se" take over."""
    test: PermutationTest | Callable[[Tile], Array]
    estimates: Callable[[GeneFit, DepthError], Estimates]
    """Takes the fit of the genes, once that is free of the error."""
    fit: GeneFit | None = None
    """The estimator's own fit of the genes, if it has one."""


def _depth_error(
    test: PermutationTest, layout: Layout, design: Design, fit: GeneFit, workers: Workers
) -> DepthError:
    n_genes, reference = len(layout.order), np.flatnonzero(design.reference[layout.order])
    columns = slice(0, reference[-1] + 1)
    t = np.empty((n_genes, columns.stop), np.float32)

    def fill(tile: Tile) -> None:
        t[tile] = values = test.standardised(tile)
        if tile.on_diagonal:
            values = np.tril(values, -1)
            t[tile] = values + values.T
        elif tile.rows.start < columns.stop:
            t[tile.columns, tile.rows] = values.T

    workers.map(fill, tiles(n_genes, width=columns.stop))
    sensitivity = fit.depth_sensitivity[layout.order] * test.n_cells**0.25
    return fit_depth_error(t.take(reference, axis=1), reference, sensitivity)


def finish_network(
    pairs: PairStatistics, design: Design, fit: GeneFit, options: Options, workers: Workers
) -> Network:
    """Take the depth's error out of the sums, and turn them into z and estimates."""
    z, test, fit = pairs.storage["z"], pairs.test, pairs.fit or fit
    layout, back = z.layout, np.argsort(z.order)
    error, n_cells = DepthError.none(len(back)), float(len(design.cells))
    carrying = fit.n_detected[layout.order]
    if isinstance(test, PermutationTest):
        n_cells, carrying = test.n_cells, test.carrying_cells
        if design.reference.any():
            error = _depth_error(test, layout, design, fit, workers)
            test.take_out(error)
            fit = fit.without_offset(error.offset[back])
    estimates = pairs.estimates(fit, error)
    results = {"z": z, "estimate": PairMatrix(layout) if options.shrink else pairs.storage["plain"]}

    def write_test(tile: Tile) -> None:
        t, own = test(tile) if isinstance(test, PermutationTest) else (test(tile),) * 2
        if options.shrink:
            results["estimate"][tile] = evidence(t, own)
        z.write(tile, own, diagonal=0)

    workers.map(write_test, layout.tiles(all_leading=options.shrink), "testing pairs")
    if options.shrink:
        shrinkage = Shrinkage(results["estimate"], estimates.scale(), n_cells, carrying, workers)
        results |= {"unshrunk": pairs.storage["plain"]} if options.keeps_plain else {}
    results |= {"se": pairs.storage["se"]} if estimates.standard_error else {}

    def write_estimates(tile: Tile) -> None:
        is_leading = tile.rows.stop <= layout.n_leading
        plain = estimates.plain(tile) if is_leading or options.keeps_plain else None
        if options.shrink:
            shrunk = shrinkage.estimate(tile, plain if is_leading else None)
            results["estimate"].write(tile, shrunk, diagonal=1)
        if plain is not None and estimates.standard_error:
            results["se"].write(tile, estimates.standard_error(plain, tile), diagonal=0)
        if plain is not None and options.keeps_plain:
            pairs.storage["plain"].write(tile, np.clip(plain, -1, 1), diagonal=1)

    workers.map(write_estimates, layout.tiles(), "finishing pairs")
    matrices = {name: results.pop(name).result(workers, design.tested) for name in sorted(results)}
    tested, targets = design.tested, np.flatnonzero(design.targets[design.tested])
    by_gene = {"undefined": estimates.undefined[back], "biological_share": fit.biological_share}
    if options.flavor == "calibrated":
        by_gene["weight"] = fit.weight_in_fdr
    by_gene = {name: values[tested] for name, values in by_gene.items()}
    if "weight" in by_gene:
        by_gene["weight"] = normalised_weights(by_gene["weight"], targets)
    fdr = FdrTable.of(matrices["z"], targets, by_gene.get("weight"), workers)
    clipped = _count_clipped(matrices.get("unshrunk", matrices["estimate"]), targets, workers)
    return Network(matrices, fdr, by_gene, {"n_clipped": clipped, "converged": fit.converged})


def _count_clipped(estimate: Array, targets: Array, workers: Workers) -> int:
    """Return the number of distinct pairs whose estimate is ±1."""

    def count(rows: slice) -> int:
        return int(np.count_nonzero(np.abs(estimate[rows]) == 1))

    total = sum(workers.map(count, spans(len(estimate), 64)))
    twice = np.count_nonzero(np.abs(estimate[:, targets]) == 1) if len(targets) else total
    return int(total - (twice + len(estimate)) // 2)
