"""The last step of every estimator: from sums to an estimate and a z for each pair."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._pairs.pair_matrix import PairMatrix, write_tiles
from ..._pairs.tiles import Tile
from ..._runtime.types import Array, Flavor
from ..._runtime.workers import Workers, spans
from .fdr import FdrTable
from .genes import GeneFit
from .shrinkage import Noise, limit_to_evidence, shrink


class Options(NamedTuple):
    """What an estimator is asked for."""

    flavor: Flavor = "calibrated"
    shrink: bool = False
    se: bool = False


@dataclass
class Network:
    """An estimator's result, in the order in which the genes were given."""

    matrices: dict[str, Array]
    """By name: "estimate", "z", and any others. With targets, they have those rows alone."""
    fdr: FdrTable
    undefined: Array
    """Genes with no variance to correlate. Their unshrunk estimates are 0."""
    biological_share: Array
    diagnostics: dict[str, int | bool]


class PairStatistics(NamedTuple):
    """How an estimator's sums become its results. Genes are in the order of the sums' layout."""

    matrices: dict[str, PairMatrix]
    """By the name of each result, sums whose memory it takes over."""
    covariance: Callable[[Tile], Array]
    z: Callable[[Tile], Array]
    inverse_sd: Array
    """What turns covariances into correlations; 0 for a gene that has no variance."""
    evened: Callable[[], tuple[Noise, Callable[[Array, Tile], Array]]]
    """Gives the noise of the covariances once it is even, and the function that evens it."""
    standard_error: Callable[[Array, Tile], Array] | None = None
    """Takes the estimates before they are clipped."""
    fit: GeneFit | None = None
    """The estimator's own fit of the genes, if it has one."""


def finish_network(
    pairs: PairStatistics, fit: GeneFit, options: Options, workers: Workers
) -> Network:
    """Turn the sums into estimates and z, and shrink the estimates on request."""
    storage, layout = dict(pairs.matrices), pairs.matrices["z"].layout
    if options.shrink:
        (noise, even_out), storage["scaled"] = pairs.evened(), PairMatrix(layout)

    def finish(tile: Tile) -> dict[str, Array]:
        covariance, values = pairs.covariance(tile), {"z": pairs.z(tile)}
        if options.shrink:
            values["scaled"] = limit_to_evidence(even_out(covariance, tile), values["z"], noise)
        covariance *= tile.outer(pairs.inverse_sd)
        if pairs.standard_error:
            values["se"] = pairs.standard_error(covariance, tile)
        return values | {"estimate": np.clip(covariance, -1, 1, out=covariance)}

    matrices = write_tiles(storage, finish, {"estimate": 1, "z": 0, "se": 0}, workers)
    targets = np.sort(layout.order[: layout.n_targets])
    fdr = FdrTable.of(matrices["z"], targets, workers)
    n_clipped = count_clipped(matrices["estimate"], targets, workers)
    if options.shrink:
        matrices["unshrunk"], matrices["estimate"] = matrices["estimate"], matrices.pop("scaled")
        shrink(matrices["estimate"], noise, matrices["unshrunk"], workers)
    undefined = pairs.inverse_sd[np.argsort(layout.order)] == 0
    diagnostics = {"n_clipped": n_clipped, "converged": fit.converged}
    return Network(matrices, fdr, undefined, fit.biological_share, diagnostics)


def count_clipped(estimate: Array, targets: Array, workers: Workers) -> int:
    """Return the number of distinct pairs whose estimate is ±1."""

    def count(rows: slice) -> int:
        return int(np.count_nonzero(np.abs(estimate[rows]) == 1))

    total = sum(workers.map(count, spans(len(estimate), 64)))
    twice = np.count_nonzero(np.abs(estimate[:, targets]) == 1) if len(targets) else total
    return int(total - (twice + len(estimate)) // 2)
