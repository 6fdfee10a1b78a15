"""The estimators that `compare_estimators` knows by name."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._anndata.names import gene_mask
from .._runtime.types import Array, Flavor
from ..get import matrix
from ..stats import kendall_tau
from ..stats._estimators import ESTIMATORS
from ._coexpression import coexpression

Method: TypeAlias = Callable[[AnnData], Any]


class Entry(NamedTuple):
    """A built-in estimator."""

    function: Callable[..., Any]
    truth: str | None
    """What it aims at."""
    takes_all_genes: bool = False
    """Whether it gets every simulated gene, with the scored ones flagged in ``var["scored"]``."""
    row_sums: bool = False
    """Whether its depth is always the sums over the simulated genes."""


def _network(method: str, cells: AnnData, **options: Any) -> Any:
    with warnings.catch_warnings():
        # That loss is what the comparison is there to show.
        warnings.filterwarnings("ignore", "The depth is the sum of only")
        coexpression(
            cells, method, mask_var="scored", n_top_genes=None, depth="seq_depth", **options
        )
    return matrix(cells)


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


_OF_DEPTH = {
    name: Entry(
        partial(_network, "cscore", shrink=False, correct_depth=corrects), "true_coexpr", True, True
    )
    for name, corrects in (("cscore_uncorrected", False), ("cscore_corrected", True))
}
BUILT_IN: dict[str, Entry] = {
    **{
        name + suffix: Entry(partial(_network, name, shrink=bool(suffix)), estimator.truth, True)
        for name, estimator in ESTIMATORS.items()
        for suffix in ("", "_shrunk")
    },
    **_OF_DEPTH,
    "tau": Entry(_tau, "true_copula"),
    "pearson": Entry(_pearson, "true_coexpr"),
    "spearman": Entry(_spearman, "true_copula"),
    "identity": Entry(_identity, None),
}


def default_methods(flavor: Flavor) -> list[str]:
    """Return every name. The original flavor has no correction of the depth to show."""
    return [name for name in BUILT_IN if flavor != "original" or name not in _OF_DEPTH]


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
