"""The estimators that `compare_estimators` knows by name."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._anndata.names import gene_mask
from .._runtime.types import Array, Flavor
from ..stats import kendall_tau
from ..stats._estimators import ESTIMATORS
from ._coexpression import coexpression

Method: TypeAlias = Callable[[AnnData], Any]


def _network(
    method: str,
    cells: AnnData,
    flavor: Flavor,
    n_jobs: int | None,
    shrink: bool = False,
) -> Any:
    coexpression(cells, method, n_top_genes=None, flavor=flavor, shrink=shrink, n_jobs=n_jobs)
    return cells.varp["coexpr"]


def _shares(cells: AnnData) -> sparse.csr_array:
    """Return count / depth; a cell of depth 0 has no counts to divide."""
    shares = sparse.csr_array(cells.X, dtype=np.float64)
    shares.data /= np.repeat(cells.obs["seq_depth"].to_numpy(), np.diff(shares.indptr))
    return shares


def _tau(cells: AnnData, flavor: Flavor, n_jobs: int | None) -> Array:
    return kendall_tau(_shares(cells), "b", n_jobs=n_jobs)


def _correlate(values: Array) -> Array:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.corrcoef(values, rowvar=False)


def _pearson(cells: AnnData, **_: object) -> Array:
    return _correlate((1e4 * _shares(cells)).log1p().toarray())


def _spearman(cells: AnnData, **_: object) -> Array:
    from scipy.stats import rankdata

    return _correlate(rankdata(_shares(cells).toarray(order="F"), axis=0))


def _identity(cells: AnnData, **_: object) -> Array:
    return np.eye(cells.n_vars)


BUILT_IN: dict[str, tuple[Callable[..., Any], str | None]] = {
    **{
        name + suffix: (partial(_network, name, shrink=bool(suffix)), estimator.truth)
        for name, estimator in ESTIMATORS.items()
        for suffix in ("", "_shrunk")
    },
    "tau": (_tau, "true_copula"),
    "pearson": (_pearson, "true_coexpr"),
    "spearman": (_spearman, "true_copula"),
    "identity": (_identity, None),
}
"""Each estimator, and the truth that it aims at."""


def as_matrix(result: Any, genes: pd.Index, method: str) -> Array:
    """Return what an estimator returned as an array over `genes`, with 0 where it has no value."""
    if isinstance(result, pd.DataFrame) and not isinstance(result.index, pd.RangeIndex):
        gene_mask(genes, result.index.union(result.columns))
        result = result.reindex(index=genes, columns=genes)
    if np.shape(result) != (len(genes),) * 2:
        raise ValueError(
            f"Method {method!r} must return a {len(genes)} x {len(genes)} matrix, but returned "
            f"{type(result).__name__} of shape {np.shape(result)}."
        )
    values = np.array(result.toarray() if sparse.issparse(result) else result, np.float64)
    values[np.isnan(values)] = 0
    return values
