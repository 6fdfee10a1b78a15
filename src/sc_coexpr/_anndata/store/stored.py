"""Reading a network back from an AnnData; `network` says how it is laid out."""

import zlib
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike
from scipy import sparse

from ..._runtime.types import Array, Matrix
from ..._runtime.workers import Workers
from ...stats.network.fdr import KEPT_FDR, FdrTable, least_z
from ...stats.network.shrinkage import Factors
from ..lazy import loaded, readable
from ..names import Message, listing, require_unique, unknown
from ..read.counts import Counts
from ..read.depth import Depth, parameter_of, read_depth
from ..read.genes import named_genes
from ..read.groups import Label, label_of, title_of
from .layout.networks import (
    NETWORK,
    factors_slot,
    figure_slot,
    matrix_slot,
    network_depth_slot,
    prefix_of,
)
from .network import FORMAT_VERSION, is_network
from .slots import joined, require_all_cells


def _find_group(key: str, entry: Mapping[str, Any], group: Any) -> tuple[int | None, Label]:
    if "groups" not in entry:
        if group is not None:
            raise ValueError(
                f"Network {key!r} has no groups. Run scx.tl.coexpression with groupby."
            )
        return None, ()
    labels = [label_of(row) for row in entry["groups"]]
    shown = [label[0] if len(label) == 1 else label for label in labels]
    if group is None and len(labels) > 1:
        raise ValueError(
            f"Network {key!r} is by group. Pass group, one of: {', '.join(map(repr, shown))}."
        )
    label = labels[0] if group is None else label_of(group)
    if label not in labels:
        raise unknown("group", group, shown, "A group with too few cells has no network.")
    return labels.index(label), label


def stored_groups(adata: AnnData, key: str) -> list[Label]:
    """Return the groups that have a network under `key`."""
    entry = adata.uns.get(key)
    return [label_of(row) for row in loaded(entry.get("groups", []))] if is_network(entry) else []


