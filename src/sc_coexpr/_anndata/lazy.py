"""AnnData objects that are backed by a file, or whose tables are read on demand."""

from functools import cached_property
from typing import Any

import pandas as pd
from anndata import AnnData


def _table(table: Any) -> pd.DataFrame:
    return table if isinstance(table, pd.DataFrame) else table.to_memory()


class _WithTables:
    def __init__(self, adata: AnnData) -> None:
        self._adata = adata

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adata, name)

    @cached_property
    def obs(self) -> pd.DataFrame:
        return _table(self._adata.obs)

    @cached_property
    def var(self) -> pd.DataFrame:
        return _table(self._adata.var)


def readable(adata: AnnData, *, copy: bool = False) -> AnnData:
    """Return `adata`, or a stand-in whose `obs` and `var` are DataFrames, to read from.

    Raises at once if the result could not be stored afterwards.
    """
    if not isinstance(adata, AnnData):
        raise TypeError(f"Expected an AnnData, not {type(adata).__name__}.")
    if adata.isbacked and (copy or adata.is_view):
        raise ValueError(
            "A backed AnnData cannot be copied, and a view of one cannot hold results. Use groupby "
            "or mask_var on the whole object, or .to_memory(), or anndata.experimental.read_lazy."
        )
    in_memory = isinstance(adata.obs, pd.DataFrame) and isinstance(adata.var, pd.DataFrame)
    return adata if in_memory else _WithTables(adata)


def writable(adata: AnnData, *, copy: bool) -> AnnData:
    """Return the object that gets the results, with its tables in memory. No file is written."""
    result = adata.copy() if copy else adata
    for name in ("obs", "var"):
        if not isinstance(getattr(result, name), pd.DataFrame):
            setattr(result, name, _table(getattr(result, name)))
    return result
