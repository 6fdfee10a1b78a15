"""Which columns are genes, and which of them the user names."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._runtime.types import Array
from ..lazy import raw_of
from ..names import Message, UnknownNameError, along, gene_mask, listing

_GENE_EXPRESSION = ("gene expression", "gex")
_BARCODE = "[ACGT]{10}"


def gene_flags(var: pd.DataFrame) -> Array:
    """Flag the columns that are genes, as opposed to antibodies, peaks or guides.

    A column of types counts only if it calls something Gene Expression. So CELLxGENE's
    `feature_type`, which holds biotypes, excludes nothing.
    """
    for name in ("feature_types", "feature_type"):
        if name in var:
            codes, types = pd.factorize(var[name])
            genes = [k for k, each in enumerate(types) if str(each).lower() in _GENE_EXPRESSION]
            if genes:
                return np.isin(codes, [*genes, -1])
    return np.ones(len(var), bool)


def _are_barcodes(names: pd.Index) -> bool:
    some = names[:: len(names) // 100 + 1].astype(str)
    return bool(2 * some.str.contains(_BARCODE).sum() > len(some))


def require_cells_as_rows(adata: AnnData) -> None:
    """Raise if the genes are named as cells are, and the cells are not."""
    genes = adata.var.index[gene_flags(adata.var)]
    if _are_barcodes(genes) and not _are_barcodes(adata.obs_names):
        raise ValueError(
            Message(
                f"The matrix looks transposed: its genes are barcodes, such as {genes[0]!r}.",
                "Cells must be the rows: pass adata.T.",
                "Save it with the cells as rows.",
            )
        )


def _columns_holding(var: pd.DataFrame, names: pd.Index) -> list[str]:
    return [
        column
        for column, values in var.select_dtypes(exclude=["number", "bool"]).items()
        if names.isin(values).all()
    ]


def places_in_raw(adata: AnnData) -> Array:
    """Return the column of `.raw` that holds each gene, by name or by an id kept in `var`."""
    here, there = adata.var.index, raw_of(adata).var_names
    if here.equals(there):
        return np.arange(len(here))
    once = np.flatnonzero(~there.duplicated(keep=False))
    texts = adata.var.select_dtypes(exclude=["number", "bool"])
    for names in (here, *(pd.Index(values.to_numpy(object)) for _, values in texts.items())):
        places = there[once].get_indexer(names)
        if names.is_unique and (places >= 0).all():
            return once[places]
    raise ValueError(
        Message(
            "The genes cannot be matched with those of .raw, which lacks or repeats "
            f"{listing(here[~here.isin(there[once]) | here.duplicated()])}.",
            "Run on adata.raw.to_adata() instead.",
        )
    )


def known_names(adata: AnnData, genes: str | Iterable[str]) -> pd.Index:
    """Return `genes` as they are in ``adata.var_names``. With symbols, ids are understood too."""
    names, ids = adata.var_names, adata.var.index
    wanted = pd.Index([genes] if isinstance(genes, str) else list(genes), dtype=object)
    if len(strange := wanted[~wanted.isin(names)]):
        by_id = dict(zip(ids[ids.isin(strange)], names[ids.isin(strange)], strict=True))
        wanted = pd.Index([by_id.get(gene, gene) for gene in wanted], dtype=object)
        if len(missing := wanted[~wanted.isin(names)]):
            _explain_missing(adata, missing)
    gene_mask(names, wanted)
    return wanted


def _explain_missing(adata: AnnData, missing: pd.Index) -> None:
    """Raise if these genes exist, but under a shared symbol, in another column or in `.raw`."""
    names = adata.var_names.astype(str)
    if len(shared := names[names.str.startswith(f"{missing[0]} (")]):
        raise ValueError(f"Several genes are called {missing[0]!r}. Name one: {listing(shared)}.")
    if columns := _columns_holding(adata.var, missing):
        raise UnknownNameError(
            Message(
                f"Unknown gene {missing[0]!r}, but the var column {columns[0]!r} has it.",
                f"Pass gene_symbols={columns[0]!r}.",
                f"Pass --gene-symbols {columns[0]}.",
            )
        )
    if adata.raw is not None:
        var = raw_of(adata).var
        if missing.isin(var.index).all() or _columns_holding(var, missing):
            raise UnknownNameError(
                Message(
                    f"Cut from this object, and now only in .raw: {listing(missing)}.",
                    "Results are stored by gene, so keep a gene when you cut, or run on the counts "
                    "from before the cut: adata.raw.to_adata(), if they are there.",
                    "Use a file that has these genes.",
                )
            )


def named_genes(adata: AnnData, genes: str | Iterable[str]) -> Array:
    """Flag the genes that the user names."""
    return np.asarray(adata.var_names.isin(known_names(adata, genes)))


def along_genes(adata: AnnData, values: Any, name: str) -> pd.Series:
    """Return one value for each gene. A Series is matched by its ids, or else by symbols."""
    by_id = isinstance(values, pd.Series) and adata.var.index.isin(values.index).all()
    return along(adata.var.index if by_id else adata.var_names, values, name, "gene")