def _records(entry: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the record of each of an entry's networks."""
    return list(entry["networks"].values()) if "networks" in entry else [entry]


def _is_complete(entry: Mapping[str, Any]) -> bool:
    """Tell whether an entry has all its fields. Joining objects drops those that differ."""
    records, params = _records(entry), entry.get("params", {})
    return (
        {"format_version", "matrices", "columns"} <= set(entry)
        and {"method", "depth"} <= set(params)
        and len(records) == len(entry.get("groups", [()]))
        and all({"n_cells", "n_genes", "fdr"} <= set(record) for record in records)
        and all(len(record["fdr"]) == len(FdrTable._fields) for record in records)
    )


def _fingerprint(record: Mapping[str, Any]) -> str:
    return f"{zlib.crc32(np.asarray(record['fdr']['padj']).tobytes()):08x}"


def stored_fingerprints(adata: AnnData, key: str) -> list[str] | None:
    """Return the fingerprint of each network under `key`, or None if there is none."""
    if not is_network(adata.uns.get(key)):
        return None
    if not _is_complete(entry := loaded(adata.uns[key])):
        raise joined(f"Network {key!r}")
    return [_fingerprint(record) for record in _records(entry)]


class StoredNetwork:
    """A network in an AnnData, over the tested genes that the object still has.

    Its matrices have a column for each of `names`, and a row for each of `rows`: the same genes,
    unless there were targets.
    """

    def __init__(self, adata: AnnData, key: str, group: Any = None) -> None:
        adata = readable(adata)
        networks = [name for name, entry in adata.uns.items() if is_network(entry)]
        require_all_cells(adata, NETWORK, key, f"Network {key!r}")
        if key not in networks:
            advice = "Run scx.tl.coexpression(adata) first, or pass its key_added as key."
            raise unknown("network", key, networks, python=advice)
        entry = loaded(adata.uns[key])
        if entry.get("format_version", 0) > FORMAT_VERSION:
            raise ValueError(f"Network {key!r} was saved by a newer sc_coexpr. Upgrade to read it.")
        if not _is_complete(entry):
            raise joined(f"Network {key!r}")
        number, self.label = _find_group(key, entry, group)
        self.key, self._has_depth = key, "kind" in entry
        self._adata, self._prefix = adata, prefix_of(key, number)
        self._title = f"{key!r}" + (f" of {title_of(self.label)}" if self.label else "")
        self.params: Mapping[str, Any] = entry["params"]
        self.record: Mapping[str, Any] = entry if number is None else entry["networks"][str(number)]
        self.extras = [str(name) for name in entry["matrices"] if name not in ("estimate", "z")]
        self._matrices: dict[str, Matrix] = {}
        fdr = self.record["fdr"]
        self.fdr = FdrTable(fdr["z" if entry["format_version"] == 1 else "evidence"], fdr["padj"])
        self.keeps_all = self.params.get("store", "all") == "all"
        self.is_shrunk = bool(self.params.get("shrink", "unshrunk" in self.extras))

        if number is None:
            columns = {figure_slot(key, name).name: name for name in entry["columns"]}
            table = adata.var.filter(list(columns)).rename(columns=columns)
        else:
            table = loaded(adata.varm.get(self._prefix, pd.DataFrame()))
        slots = [matrix_slot(self._prefix, name) for name in entry["matrices"]]
        lost = [str(slot) for slot in slots if not slot.is_in(adata)]
        lost += [f"its {name!r} by gene" for name in entry["columns"] if name not in table]
        if lost:
            raise ValueError(f"Network {self._title} has lost {', '.join(lost)}. Compute it again.")
        if table["tested"].isna().any() or table["tested"].sum() > self.record["n_genes"]:
            raise joined(f"Network {self._title}")
        self.genes = np.flatnonzero(table["tested"].to_numpy(bool))
        self.by_gene = {name: table[name].to_numpy()[self.genes] for name in entry["columns"]}
        self.names: pd.Index = adata.var_names[self.genes]
        require_unique(self.names)
        self.undefined: Array = self.by_gene["undefined"]
        self.weights: Array | None = self.by_gene.get("weight")
        self.rows = np.flatnonzero(self.by_gene.get("target", self.by_gene["tested"]))

    @property
    def fingerprint(self) -> str:
        """What tells these tests from those of other cells, genes or settings."""
        return _fingerprint(self.record)

    @property
    def missing(self) -> Array:
        """The genes that have no estimate. Shrinkage gives every gene one."""
        return self.undefined & (not self.is_shrunk)

    @property
    def is_differential(self) -> bool:
        """Whether the estimates are differences between two conditions."""
        return "corr_group" in self.extras

    def padj(self, z: Array, first: Array, second: Array) -> Array:
        """Return the adjusted p-values of pairs, given their z and their genes' columns."""
        weights = [] if self.weights is None else [self.weights[first], self.weights[second]]
        return self.fdr.adjust(z, *weights)

    def edges(self, max_padj: float, wanted: Array | None = None) -> tuple[Array, Array]:
        """Return the row and the column of each pair that passes, and has a `wanted` gene."""
        wanted = np.ones(len(self.genes), bool) if wanted is None else wanted
        if self.keeps_all:
            weights = [] if self.weights is None else [self.weights] * 2
            rows, columns = self._reaching(least_z(self.fdr.least(max_padj), *weights), wanted)
        elif max_padj > KEPT_FDR:
            raise self._not_kept(f"pairs past a false discovery rate of {KEPT_FDR:g}")
        else:
            rows, columns = self._kept("z").nonzero()
            listed = wanted[rows] & ((rows < columns) | ~wanted[columns])
            rows, columns = rows[listed].astype(np.intp), columns[listed].astype(np.intp)
        if max_padj >= 1:
            return rows, columns
        passes = self.padj(self.at("z", rows, columns), self.rows[rows], columns) <= max_padj
        return rows[passes], columns[passes]

    def _reaching(self, least: float, wanted: Array) -> tuple[Array, Array]:
        z, free = self["z"], np.ones(len(self.genes), bool)
        rows = np.argsort(~wanted[self.rows], kind="stable")
        if len(rows) == len(wanted):
            rows = rows[: wanted.sum()]
        # A pair whose genes both have a row is listed in the first that is visited.
        partners = [np.empty(0, np.intp)]
        for row, gene in zip(rows, self.rows[rows], strict=True):
            free[gene] = False
            candidates = free if wanted[gene] else free & wanted
            partners.append(np.flatnonzero((np.abs(z[row]) >= least) & candidates))
        return np.repeat(rows, [len(p) for p in partners[1:]]), np.concatenate(partners)

    def counts_in(self, layer: str | None, use_raw: bool | None) -> tuple[str | None, bool]:
        """Return where to read counts: where the user says, or else where this network did."""
        if layer is not None or use_raw:
            return layer, bool(use_raw)
        return self.params.get("layer"), use_raw is None and bool(self.params.get("use_raw"))

    def read_depth(
        self, depth: str | ArrayLike | None, counts: Counts, use_raw: bool, workers: Workers
    ) -> Depth:
        """Resolve `depth`. By default, the network's own counts get the depth that it used."""
        source, slot = self.params["depth"], network_depth_slot(self.key)
        if depth is None and (counts.layer, use_raw) == self.counts_in(None, None):
            if self._has_depth and slot.is_in(self._adata):
                return Depth(np.asarray(slot.read(self._adata), np.float64).ravel(), source)
            if source == "array":
                raise ValueError(
                    f"The depth of network {self._title} was an array, which is not stored. "
                    "Pass it as depth."
                )
            depth = parameter_of(source, self._adata)
        return read_depth(self._adata, depth, counts, workers)

    def require(self, purpose: str, *, correlations: bool = True) -> None:
        """Raise unless the network is square and, if `correlations`, holds those."""
        if "target" in self.by_gene:
            raise ValueError(
                f"{purpose} needs all pairs of its genes, but {self._title} has targets."
            )
        if correlations and self.is_differential:
            raise ValueError(f"{purpose} needs correlations, but {self._title} holds differences.")

    def _stored_name(self, name: str) -> str:
        if name == "unshrunk" and not self.is_shrunk:
            return "estimate"
        if name not in ("estimate", "z", *self.extras):
            calls = {"se": "coexpression(se=True)", "unshrunk": "coexpression(shrink=True)"}
            call = calls.get(name, "differential_coexpression")
            raise ValueError(f"Network {self._title} has no {name!r}. It comes from scx.tl.{call}.")
        return name

    def _not_kept(self, what: str) -> ValueError:
        cause = f"Network {self._title} keeps only its edges, so it has no {what}."
        return ValueError(Message(cause, 'Compute it with store="all".', "Pass --store all."))

    def __getitem__(self, name: str) -> Array:
        """Return one matrix. It may be the stored array: do not write to it."""
        name = self._stored_name(name)
        if not self.keeps_all:
            if name != "estimate":
                raise self._not_kept(f"{name!r} for every pair")
            return self.estimates(self.rows, self.rows)
        if name not in self._matrices:
            self._matrices[name] = self._cut(matrix_slot(self._prefix, name).read(self._adata))
        return self._matrices[name]

    def _kept(self, name: str) -> sparse.csr_array:
        """Return the pairs that a network of edges has of one matrix, in both triangles."""
        if name not in self._matrices:
            matrix = sparse.csr_array(matrix_slot(self._prefix, name).read(self._adata))
            matrix = matrix[self.genes][:, self.genes]
            self._matrices[name] = (matrix + matrix.T).sorted_indices()
        return self._matrices[name]

    @cached_property
    def factors(self) -> Factors | None:
        """What the genes of a shrunk network share. Its estimate is that, plus a sparse rest."""
        if not (slot := factors_slot(self._prefix)).is_in(self._adata) or not self._has_depth:
            return None
        table = np.asarray(slot.read(self._adata))[self.genes]
        return Factors(table[:, 1:], table[:, 0]) if self.is_shrunk else None

    def at(self, name: str, rows: Array, columns: Array) -> Array:
        """Return the values of single pairs that `edges` gave."""
        if self.keeps_all:
            return self[name][rows, columns]
        matrix = self._kept(self._stored_name(name))
        return matrix[rows, columns] if len(rows) else np.empty(0, matrix.dtype)

    def estimates(self, rows: Array, columns: Array) -> Array:
        """Return a copy of the estimates in some rows and columns."""
        if self.keeps_all:
            return self["estimate"][np.ix_(rows, columns)]
        if self.factors is None:
            raise self._not_kept("factors to give the other pairs' estimates")
        values = self.factors.take(rows).between(self.factors.take(columns))
        kept = self._kept("estimate")[rows][:, columns].tocoo()
        values[kept.row, kept.col] = kept.data
        values[np.equal.outer(rows, columns)] = 1
        return values

    def _cut(self, matrix: Matrix) -> Array:
        rows, shape = self.genes[self.rows], (len(self.rows), len(self.genes))
        if not sparse.issparse(matrix):
            return np.asarray(matrix if shape == matrix.shape else matrix[np.ix_(rows, self.genes)])
        if matrix.format == "csr" and matrix.nnz == np.prod(shape) and matrix.has_sorted_indices:
            return matrix.data.reshape(shape)
        return matrix.tocsr()[rows][:, self.genes].toarray()

    def locate(self, genes: str | Iterable[str]) -> Array:
        """Return the columns of the named genes, in `var` order."""
        named = named_genes(self._adata, genes)
        columns = np.flatnonzero(named[self.genes])
        named[self.genes] = False
        if named.any():
            raise ValueError(
                Message(
                    f"Not tested in network {self._title}: "
                    f"{listing(self._adata.var_names[named])}.",
                    "To test a gene, name it in targets, list it in mask_var or raise n_top_genes "
                    "in scx.tl.coexpression; it must be detected in these cells.",
                    "To test a gene, pass it as --target, or raise --n-top-genes.",
                )
            )
        return columns
