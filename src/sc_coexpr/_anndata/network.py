"""How a network is stored in an AnnData, and read back."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..stats._fdr import FdrTable
from ..stats._memory import require_memory
from ..stats._network import Network, Options
from ..stats._types import Array, Matrix
from ..stats._workers import Workers, spans
from .names import gene_mask, listing, require_unique, unknown

FORMAT_VERSION = 1
_ON_REQUEST = {"unshrunk": "shrink", "se": "se"}
"""Matrices that are stored only on request, and the parameter that asks for each."""


def _index_type(n_genes: int) -> type:
    return np.int32 if n_genes**2 < 2**31 else np.int64


def _slot(key: str, name: str) -> str:
    return key if name == "estimate" else f"{key}_{name}"


def check_size(n_genes: int, n_vars: int, options: Options) -> None:
    """Raise if the matrices over `n_genes` cannot fit in memory."""
    per_entry = 4 if n_genes == n_vars else 4 + np.dtype(_index_type(n_genes)).itemsize
    stored = 2 + options.shrink + options.se
    require_memory(
        max(stored * per_entry, 4 * (stored + 2 * options.se)) * n_genes**2,
        f"a network of {n_genes:,} genes",
        "Ask for fewer, with n_top_genes or mask_var.",
    )


def embed(values: Array, genes: Array, n_vars: int, workers: Workers) -> Matrix:
    """Place a matrix over `genes` in one over all genes, without copying its values."""
    if len(genes) == n_vars:
        return values
    indices: Array = np.empty(values.shape, _index_type(len(genes)))
    columns = genes.astype(indices.dtype)
    workers.map(
        lambda rows: np.copyto(indices[rows], columns),
        spans(len(genes), (1 << 22) // max(len(genes), 1)),
    )
    indptr = (np.searchsorted(genes, np.arange(n_vars + 1)) * len(genes)).astype(indices.dtype)
    return sparse.csr_matrix((values.ravel(), indices.ravel(), indptr), shape=(n_vars, n_vars))


def write_network(
    adata: AnnData,
    key: str,
    network: Network,
    genes: Array,
    record: Mapping[str, Any],
    workers: Workers,
) -> None:
    """Store a network. Everything is built first, so a failure leaves `adata` as it was."""
    slots = {
        _slot(key, n): embed(m, genes, adata.n_vars, workers) for n, m in network.matrices.items()
    }
    share = np.full(adata.n_vars, np.nan)
    share[genes] = network.biological_share
    tested, undefined = np.zeros((2, adata.n_vars), bool)
    tested[genes], undefined[genes] = True, network.undefined
    entry = {
        "format_version": FORMAT_VERSION,
        **record,
        "n_genes": len(genes),
        **network.diagnostics,
        "fdr": network.fdr._asdict(),
    }
    # Setting `uns` whole also detaches a view from its parent.
    adata.uns = {**adata.uns, key: entry}
    for name in _ON_REQUEST:
        adata.varp.pop(_slot(key, name), None)
    adata.varp.update(slots)
    adata.var[f"{key}_biological_share"] = share
    adata.var[f"{key}_tested"], adata.var[f"{key}_undefined"] = tested, undefined


class StoredNetwork:
    """A network in an AnnData, over the tested genes that the object still has."""

    def __init__(self, adata: AnnData, key: str) -> None:
        networks = [name for name, entry in adata.uns.items() if _is_network(entry)]
        if key not in networks:
            advice = "Run scx.tl.coexpression(adata) first, or pass its key_added as key."
            raise unknown("network", key, networks, advice)
        entry = adata.uns[key]
        if entry["format_version"] > FORMAT_VERSION:
            raise ValueError(f"Network {key!r} was saved by a newer sc_coexpr. Upgrade to read it.")
        self.extras = [name for name, option in _ON_REQUEST.items() if entry["params"].get(option)]
        slots = [_slot(key, name) for name in ("estimate", "z", *self.extras)]
        lost = [f"varp[{slot!r}]" for slot in slots if slot not in list(adata.varp)]
        lost += [f"var[{n!r}]" for n in (f"{key}_tested", f"{key}_undefined") if n not in adata.var]
        if lost:
            raise ValueError(
                f"Network {key!r} has lost {', '.join(lost)}. Run scx.tl.coexpression again."
            )
        self._adata, self._key = adata, key
        self._genes = np.flatnonzero(adata.var[f"{key}_tested"].to_numpy(bool))
        self.names: pd.Index = adata.var_names[self._genes]
        require_unique(self.names)
        self.undefined: Array = adata.var[f"{key}_undefined"].to_numpy(bool)[self._genes]
        self.fdr = FdrTable(**entry["fdr"])
        self.method: str = entry["params"]["method"]

    @property
    def missing(self) -> Array:
        """The genes that have no estimate. Shrinkage gives every gene one."""
        return self.undefined & ("unshrunk" not in self.extras)

    def __getitem__(self, name: str) -> Array:
        """Return one matrix. It may be the stored array: do not write to it."""
        if name == "unshrunk" and name not in self.extras:
            name = "estimate"
        if name == "se" and name not in self.extras:
            raise ValueError(
                f"Network {self._key!r} has no standard errors. "
                "Run scx.tl.coexpression(adata, se=True) first."
            )
        matrix = self._adata.varp[_slot(self._key, name)]
        genes, size = self._genes, len(self._genes)
        if not sparse.issparse(matrix):
            return np.asarray(matrix if size == len(matrix) else matrix[np.ix_(genes, genes)])
        if matrix.format == "csr" and matrix.nnz == size**2 and matrix.has_sorted_indices:
            return matrix.data.reshape(size, size)
        return matrix.tocsr()[genes][:, genes].toarray()

    def locate(self, genes: str | Iterable[str]) -> Array:
        """Return the rows of the named genes, in `var` order."""
        named = gene_mask(self._adata.var_names, genes)
        rows = np.flatnonzero(named[self._genes])
        named[self._genes] = False
        if named.any():
            raise ValueError(
                f"Not tested in network {self._key!r}: {listing(self._adata.var_names[named])}. "
                "To test a gene, list it in mask_var or raise n_top_genes in scx.tl.coexpression; "
                "it must be detected in some cell."
            )
        return rows


def _is_network(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "format_version" in entry and "fdr" in entry
