"""How networks are stored in an AnnData.

A network's matrices go to `varp` and its figures by gene to `var`, under names that start with the
key. In a call with groups, network i takes the prefix ``{key}_group{i}``, and its figures by gene
are a table in `varm`. Group labels are values in `uns`, since they may hold slashes.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..._runtime.types import Array, Matrix
from ..._runtime.workers import Workers, spans
from ...stats.network.design import Design
from ...stats.network.finish import Network
from ..lazy import loaded
from ..names import check_key, require_room
from ..read.groups import Label

FORMAT_VERSION = 1


def _index_type(n_entries: int) -> type:
    return np.int32 if n_entries < 2**31 else np.int64


def slot_of(prefix: str, name: str) -> str:
    """Return the name in `varp` of one of a network's matrices."""
    return prefix if name == "estimate" else f"{prefix}_{name}"


def prefix_of(key: str, group: int | None) -> str:
    """Return what the names of a network's slots start with."""
    return key if group is None else f"{key}_group{group}"


def is_network(entry: Any) -> bool:
    """Tell whether an entry of `uns` is ours."""
    return isinstance(entry, Mapping) and "format_version" in entry and "matrices" in entry


def check_network_key(adata: AnnData, key: str) -> None:
    """Raise unless a network can be stored under `key` without the loss of something else."""
    slots = {"uns": key} | ({} if f"{key}_z" in adata.varp else {"varp": key})
    check_key(adata, key, {} if is_network(adata.uns.get(key)) else slots)


def check_size(designs: Iterable[Design], n_vars: int, n_stored: int, n_working: int = 0) -> None:
    """Raise unless memory holds `n_stored` matrices for each network, and `n_working` more."""
    shapes = [(d.targets.sum() or len(d.genes), len(d.genes)) for d in designs]
    sizes = [int(rows) * columns for rows, columns in shapes]
    stored = sum(
        n * (4 if n == n_vars**2 else 4 + np.dtype(_index_type(n)).itemsize) for n in sizes
    )
    subject = "a network" if len(sizes) == 1 else f"{len(sizes)} networks"
    require_room(
        n_stored * stored + 4 * n_working * max(sizes),
        f"{subject} of {max(columns for _, columns in shapes):,} genes",
        "Ask for fewer, with n_top_genes or mask_var.",
        "Lower --n-top-genes.",
    )


def embed(values: Array, rows: Array, columns: Array, n_vars: int, workers: Workers) -> Matrix:
    """Place a matrix over some genes in one over all genes, without copying its values."""
    if values.size == n_vars**2:
        return values
    indices: Array = np.empty(values.shape, _index_type(values.size))
    columns = columns.astype(indices.dtype)
    workers.map(
        lambda part: np.copyto(indices[part], columns),
        spans(len(rows), (1 << 22) // max(len(columns), 1)),
    )
    indptr = (np.searchsorted(rows, np.arange(n_vars + 1)) * len(columns)).astype(indices.dtype)
    return sparse.csr_matrix((values.ravel(), indices.ravel(), indptr), shape=(n_vars, n_vars))


class PackedNetwork(NamedTuple):
    """A network over all of an AnnData's genes, ready to be stored."""

    matrices: dict[str, Matrix]
    by_gene: dict[str, Array]
    record: dict[str, Any]

    @classmethod
    def of(
        cls,
        network: Network,
        design: Design,
        n_vars: int,
        n_cells: int,
        workers: Workers,
        **by_gene: Array,
    ) -> "PackedNetwork":
        """Spread `network`, and further figures `by_gene`, from the tested genes over all genes."""
        genes, targeted = design.genes, design.targets.any()
        rows = genes[design.targets] if targeted else genes
        matrices = {n: embed(m, rows, genes, n_vars, workers) for n, m in network.matrices.items()}
        figures = {
            "tested": np.ones(len(genes), bool),
            "undefined": network.undefined,
            "biological_share": network.biological_share,
            **({"target": design.targets} if targeted else {}),
            **by_gene,
        }
        columns = {}
        for name, values in figures.items():
            columns[name] = np.full(n_vars, False if values.dtype == bool else np.nan)
            columns[name][genes] = values
        record = {"n_cells": n_cells, "n_genes": len(genes), **network.diagnostics}
        return cls(matrices, columns, {**record, "fdr": network.fdr._asdict()})


def _remove(adata: AnnData, key: str, entry: Mapping[str, Any]) -> None:
    for group in range(len(entry["groups"])) if "groups" in entry else [None]:
        prefix = prefix_of(key, group)
        for name in entry["matrices"]:
            adata.varp.pop(slot_of(prefix, name), None)
        if group is None:
            adata.var = adata.var.drop(
                columns=[f"{key}_{n}" for n in entry["columns"]], errors="ignore"
            )
        else:
            adata.varm.pop(prefix, None)


def write_networks(
    adata: AnnData, key: str, networks: Mapping[Label, PackedNetwork], params: Mapping[str, Any]
) -> None:
    """Store the networks of one call, in place of any under that key. Nothing here takes time."""
    first, earlier = next(iter(networks.values())), loaded(adata.uns.get(key))
    entry = {
        "format_version": FORMAT_VERSION,
        "params": dict(params),
        "matrices": list(first.matrices),
        "columns": list(first.by_gene),
    }
    if () in networks:
        entry |= first.record
    else:
        entry["groups"] = np.array(list(networks), object)
        entry["networks"] = {str(i): each.record for i, each in enumerate(networks.values())}
    # Setting `uns` whole also detaches a view from its parent.
    adata.uns = {**adata.uns, key: entry}
    if is_network(earlier):
        _remove(adata, key, earlier)
    for group, (label, network) in enumerate(networks.items()):
        prefix = prefix_of(key, group if label else None)
        adata.varp.update({slot_of(prefix, name): m for name, m in network.matrices.items()})
        if label:
            adata.varm[prefix] = pd.DataFrame(network.by_gene, adata.var_names)
        else:
            for name, values in network.by_gene.items():
                adata.var[f"{key}_{name}"] = values
    if () not in networks:
        adata.var[f"{key}_tested"] = np.any(
            [n.by_gene["tested"] for n in networks.values()], axis=0
        )
