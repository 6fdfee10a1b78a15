"""Stand-ins to read an AnnData through: with its lazy tables loaded, or its genes by symbol."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pandas as pd
from anndata import AnnData

from .._counts.sources import in_memory
from .names import require


def loaded(value: Any) -> Any:
    """Return a table, an array or an entry of `uns` in memory."""
    if isinstance(value, Mapping) and not hasattr(value, "to_memory"):
        return {name: loaded(each) for name, each in value.items()}
    return in_memory(value)


def _has_lazy_tables(adata: AnnData) -> bool:
    return not (isinstance(adata.obs, pd.DataFrame) and isinstance(adata.var, pd.DataFrame))


class _StandIn:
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


def _symbols(var: pd.DataFrame, column: str) -> pd.Index:
    """Return each gene's symbol: its id if it has none, and "symbol (id)" if it shares one."""
    require("var column", column, var.columns)
    given, ids = pd.Index(var[column].to_numpy(object), dtype=object), var.index.astype(str)
    symbols = given.astype(str).where(given.notna() & ~given.isin(["", "nan"]), ids)
    return symbols.where(~symbols.duplicated(keep=False), symbols + " (" + ids + ")").rename(None)


def readable(adata: AnnData, gene_symbols: str | None = None) -> AnnData:
    """Return `adata`, or a stand-in whose `obs` and `var` are DataFrames, to read from.

    With `gene_symbols`, its `var_names` are those symbols, and ``var.index`` keeps the ids.
    """
    if not isinstance(adata, AnnData | _StandIn):
        raise TypeError(f"Expected an AnnData, not {type(adata).__name__}.")
    if gene_symbols is None and not _has_lazy_tables(adata):
        return adata
    stand_in: Any = _StandIn(adata.whole if isinstance(adata, _StandIn) else adata)
    if gene_symbols is not None:
        stand_in.var_names = _symbols(stand_in.var, gene_symbols)
    return stand_in


def raw_of(adata: AnnData) -> AnnData:
    """Return a stand-in with the cells of `adata` and the genes of its `.raw`."""
    stand_in: Any = _StandIn(adata)
    stand_in.var, stand_in.raw = loaded(adata.raw.var), None
    stand_in.var_names, stand_in.n_vars = stand_in.var.index, len(stand_in.var)
    return stand_in


def updatable(adata: AnnData, gene_symbols: str | None = None, *, copy: bool) -> AnnData:
    """Return what `readable` does, or raise at once if no result could be stored afterwards."""
    adata = readable(adata, gene_symbols)
    if adata.isbacked and (copy or adata.is_view):
        raise ValueError(
            "A backed AnnData cannot be copied, and a view of one cannot hold results. Use groupby "
            "or mask_var on the whole object, or .to_memory(), or anndata.experimental.read_lazy."
        )
    if copy and not (adata.X is None or hasattr(adata.X, "copy")):
        raise ValueError("X is on disk, so this AnnData cannot be copied. Leave copy=False.")
    return adata


def writable(adata: AnnData, *, copy: bool) -> AnnData:
    """Return the object that gets the results, given what `updatable` returned.

    Its tables are then in memory. No file is written.
    """
    if not isinstance(adata, _StandIn):
        return adata.copy() if copy else adata
    result = adata.whole.copy() if copy else adata.whole
    if _has_lazy_tables(result):
        result.obs, result.var = adata.obs.copy(), adata.var.copy()
    return result
