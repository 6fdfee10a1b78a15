"""Reading modules back from an AnnData; `modules` says how they are laid out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._runtime.types import Array
from ...stats.modules.sets import GeneSet
from ..lazy import loaded, readable
from ..names import unknown
from ..read.groups import Label, group_values, label_of, title_of
from .layout.modules import MODULES, ModuleSlots
from .slots import is_entry, joined, require_all_cells
from .stored import StoredNetwork, stored_fingerprints


def chosen_groups(
    adata: AnnData, key: str, entry: Mapping[str, Any], group: Any
) -> tuple[dict[Label, int], dict[Label, Any]]:
    """Return the place of each group that is asked for, and for all groups their values in `obs`.

    A result that is not by group has one place, with the empty label.
    """
    if "groups" not in entry:
        if group is not None and title_of(label_of(group)) != entry["params"].get("group"):
            raise ValueError(f"{key!r} is not by group, and is not of group {group!r}.")
        return {(): 0}, {}
    places = {label_of(row): k for k, row in enumerate(entry["groups"])}
    values = group_values(adata, entry["params"].get("groupby"), list(places))
    if group is None:
        return places, values
    if (label := label_of(group)) not in places:
        raise unknown("group", group, values.values(), "A group with too few cells has none.")
    return {label: places[label]}, {}


def _require_current(adata: AnnData, key: str, params: Mapping[str, Any]) -> None:
    # A network that was deleted to save memory leaves its modules valid.
    current = stored_fingerprints(adata, params["key"]) if "network" in params else None
    if current is not None and not set(np.ravel(params["network"])) <= set(current):
        raise ValueError(
            f"The modules {key!r} were found in an earlier network {params['key']!r}, which has "
            "been replaced since. Find them again, as with scx.tl.gene_modules(adata)."
        )


class StoredModules:
    """The modules of one `group` or of all, over the genes that the object still has.

    `labels` are the groups that were asked for, or the empty label if the modules are not by
    group. `groups` has their values in `obs`, if a table of them needs a column for that.
    """

    def __init__(self, adata: AnnData, key: str, group: Any = None) -> None:
        adata, title = readable(adata), f"The set of modules {key!r}"
        require_all_cells(adata, MODULES, key, title)
        entry = loaded(adata.uns[key]) if is_entry(adata.uns.get(key), MODULES) else {}
        self._slots = slots = ModuleSlots.of(key, by_group="groups" in entry)
        if not (entry and slots.labels.is_in(adata) and slots.strength.is_in(adata)):
            raise ValueError(
                f"No modules are stored as {key!r}. Run scx.tl.gene_modules(adata) first."
            )
        self._strength = np.asarray(slots.strength.read(adata), float).reshape(adata.n_vars, -1)
        n_members = np.sum(~np.isnan(self._strength))
        if "params" not in entry or n_members > entry.get("n_genes", np.inf):
            raise joined(title)
        self._adata, self.key, self.params = adata, key, entry["params"]
        _require_current(adata, key, self.params)
        self._places, self.groups = chosen_groups(adata, key, entry, group)
        self.labels = list(self._places)
        if "groups" in entry:
            self._codes = np.asarray(slots.labels.read(adata))
            self._names = [str(name) for name in entry["names"]]
        else:
            column = pd.Categorical(slots.labels.read(adata))
            self._codes, self._names = column.codes[:, None], list(column.categories.astype(str))
        self.sets = [each for label in self.labels for each in self._sets_of(label)]

    def _sets_of(self, label: Label) -> list[GeneSet]:
        """Return a group's modules, each with its strongest genes first."""
        codes, strength = (each[:, self._places[label]] for each in (self._codes, self._strength))
        members = np.flatnonzero((codes >= 0) & ~np.isnan(strength))
        members = members[np.lexsort((-strength[members], codes[members]))]
        found, starts = np.unique(codes[members], return_index=True)
        return [
            GeneSet(self._names[int(code)], genes, strength[genes], label)
            for code, genes in zip(found, np.split(members, starts[1:]), strict=False)
        ]

    def of(self, label: Label) -> list[GeneSet]:
        """Return the modules of one of `labels`."""
        return [each for each in self.sets if each.group == label]

    def tested(self, label: Label) -> Array:
        """Flag the genes among which the modules of one of `labels` were sought."""
        if self._slots.tested.is_in(self._adata):
            return np.asarray(self._slots.tested.read(self._adata))[:, self._places[label]] == 1
        flags = np.zeros(self._adata.n_vars, bool)
        flags[self.networks(label)[0].genes] = True
        return flags

    def networks(self, label: Label) -> list[StoredNetwork]:
        """Return the network that the modules of `label` come from; for a consensus, several."""
        key, title = self.params["key"], self.params.get("group")
        if label:
            return [StoredNetwork(self._adata, key, label)]
        if "consensus_of" in self.params:
            return [StoredNetwork(self._adata, key, row) for row in self.params["consensus_of"]]
        stored = loaded(self._adata.uns.get(key, {}).get("groups", []))
        own = next((row for row in stored if title_of(label_of(row)) == title), None)
        return [StoredNetwork(self._adata, key, own)]


def modules_found_in(adata: AnnData, key: str, network: StoredNetwork) -> list[GeneSet]:
    """Return the modules under `key` if they come from `network`, and not from an earlier one."""
    if not is_entry(entry := adata.uns.get(key), MODULES):
        return []
    params, by_group = loaded(entry.get("params", {})), "groups" in entry
    # Files that were saved by 0.1 have no fingerprint.
    is_own = (
        params.get("key") == network.key
        and network.fingerprint in np.ravel(params.get("network", network.fingerprint))
        and (by_group or params.get("group") == (title_of(network.label) or None))
        and ModuleSlots.of(key, by_group=by_group).labels.is_in(readable(adata))
    )
    return modules_for(adata, key, network) if is_own else []


def modules_for(adata: AnnData, key: str, network: StoredNetwork) -> list[GeneSet]:
    """Return the modules under `key`; if they are by group, those of the network's group."""
    modules = StoredModules(adata, key)
    if modules.groups and network.label not in modules.groups:
        raise ValueError(f"The modules {key!r} are by group, and this network is of none of them.")
    return modules.of(network.label if modules.groups else ())
