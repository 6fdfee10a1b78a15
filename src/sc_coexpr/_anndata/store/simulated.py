"""How simulated cells and their truth are stored."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..._counts.sources import is_dask
from ..._runtime.types import Array, Matrix
from ..._runtime.workers import Workers
from ...stats.simulate.copula import Copula
from ..read.counts import read_counts
from .network import embed
from .recorded import record_depth, record_lazy_depth, sums_of


def new_cells(counts: Matrix, var: pd.DataFrame, depth: Array, workers: Workers) -> AnnData:
    """Wrap simulated counts, with their depth recorded."""
    names = pd.Index([f"cell_{i}" for i in range(len(depth))])
    cells = AnnData(counts, obs=pd.DataFrame(index=names), var=var.copy())
    if is_dask(counts):
        record_lazy_depth(cells, "seq_depth", depth)
        return cells
    record_depth(
        cells, "seq_depth", None, depth, sums_of(read_counts(cells, None, workers), workers)
    )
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
