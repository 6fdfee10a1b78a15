"""How gene modules, and the scores of gene sets, are stored in an AnnData.

One set of modules is two columns of `var`. Modules by group are two arrays in `varm`, with a column
for each group, and a gene's module is then its place in the entry's `names`. Either way the scores
have a column for each of `names`, and `group_of` gives its group's place in `groups`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._runtime.types import Array
from ...stats.modules.sets import GeneSet
from ..lazy import loaded, readable
from ..read.groups import Label, group_column, kinds_of, label_of
from .layout.modules import MODULES, SCORES, ModuleSlots, scores_slot
from .slots import Claim, is_entry, require_all_cells
from .stored_modules import StoredModules, chosen_groups


def claim_modules(adata: AnnData, key: str, *, by_group: bool = False) -> Claim:
    """Declare modules under `key`."""
    return Claim(adata, MODULES, key, ModuleSlots.of(key, by_group=by_group))


def claim_scores(adata: AnnData, key: str) -> Claim:
    """Declare the scores of gene sets under `key`."""
    return Claim(adata, SCORES, key, [scores_slot(key)])


def _entry(
    sets: Sequence[GeneSet], labels: Sequence[Label], params: Mapping[str, Any]
) -> dict[str, Any]:
    entry = {"params": dict(params), "names": np.array([each.name for each in sets], object)}
    if any(labels):
        entry["groups"] = np.array(labels, object)
        entry["group_of"] = np.array([labels.index(each.group) for each in sets], int)
    return entry


def write_modules(
    adata: AnnData,
    claim: Claim,
    sets: Sequence[GeneSet],
    tested: Mapping[Label, Array],
    scores: Array,
    params: Mapping[str, Any],
) -> None:
    """Store modules, the genes that each group's were sought among, and the cells' scores."""
    labels, shape = list(tested), (adata.n_vars, len(tested))
    codes, strength = np.full(shape, -1, np.int32), np.full(shape, np.nan)
    is_tested = np.zeros(shape, bool)
    for column, genes in enumerate(tested.values()):
        is_tested[genes, column] = True
    for code, each in enumerate(sets):
        own = each.genes, labels.index(each.group)
        codes[own], strength[own] = code, each.weights
    entry = _entry(sets, labels, params) | {"n_genes": int(np.sum(codes >= 0))}
    by_gene = codes, strength
    if not any(labels):
        names = pd.Index(entry["names"], dtype=str)
        by_gene = pd.Categorical.from_codes(codes[:, 0], names), strength[:, 0]
    slots = ModuleSlots.of(claim.key, by_group=any(labels))
    values = dict(zip(slots, (*by_gene, scores, is_tested), strict=True))
    claim.write(adata, values, entry, strength, scores)


def write_scores(
    adata: AnnData,
    claim: Claim,
    sets: Sequence[GeneSet],
    groups: Mapping[Label, Any],
    scores: Array,
    params: Mapping[str, Any],
) -> None:
    """Store the cells' scores for gene sets, whose `groups` may be those of other data."""
    if len(set(map(len, groups))) > 1:
        raise ValueError("The groups of the gene sets mix tuples of different lengths.")
    entry = _entry(sets, list(groups), params) | {
        "n_genes": np.array([len(each.genes) for each in sets], int),
        "n_missing": np.array([each.n_missing for each in sets], int),
    }
    if groups:
        entry["group_kinds"] = kinds_of(groups)
    claim.write(adata, {scores_slot(claim.key): scores}, entry, scores)


def read_scores(adata: AnnData, key: str, group: Any = None) -> pd.DataFrame:
    """Return the stored scores of modules or gene sets. By group, columns have two levels."""
    adata, slot = readable(adata), scores_slot(key)
    require_all_cells(adata, SCORES, key, f"The set of scores {key!r}")
    if not is_entry(adata.uns.get(key), SCORES):
        StoredModules(adata, key)
    if not slot.is_in(adata):
        raise ValueError(f"{key!r} has lost its scores, {slot}. Compute it again.")
    entry = loaded(adata.uns[key])
    places, groups = chosen_groups(adata, key, entry, group)
    group_of = entry.get("group_of", np.zeros(len(entry["names"]), int))
    chosen = np.flatnonzero(np.isin(group_of, list(places.values())))
    columns = pd.Index([str(entry["names"][k]) for k in chosen], name="module")
    if groups:
        own = group_column(groups, [label_of(entry["groups"][k]) for k in group_of])
        columns = pd.MultiIndex.from_arrays([own, columns], names=["group", "module"])
    return pd.DataFrame(np.asarray(slot.read(adata))[:, chosen], adata.obs_names, columns)


def scores_of(adata: AnnData, modules: StoredModules, label: Label) -> Array:
    """Return every cell's scores for the modules that one group still has."""
    scores, names = (
        read_scores(adata, modules.key, label or None),
        [s.name for s in modules.of(label)],
    )
    if not set(names) <= set(scores.columns):
        raise ValueError(
            f"The modules in var[{modules.key!r}] were renamed, so their scores cannot be told. "
            f"Give them the same names in uns[{modules.key!r}]['names']."
        )
    return scores[names].to_numpy()
