"""The last step of every estimator: from sums to an estimate and a z for each pair."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ... import _kernels
from ..._pairs.matrix import PairMatrix, Tile
from ..._runtime.types import Array, Flavor
from ..._runtime.workers import Workers
from .fdr import N_BINS, Z_STEP, FdrTable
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


def finish_network(
    sums: dict[str, PairMatrix],
    finish: Callable[[Tile], dict[str, Array]],
    undefined: Array,
    biological_share: Array,
    noise: Noise | None,
    workers: Workers,
    *,
    is_correlation: bool = True,
) -> Network:
    """Overwrite matrices of sums with the tiles that `finish` gives under the same names.

    With `noise`, `finish` also gives the "scaled" matrix that it describes, which is shrunk.
    """
    tallies: dict[int, Array] = defaultdict(lambda: np.zeros(N_BINS, np.int64))
    layout = sums["z"].layout
    if noise is not None:
        sums = {**sums, "scaled": PairMatrix(layout)}

    def run(tile: Tile) -> int:
        values = finish(tile)
        estimate, z = values["estimate"], values["z"]
        n_clipped = 0
        if is_correlation:
            n_clipped = tile.count(np.abs(estimate) > 1)
            np.clip(estimate, -1, 1, out=estimate)
        if noise is not None:
            limit_to_evidence(values["scaled"], z, noise)
        if tile.on_diagonal:
            for name in values.keys() & {"estimate", "z", "se"}:
                np.fill_diagonal(values[name], name == "estimate" and is_correlation)
        _kernels.pairs.round_and_tally(z, tile.on_diagonal, Z_STEP, tallies[threading.get_ident()])
        for name, each in values.items():
            sums[name][tile] = each
        return n_clipped

    n_clipped = sum(workers.map(run, layout.tiles(), "finishing pairs"))
    tally, *others = tallies.values()
    for other in others:
        tally += other
    matrices = {name: matrix.result(workers) for name, matrix in sums.items()}
    if layout.n_targets:
        # The last panel of targets was filled up with other genes, whose pairs do not count.
        targets = np.sort(layout.order[: layout.n_targets])
        counted = np.ones(matrices["z"].shape, bool)
        counted[:, targets] = np.tri(len(targets), k=-1, dtype=bool)
        tally[:], n_clipped = 0, int(np.sum(np.abs(matrices["estimate"][counted]) == 1))
        _kernels.pairs.round_and_tally(matrices["z"][counted][None], False, Z_STEP, tally)
    if noise is not None:
        matrices["unshrunk"], matrices["estimate"] = matrices["estimate"], matrices.pop("scaled")
        shrink(matrices["estimate"], noise, matrices["unshrunk"], workers)
    fdr = FdrTable.from_tally(tally)
    return Network(matrices, fdr, undefined, biological_share, {"n_clipped": n_clipped})
