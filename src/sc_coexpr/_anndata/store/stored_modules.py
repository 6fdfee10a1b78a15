"""Reading modules back from an AnnData; `modules` says how they are laid out."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._runtime.types import Array
from ...stats.modules.sets import GeneSet
from ..lazy import loaded, readable
from ..names import unknown
from ..read.groups import Label, group_values, label_of, read_groups, title_of
from .layout.modules import MODULES, ModuleSlots
from .network import is_network
from .slots import is_entry, joined, require_all_cells
from .stored import StoredNetwork, stored_fingerprints, stored_groups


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
    values = group_values(
        adata, entry["params"].get("groupby"), list(places), entry.get("group_kinds", "")
    )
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

    @cached_property
    def _tested(self) -> Array:
        if self._slots.tested.is_in(self._adata):
            return np.asarray(self._slots.tested.read(self._adata)) == 1
        flags = np.zeros(self._codes.shape, bool)
        for label, place in self._places.items():
            for network in self.networks(label):
                flags[network.genes, place] = True
        return flags

    def tested(self, label: Label) -> Array:
        """Flag the genes among which the modules of one of `labels` were sought."""
        return self._tested[:, self._places[label]]

    @cached_property
    def network_params(self) -> Mapping[str, Any]:
        """The parameters of the modules' network; none if that has been deleted."""
        entry = self._adata.uns.get(self.params["key"])
        return loaded(entry["params"]) if is_network(entry) else {}

    @property
    def groupby(self) -> list[str]:
        """The columns of `obs` that the modules' network was grouped by."""
        names = self.params.get("groupby", self.network_params.get("groupby"))
        return [] if names is None else [str(name) for name in names]

    @cached_property
    def cells(self) -> dict[Label, Array]:
        """The cells of every group of the modules' network."""
        return read_groups(self._adata, self.groupby)

    def _sources(self, label: Label, known: Iterable[Label]) -> list[Label]:
        """Return the group that the modules of `label` come from; for a consensus, several."""
        if "consensus_of" in self.params:
            return [label_of(row) for row in self.params["consensus_of"]]
        if title := self.params.get("group"):
            return [each for each in known if title_of(each) == title]
        return [label]

    def cells_of(self, label: Label) -> Array:
        """Return the cells that the modules of one of `labels` were found in."""
        own = [self.cells[each] for each in self._sources(label, self.cells) if each in self.cells]
        return np.concatenate([np.empty(0, np.intp), *own])

    def networks(self, label: Label) -> list[StoredNetwork]:
        """Return the networks that the modules of one of `labels` were found in."""
        adata, key = self._adata, self.params["key"]
        sources = self._sources(label, stored_groups(adata, key)) or [()]
        return [StoredNetwork(adata, key, each or None) for each in sources]


def _were_found_in(adata: AnnData, key: str, network: StoredNetwork) -> bool:
    """Tell whether the modules under `key` come from `network`, and not from an earlier one."""
    if not is_entry(entry := adata.uns.get(key), MODULES):
        return False
    params, by_group = loaded(entry.get("params", {})), "groups" in entry
    # Files that were saved by 0.1 have no fingerprint.
    return (
        params.get("key") == network.key
        and network.fingerprint in np.ravel(params.get("network", network.fingerprint))
        and (by_group or params.get("group") == (title_of(network.label) or None))
        and ModuleSlots.of(key, by_group=by_group).labels.is_in(readable(adata))
    )


def modules_for(adata: AnnData, key: str | None, network: StoredNetwork) -> list[GeneSet]:
    """Return the modules under `key`; if they are by group, those of the network's group.

    With no `key`, they are those under the default one, if they were found in this very network.
    """
    if key is None:
        key = "module"
        if not _were_found_in(adata, key, network):
            return []
    if not (is_entry(entry := adata.uns.get(key), MODULES) and "groups" in entry):
        return StoredModules(adata, key).sets
    if not network.label:
        raise ValueError(f"The modules {key!r} are by group, and network {network.key!r} is not.")
    return StoredModules(adata, key, network.label).sets
