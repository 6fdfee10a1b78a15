"""The correlation that a simulation is asked for."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from ..._runtime.types import Array
from ...stats.simulate.nearest import checked_symmetric
from ..names import require_number, require_unique
from ..store.stored import StoredNetwork
from .genes import known_names

Correlation: TypeAlias = str | pd.DataFrame | ArrayLike | None


class Requested(NamedTuple):
    """A matrix over some of the simulated genes."""

    genes: Array
    """Places among the simulated genes, ascending."""
    matrix: Array
    method: str | None
    """The method that estimated it, if it is a stored estimate."""
    has_factors: bool = False
    """Whether it is a shrunk estimate as it stands: a few factors, and a sparse rest."""


def read_correlation(
    adata: AnnData, correlation: Correlation, simulated: Array, threshold: float, group: Any = None
) -> Requested:
    """Resolve `correlation` for the genes `simulated`, and zero the entries below `threshold`."""
    require_number("threshold", threshold, 0, 1)
    if correlation is None:
        return Requested(np.empty(0, np.intp), np.empty((0, 0)), None)
    network, names = None, adata.var_names[simulated]
    if isinstance(correlation, str):
        network = StoredNetwork(adata, correlation, group)
        network.require("A simulation")
        rows = network.names.get_indexer(names)
    elif isinstance(correlation, pd.DataFrame):
        labels = correlation.index
        if not labels.is_unique or sorted(map(str, labels)) != sorted(
            map(str, correlation.columns)
        ):
            raise ValueError(
                "correlation must name the same genes, once each, in rows and columns."
            )
        rows = known_names(adata, labels).get_indexer(names)
        matrix = _checked(correlation[labels])
    else:
        matrix, rows = _checked(correlation), np.arange(len(names))
        if len(matrix) != len(names):
            raise ValueError(
                f"correlation has shape {matrix.shape}, but {len(names):,} genes are simulated. "
                "To correlate some of them, pass a DataFrame labelled with their names."
            )
    genes = np.flatnonzero(rows >= 0)
    if not len(genes):
        raise ValueError("None of the genes in correlation is among those simulated.")
    if network:
        require_unique(names[genes])
    own = rows[genes]
    matrix = network.estimates(own, own) if network else matrix[np.ix_(own, own)]
    if threshold:
        matrix[np.abs(matrix) < threshold] = 0
    np.fill_diagonal(matrix, 1)
    if not network:
        return Requested(genes, matrix, None)
    return Requested(genes, matrix, network.params["method"], network.is_shrunk and not threshold)


def _checked(correlation: ArrayLike) -> Array:
    matrix = checked_symmetric(correlation, "correlation")
    if np.abs(matrix.diagonal() - 1).max(initial=0) > 1e-6:
        raise ValueError("correlation must have 1 on its diagonal; is it a covariance matrix?")
    if (largest := np.abs(matrix).max(initial=0)) > 1 + 1e-6:
        raise ValueError(f"correlation must lie in [-1, 1], but reaches {largest:g} in size.")
    return matrix
