"""A line for each module, from which to tell biology from artefact."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.lazy import readable
from .._anndata.names import require
from .._anndata.read.gene_sets import read_counts_for
from .._anndata.read.groups import (
    Label,
    group_column,
    group_values,
    label_of,
    stack_groups,
    title_of,
)
from .._anndata.read.selection import MIN_CELLS
from .._anndata.store.layout.networks import network_depth_slot
from .._anndata.store.modules import scores_of
from .._anndata.store.stored_modules import StoredModules
from .._runtime.types import Array
from .._runtime.workers import Workers
from ..stats.modules import summary
from ..stats.modules.sets import GeneSet

_HUBS = 5
_END = r"(?:$|[-_ ])"
"""A symbol may be followed by an id, or by a number that makes it unique."""
_FAMILIES = {
    "ribosomal": (
        "ribo",
        rf"(?:RP[LS](?:\d+|P[012]|A)(?:A?L\d?|A|X|Y\d)?(?:P\d+)?|FAU|UBA52){_END}",
    ),
    "mitochondrial": ("mt", rf"MT[-.:]|MT(?:ND\dL?|CO\d|ATP\d|CYB)P\d+{_END}"),
}
"""For each, scanpy's usual column of `var`, and the symbols of its genes and pseudogenes."""
_DONOR_COLUMNS = ("donor", "donor_id", "individual", "patient", "sample", "sample_id")
_CELLS_A_LEVEL = 5
_COPY = 0.99
"""A column of `obs` that explains more than this is a copy of the score."""
_FEW_CELLS = 0.06
"""Half the share of cells that carry a score which is normal."""
_LITTLE = 0.05
"""A column that explains less of a score is not named: some column always explains a little."""
_MUCH = 1 / 3
"""Donors or depth that explain this share of a score's variance get a note."""
_TYPES = {
    **dict.fromkeys(["n_cells", "n_donors"], "Int64"),
    **dict.fromkeys(["explained_by", "explained_level", "highest_in"], "object"),
}
"""For the columns whose type would otherwise depend on whether a value is missing."""
_COLUMNS = [
    *("module", "n_genes", "hubs", "coherence", "ribosomal_share", "mitochondrial_share"),
    *("depth_correlation", "n_cells", "cell_share", "n_donors", "top_donor_share"),
    *("explained_by", "explained_level", "explained_share", "highest_in", "excess", "note"),
]


def _depth(adata: AnnData, modules: StoredModules) -> Array:
    """Return the depth of the modules' network; NaN if it was an array that was not stored."""
    if (slot := network_depth_slot(modules.params["key"])).is_in(adata):
        return np.ravel(slot.read(adata))
    if modules.params["depth"] == "array":
        return np.full(adata.n_obs, np.nan)
    with Workers() as workers:
        return read_counts_for(adata, modules.params, None, None, None, workers)[1].values


def _donors(adata: AnnData, modules: StoredModules, sample_key: str | None) -> Array | None:
    """Return each cell's donor as a code, if any column is known to hold them."""
    if sample_key is None:
        by_name = {str(name).lower(): name for name in adata.obs}
        covariates = modules.network_params.get("covariates")
        adjusted = [] if covariates is None else [name for name in covariates if name in adata.obs]
        guesses = [by_name[name] for name in _DONOR_COLUMNS if name in by_name]
        guesses += [name for name in adjusted if adata.obs[name].dtype.kind != "f"]
        if not guesses:
            return None
        sample_key = guesses[0]
    require("obs column", sample_key, adata.obs.columns)
    return pd.factorize(adata.obs[sample_key])[0]


def _of_genes(adata: AnnData, modules: StoredModules, label: Label) -> dict[str, Any]:
    sets: list[GeneSet] = modules.of(label)
    names = adata.var_names.astype(str)
    columns: dict[str, Any] = {
        "module": [each.name for each in sets],
        "n_genes": [len(each.genes) for each in sets],
        "hubs": [", ".join(names[each.genes[:_HUBS]]) for each in sets],
    }
    for family, (column, pattern) in _FAMILIES.items():
        flags = np.asarray(names.str.match(pattern, case=False))
        if column in adata.var and adata.var[column].dtype == bool:
            flags = flags | adata.var[column].to_numpy()
        columns[f"{family}_share"] = [flags[each.genes].mean() for each in sets]
        columns[f"{family}_hubs"] = [flags[each.genes[:_HUBS]].mean() for each in sets]
    if modules.network_params:
        means = [
            [
                summary.mean_estimate(n.estimates, np.flatnonzero(np.isin(n.genes, s.genes)))
                for s in sets
            ]
            for n in modules.networks(label)
        ]
        columns["coherence"] = pd.DataFrame(means).median().to_numpy()
    return columns


def _of_carriers(scores: Array, donors: Array | None) -> dict[str, Any]:
    cells = [summary.carriers(score) for score in scores.T]
    sizes = np.array([len(each) for each in cells])
    columns = {"n_cells": sizes, "cell_share": sizes / len(scores)}
    if donors is not None:
        tallies = [np.bincount(donors[each] + 1, minlength=2)[1:] for each in cells]
        columns["n_donors"] = np.array([np.count_nonzero(each) for each in tallies])
        columns["top_donor_share"] = np.array([each.max() for each in tallies]) / sizes
        if _CELLS_A_LEVEL * len(np.unique(donors)) <= len(donors):
            columns["donors_explain"] = summary.explained_by_levels(scores, donors)[0]
    return columns


