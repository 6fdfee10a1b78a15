"""The last step of every estimator: from sums to an estimate and a z for each pair."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from . import _kernels
from ._fdr import N_BINS, Z_STEP, FdrTable
from ._pairs import PairMatrix, Tile, tiles
from ._types import Array
from ._workers import Workers


@dataclass
class Network:
    """An estimator's result, in the order in which the genes were given."""

    estimate: Array
    z: Array
    fdr: FdrTable
    undefined: Array
    """Genes with no variance to correlate. Their estimates are 0."""
    diagnostics: dict[str, int | bool] = field(default_factory=dict)


def finish_network(
    estimates: PairMatrix,
    scores: PairMatrix,
    finish: Callable[[Tile], tuple[Array, Array]],
    undefined: Array,
    workers: Workers,
) -> Network:
    """Overwrite two matrices of sums with the estimate and the z that `finish` gives each tile."""
    tallies: dict[int, Array] = defaultdict(lambda: np.zeros(N_BINS, np.int64))

    def run(tile: Tile) -> int:
        estimate, z = finish(tile)
        n_clipped = tile.count(np.abs(estimate) > 1)
        np.clip(estimate, -1, 1, out=estimate)
        if tile.on_diagonal:
            np.fill_diagonal(estimate, 1)
            np.fill_diagonal(z, 0)
        _kernels.pairs.round_and_tally(z, tile.on_diagonal, Z_STEP, tallies[threading.get_ident()])
        estimates[tile], scores[tile] = estimate, z
        return n_clipped

    n_clipped = sum(workers.map(run, tiles(len(undefined)), "finishing pairs"))
    tally, *others = tallies.values()
    for other in others:
        tally += other
    return Network(
        estimates.result(workers),
        scores.result(workers),
        FdrTable.from_tally(tally),
        undefined,
        {"n_clipped": n_clipped},
    )
