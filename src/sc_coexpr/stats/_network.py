"""The last step of every estimator: from sums to an estimate and a z for each pair."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from . import _kernels
from ._fdr import N_BINS, Z_STEP, FdrTable
from ._pairs import PairMatrix, Tile, tiles
from ._shrinkage import Noise, shrink
from ._types import Array, Flavor
from ._workers import Workers


class Options(NamedTuple):
    """What an estimator is asked for."""

    flavor: Flavor = "calibrated"
    shrink: bool = False
    se: bool = False


@dataclass
class Network:
    """An estimator's result, in the order in which the genes were given."""

    matrices: dict[str, Array]
    """By name: "estimate" and "z"; on request "unshrunk" and "se"."""
    fdr: FdrTable
    undefined: Array
    """Genes with no variance to correlate. Their unshrunk estimates are 0."""
    biological_share: Array
    diagnostics: dict[str, int | bool]


def finish_network(
    sums: dict[str, PairMatrix],
    finish: Callable[[Tile], dict[str, Array]],
    undefined: Array,
    biological_share: Array,
    noise: Noise | None,
    workers: Workers,
) -> Network:
    """Overwrite matrices of sums with the tiles that `finish` gives under the same names.

    With `noise`, `finish` also gives the "scaled" matrix that it describes, which is shrunk.
    """
    tallies: dict[int, Array] = defaultdict(lambda: np.zeros(N_BINS, np.int64))
    if noise is not None:
        sums = {**sums, "scaled": PairMatrix(sums["z"].order)}

    def run(tile: Tile) -> int:
        values = finish(tile)
        estimate, z = values["estimate"], values["z"]
        n_clipped = tile.count(np.abs(estimate) > 1)
        np.clip(estimate, -1, 1, out=estimate)
        if tile.on_diagonal:
            for name, each in values.items():
                np.fill_diagonal(each, name == "estimate")
        _kernels.pairs.round_and_tally(z, tile.on_diagonal, Z_STEP, tallies[threading.get_ident()])
        for name, each in values.items():
            sums[name][tile] = each
        return n_clipped

    n_clipped = sum(workers.map(run, tiles(len(undefined)), "finishing pairs"))
    tally, *others = tallies.values()
    for other in others:
        tally += other
    matrices = {name: matrix.result(workers) for name, matrix in sums.items()}
    if noise is not None:
        matrices["unshrunk"], matrices["estimate"] = matrices["estimate"], matrices.pop("scaled")
        shrink(matrices["estimate"], noise, matrices["unshrunk"], workers)
    fdr = FdrTable.from_tally(tally)
    return Network(matrices, fdr, undefined, biological_share, {"n_clipped": n_clipped})