def _explanation(obs: pd.DataFrame, scores: Array) -> dict[str, Any]:
    """Return the column of `obs` that explains most of each score, and its highest level."""
    best = np.zeros(scores.shape[1])
    names, levels = np.full((2, len(best)), None, object)
    for name, column in obs.items():
        if column.dtype.kind in "iuf":
            values = column.to_numpy(np.float64, na_value=np.nan)
            share = summary.correlations(scores, values) ** 2 * np.isfinite(values).mean()
            share, top = np.where(share > _COPY, 0, share), np.full(len(best), None, object)
        else:
            codes, known = pd.factorize(column.astype(str).where(column.notna()))
            if not 2 <= len(known) <= len(codes) / _CELLS_A_LEVEL:
                continue
            share, places = summary.explained_by_levels(scores, codes)
            top = column.to_numpy(object)[[np.argmax(codes == each) for each in places]]
        better = share > best
        names[better], levels[better], best[better] = name, top[better], share[better]
    names[best < _LITTLE] = levels[best < _LITTLE] = None
    return {"explained_by": names, "explained_level": levels, "explained_share": best}


def _elsewhere(
    scores: Array, own: Array, cells: Mapping[Label, Array], groups: Mapping[Label, Any]
) -> dict[str, Any]:
    """Return the group with the highest mean score, and by how far it exceeds the `own` cells."""
    means = np.array([scores[each].mean(axis=0) for each in cells.values()])
    labels, spread = list(cells), scores[own].std(axis=0, dtype=np.float64)
    excess = (means.max(axis=0) - scores[own].mean(axis=0)) / np.where(spread > 0, spread, np.inf)
    highest = group_column(groups, [labels[k] for k in means.argmax(axis=0)])
    return {"highest_in": highest, "excess": excess}


def _note(row: Mapping[str, Any]) -> str:
    """Put in words the figures that should make a user look twice."""
    few, elsewhere = row.get("cell_share", 1) < _FEW_CELLS, row.get("excess", 0) >= 1
    by_donor = row.get("donors_explain", 0) >= _MUCH
    notes = {
        "possible contamination": few and (elsewhere or by_donor),
        **{name: max(row[f"{name}_share"], row[f"{name}_hubs"]) > 0.5 for name in _FAMILIES},
        "few cells": few,
        f"higher in {title_of(label_of(row.get('highest_in')))}": few and elsewhere,
        "differs by donor": by_donor,
        "follows depth": row.get("depth_correlation", 0) ** 2 >= _MUCH,
    }
    return "; ".join(text for text, applies in notes.items() if applies)


def module_summary(
    adata: AnnData,
    *,
    key: str = "module",
    group: Any = None,
    gene_symbols: str | None = None,
    sample_key: str | None = None,
) -> pd.DataFrame:
    """Describe each module, so that biology can be told from artefact.

    Figures about cells are over those that the module was found in.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.gene_modules` has run on.
    key, group, gene_symbols
        As in :func:`modules`.
    sample_key
        The column of `obs` that holds the donors. By default, one that is called donor, individual,
        patient or sample, or else the network's first covariate of labels.

    Returns
    -------
    One row a module, after `group` if they are by group. Figures that do not apply are missing.

    `module`, `n_genes`, `hubs`
        Its name, its size, and its five strongest genes.
    `coherence`
        The mean estimate between its genes; for a consensus, the median of that over the groups.
    `ribosomal_share`, `mitochondrial_share`
        The share of its genes that are such, by their symbols or by ``var["ribo"]`` and
        ``var["mt"]``.
    `depth_correlation`
        Of its score with log depth. Log-normalised counts rise a little with depth in any case.
    `n_cells`, `cell_share`
        The cells that carry it: the fewest that hold half the variance of its score. They are about
        12% for a programme that varies in all cells, and far fewer for doublets or a rare state.
    `n_donors`, `top_donor_share`
        How many donors those cells come from, and the share of them that one donor gives.
    `explained_by`, `explained_level`, `explained_share`
        The column of `obs` that explains most of the score's variance, the label in it with a high
        score, and the share explained. Under 5%, no column is named.
    `highest_in`, `excess`
        The group with the highest mean score, and by how many standard deviations of the module's
        own cells that exceeds their mean.
    `note`
        What should make you look twice. "possible contamination" marks a module that few cells
        carry, and that belongs to another group or differs much by donor, as doublets and ambient
        RNA do. A rare state of these cells can look the same, so read the hubs.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> scx.tl.gene_modules(adata)
    >>> summary = scx.get.module_summary(adata).set_index("module")
    >>> summary.loc[adata.var.loc["CD79A", "module"], "explained_level"]
    'CD19+ B'
    """
    adata = readable(adata, gene_symbols)
    modules = StoredModules(adata, key, group)
    depth, donors = _depth(adata, modules), _donors(adata, modules, sample_key)
    cells = {label: own for label, own in modules.cells.items() if len(own) >= MIN_CELLS}
    groups = group_values(adata, modules.groupby, list(cells)) if any(cells) else {}
    tables = {}
    for label in modules.labels:
        columns, own = _of_genes(adata, modules, label), modules.cells_of(label)
        if columns["module"] and len(own := own[depth[own] != 0]) >= MIN_CELLS:
            everywhere = scores_of(adata, modules, label)
            scores = everywhere[own].astype(np.float64)
            columns["depth_correlation"] = summary.correlations(scores, np.log(depth[own]))
            columns |= _of_carriers(scores, None if donors is None else donors[own])
            columns |= _explanation(adata.obs.iloc[own], scores)
            columns |= _elsewhere(everywhere, own, cells, groups) if groups else {}
        table = pd.DataFrame(columns)
        table["note"] = [_note(row) for row in table.to_dict("records")]
        tables[label] = table.reindex(columns=_COLUMNS).astype(_TYPES)
    return stack_groups(tables, modules.groups)
