"""How simulated cells and their truth are stored."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..._counts.sources import is_dask
from ..._runtime.memory import require_memory
from ..._runtime.types import Array, Matrix
from ..._runtime.workers import Workers
from ...stats.simulate.copula import Copula
from ..names import require_integer
from ..read.counts import read_counts
from .layout.margins import GAMMA_COLUMNS, MARGINS, MARGINS_KEY
from .network import embed
from .recorded import depth_values, lazy_depth_values, sums_of
from .slots import fill_new

_BYTES_A_CELL = 160
"""A cell's name as a Python string in an index, with its depth, row sum and stamp."""


def require_room_for_cells(n_cells: int | None) -> None:
    """Raise unless memory holds what so many new cells take, even if their counts are lazy."""
    if n_cells is not None:
        require_integer("n_cells", n_cells, 1)
        subject = f"the names and depths of {n_cells:,} cells"
        require_memory(_BYTES_A_CELL * int(n_cells), subject, "Ask for fewer cells.")


def new_cells(counts: Matrix, var: pd.DataFrame, depth: Array, workers: Workers) -> AnnData:
    """Wrap simulated counts, with their depth recorded."""
    names = pd.Index([f"cell_{i}" for i in range(len(depth))])
    cells = AnnData(counts, obs=pd.DataFrame(index=names), var=var.copy())
    if is_dask(counts):
        values = lazy_depth_values(cells, "seq_depth", depth)
    else:
        sums = sums_of(read_counts(cells, None, workers), workers)
        values = depth_values(cells, "seq_depth", None, depth, sums)
    values |= {slot: slot.read(cells) for slot in GAMMA_COLUMNS if slot.is_in(cells)}
    fill_new(cells, MARGINS, MARGINS_KEY, values)
    return cells


def write_truth(
    cells: AnnData,
    copula: Copula,
    expression: Array | None,
    params: Mapping[str, Any],
    workers: Workers,
) -> None:
    """Store what the cells were drawn from, and any latent `expression`."""
    genes, independent = copula.correlated, np.ones(cells.n_vars, np.float32)
    independent[genes] = 0
    for name in ("true_copula", "true_coexpr"):
        truth = embed(getattr(copula, name), genes, genes, cells.n_vars, workers)
        cells.varp[name] = truth + sparse.diags(independent) if independent.any() else truth
    if expression is not None:
        cells.obsm["latent_expression"] = expression
    cells.uns["simulation"] = {"params": dict(params), "repair": copula.repair}
