"""How networks are stored in an AnnData.

A network's matrices go to `varp` and its figures by gene to `var`, under names that start with the
key. In a call with groups, network i takes the prefix ``{key}_group{i}``, and its figures by gene
are a table in `varm`. Group labels are values in `uns`, since they may hold slashes.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..._counts.matrix import CountMatrix
from ..._runtime import memory
from ..._runtime.types import Array, Matrix
from ..._runtime.workers import Workers, spans
from ...stats.network.design import Design
from ...stats.network.estimator import Recipe
from ...stats.network.finish import Network, Options
from ...stats.network.size import index_type, network_bytes
from ..names import require_room
from ..read.counts import Counts
from ..read.groups import Label
from .layout.networks import (
    GENE_FIGURES,
    NETWORK,
    factors_slot,
    figure_slot,
    matrix_slot,
    network_depth_slot,
    network_slots,
    prefix_of,
)
from .layout.slot import Slot
from .slots import Claim, is_entry

FORMAT_VERSION = 2


def is_network(entry: Any) -> bool:
    """Tell whether an entry of `uns` is a network's."""
    return is_entry(entry, NETWORK)


def claim_networks(
    adata: AnnData,
    key: str,
    labels: Collection[Label],
    matrices: Iterable[str] = (),
    figures: Iterable[str] = (),
    *,
    factors: bool = False,
) -> Claim:
    """Declare a network for each label, with any `matrices` and `figures` beyond the usual ones."""
    n_groups = None if () in labels else len(labels)
    slots = network_slots(key, n_groups, ["estimate", "z", *matrices], [*GENE_FIGURES, *figures])
    groups = [None] if n_groups is None else range(n_groups)
    slots += [factors_slot(prefix_of(key, group)) for group in groups if factors]
    return Claim(adata, NETWORK, key, [*slots, network_depth_slot(key)])


def require_room_for_networks(
    n_bytes: float, designs: Sequence[Design], *, can_keep_edges: bool
) -> None:
    """Raise unless memory holds the `n_bytes` that these networks take."""
    subject = "a network" if len(designs) == 1 else f"{len(designs)} networks"
    require_room(
        n_bytes,
        f"{subject} of {max(len(design.genes) for design in designs):,} genes",
        "Ask for fewer, with n_top_genes or mask_var"
        + ', or pass store="edges"' * can_keep_edges
        + ".",
        "Lower --n-top-genes" + ", or pass --store edges" * can_keep_edges + ".",
    )


def choose_store(
    store: Literal["all", "edges"] | None,
    designs: Sequence[Design],
    by_group: bool,
    counts: Counts,
    n_entries: Sequence[float],
    recipe: Recipe,
    options: Options,
) -> Options:
    """Return the options with what is to be kept, or raise unless memory can hold the work."""
    loaded = recipe.bytes_per_nonzero * max(n_entries)
    advice = "Use the default flavor, or fewer genes."
    require_room(loaded, f"this flavor on {max(n_entries):,.0f} non-zeros", advice, advice)
    n_streamed = 0 if isinstance(counts.matrix, CountMatrix) else max(n_entries)
    size = partial(network_bytes, designs, len(counts.is_gene), n_streamed=n_streamed)
    if designs[0].targets.any():
        store = "all"
    elif store is None:
        too_large = size(options) + loaded > memory.free_memory()
        store = "edges" if too_large or (by_group and options.shrink) else "all"
    options = options._replace(store=store)
    can_keep_edges = store == "all" and not designs[0].targets.any()
    require_room_for_networks(size(options) + loaded, designs, can_keep_edges=can_keep_edges)
    return options


def embed(values: Matrix, rows: Array, columns: Array, n_vars: int, workers: Workers) -> Matrix:
    """Place a matrix over some genes in one over all genes, without copying its values."""
    if sparse.issparse(values):
        places = rows[values.row].astype(np.int32), columns[values.col].astype(np.int32)
        return sparse.csr_matrix((values.data, places), shape=(n_vars, n_vars))
    if values.size == n_vars**2:
        return values
    indices: Array = np.empty(values.shape, index_type(values.size))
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
    factors: Array | None = None
    """The slope, and then the loadings."""

    @classmethod
    def of(
        cls,
        network: Network,
        design: Design,
        n_vars: int,
        record: Mapping[str, Any],
        workers: Workers,
        **by_gene: Array,
    ) -> "PackedNetwork":
        """Spread `network`, and further figures `by_gene`, from the tested genes over all genes."""
        genes, targeted = design.genes, design.targets.any()
        rows = genes[design.targets] if targeted else genes
        matrices = {n: embed(m, rows, genes, n_vars, workers) for n, m in network.matrices.items()}
        figures = {
            "tested": np.ones(len(genes), bool),
            **network.by_gene,
            **({"target": design.targets} if targeted else {}),
            **by_gene,
        }
        columns = {}
        for name, values in figures.items():
            columns[name] = np.full(n_vars, False if values.dtype == bool else np.nan)
            columns[name][genes] = values
        record = {**record, "n_genes": len(genes), **network.diagnostics}
        factors = None
        if shared := network.factors:
            factors = np.zeros((n_vars, 1 + shared.loadings.shape[1]), np.float32)
            factors[genes] = np.column_stack([shared.slope, shared.loadings])
        return cls(matrices, columns, {**record, "fdr": network.fdr._asdict()}, factors)


def write_networks(
    adata: AnnData,
    claim: Claim,
    networks: Mapping[Label, PackedNetwork],
    depth: Array,
    params: Mapping[str, Any],
) -> None:
    """Store the networks of one call, in place of any under that key. Nothing here takes time."""
    key, first = claim.key, next(iter(networks.values()))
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
    values: dict[Slot, Any] = {network_depth_slot(key): np.array(depth)[:, None]}
    for group, (label, network) in enumerate(networks.items()):
        prefix = prefix_of(key, group if label else None)
        values |= {matrix_slot(prefix, name): each for name, each in network.matrices.items()}
        if network.factors is not None:
            values[factors_slot(prefix)] = network.factors
        if label:
            values[Slot("varm", prefix)] = pd.DataFrame(network.by_gene, adata.var_names)
        else:
            values |= {figure_slot(key, name): each for name, each in network.by_gene.items()}
    tested = np.any([network.by_gene["tested"] for network in networks.values()], axis=0)
    values[figure_slot(key, "tested")] = tested
    tests = [table for each in networks.values() for table in each.record["fdr"].values()]
    claim.write(adata, values, entry, depth, *tests)
