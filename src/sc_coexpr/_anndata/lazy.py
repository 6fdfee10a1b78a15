"""AnnData objects that are backed by a file, or whose tables are read on demand."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pandas as pd
from anndata import AnnData

from .._counts.sources import in_memory


def loaded(value: Any) -> Any:
    """Return a table, an array or an entry of `uns` in memory."""
    if isinstance(value, Mapping) and not hasattr(value, "to_memory"):
        return {name: loaded(each) for name, each in value.items()}
    return in_memory(value)


class _WithTables:
    def __init__(self, adata: AnnData) -> None:
        self.whole = adata

    def __getattr__(self, name: str) -> Any:
        return getattr(self.whole, name)

    @cached_property
    def obs(self) -> pd.DataFrame:
        return loaded(self.whole.obs)

    @cached_property
    def var(self) -> pd.DataFrame:
        return loaded(self.whole.var)


def readable(adata: AnnData) -> AnnData:
    """Return `adata`, or a stand-in whose `obs` and `var` are DataFrames, to read from."""
    if not isinstance(adata, AnnData | _WithTables):
        raise TypeError(f"Expected an AnnData, not {type(adata).__name__}.")
    is_loaded = isinstance(adata.obs, pd.DataFrame) and isinstance(adata.var, pd.DataFrame)
    return adata if is_loaded else _WithTables(adata)


def updatable(adata: AnnData, *, copy: bool) -> AnnData:
    """Return what `readable` does, or raise at once if no result could be stored afterwards."""
    adata = readable(adata)
    if adata.isbacked and (copy or adata.is_view):
        raise ValueError(
            "A backed AnnData cannot be copied, and a view of one cannot hold results. Use groupby "
            "or mask_var on the whole object, or .to_memory(), or anndata.experimental.read_lazy."
        )
    return adata


def writable(adata: AnnData, *, copy: bool) -> AnnData:
    """Return the object that gets the results, given what `updatable` returned.

    Its tables are then in memory. No file is written.
    """
    if not isinstance(adata, _WithTables):
        return adata.copy() if copy else adata
    result = adata.whole.copy() if copy else adata.whole
    result.obs, result.var = adata.obs.copy(), adata.var.copy()
    return result
