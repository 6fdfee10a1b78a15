"""The name of every slot that this package writes, by the kind of result."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from ..lazy import loaded


class Slot(NamedTuple):
    """A place in an AnnData, such as ``var["module"]``."""

    table: Literal["obs", "var", "obsm", "varm", "varp", "layers", "uns"]
    name: str

    def __str__(self) -> str:
        return f"{self.table}[{self.name!r}]"

    def is_in(self, adata: AnnData) -> bool:
        """Tell whether `adata` has something there."""
        return self.name in getattr(adata, self.table)

    def read(self, adata: AnnData) -> Any:
        """Return what is there, in memory."""
        return loaded(getattr(adata, self.table)[self.name])


class Kind(NamedTuple):
    """A kind of result. Only a result of the same kind and key may replace one."""

    name: str
    usual: Callable[[str], Iterable[Slot]]
    """The slots that it may write under a key. Stamps flag them by place, so only append."""
    has_shape: Callable[[Mapping[str, Any]], bool]
    """Recognises an entry of `uns` that was saved before entries named their kind and slots."""
    implied: Callable[[AnnData, str, Mapping[str, Any] | None], Iterable[Slot]]
    """The slots that such an entry implies; with None, those that are ours without any entry."""


DEPTH_RECORDS = Slot("uns", "recorded_depths")
"""Shared by all results that record a depth."""


class DepthSlots(NamedTuple):
    """A recorded depth, and the sums by which its matrix is known."""

    depth: Slot
    row_sums: Slot
    column_sums: Slot

    @classmethod
    def of(cls, column: str) -> "DepthSlots":
        """Name them after the column of `obs`."""
        return cls(
            Slot("obs", column), Slot("obsm", f"{column}_sums"), Slot("varm", f"{column}_sums")
        )


# Networks

GENE_FIGURES = ("tested", "undefined", "biological_share")
"""The figures by gene that every network has."""


def prefix_of(key: str, group: int | None) -> str:
    """Return what the names of a network's slots start with."""
    return key if group is None else f"{key}_group{group}"


def matrix_slot(prefix: str, name: str) -> Slot:
    """Return the slot of one of a network's matrices."""
    return Slot("varp", prefix if name == "estimate" else f"{prefix}_{name}")


def figure_slot(key: str, name: str) -> Slot:
    """Return the slot of a figure by gene. Groups have a table in `varm` instead."""
    return Slot("var", f"{key}_{name}")


def network_depth_slot(key: str) -> Slot:
    """Return the slot of the depth that a network was computed with."""
    return Slot("obsm", f"{key}_depth")


def network_slots(
    key: str, n_groups: int | None, matrices: Iterable[str], figures: Iterable[str]
) -> list[Slot]:
    """Return the slots by gene of a network, or of one for each of `n_groups`."""
    if n_groups is None:
        return [*(matrix_slot(key, m) for m in matrices), *(figure_slot(key, f) for f in figures)]
    prefixes = [prefix_of(key, group) for group in range(n_groups)]
    return [
        figure_slot(key, "tested"),
        *(Slot("varm", prefix) for prefix in prefixes),
        *(matrix_slot(prefix, name) for name in matrices for prefix in prefixes),
    ]


def _usual_of_network(key: str) -> list[Slot]:
    matrices = ["estimate", "z", "unshrunk", "se"]
    figures = [*GENE_FIGURES, "target", "mean_reference", "mean_group"]
    return [
        network_depth_slot(key),
        *network_slots(key, 1, matrices, ()),
        *network_slots(key, None, [*matrices, "corr_reference", "corr_group"], figures),
        figure_slot(key, "weight"),
    ]


def _implied_by_network(adata: AnnData, key: str, entry: Mapping[str, Any] | None) -> list[Slot]:
    if entry is None:
        # Joining objects by gene keeps nothing but these columns, which together are unmistakable.
        figures = network_slots(key, None, (), GENE_FIGURES)
        return figures if all(slot.is_in(adata) for slot in figures) else []
    n_groups = len(entry["groups"]) if "groups" in entry else None
    return network_slots(key, n_groups, entry["matrices"], entry.get("columns", ()))


NETWORK = Kind(
    "network",
    _usual_of_network,
    lambda entry: {"format_version", "matrices"} <= set(entry),
    _implied_by_network,
)


# Modules


class ModuleSlots(NamedTuple):
    """Each gene's module and strength, and the cells' scores."""

    labels: Slot
    strength: Slot
    scores: Slot

    @classmethod
    def of(cls, key: str) -> "ModuleSlots":
        """Name them after the key."""
        return cls(Slot("var", key), Slot("var", f"{key}_strength"), Slot("obsm", f"X_{key}"))


def _has_params(entry: Mapping[str, Any], parameter: str, *others: str) -> bool:
    is_shaped = set(entry) == {"params", *others} and isinstance(entry["params"], Mapping)
    return is_shaped and {"depth", parameter} <= set(entry["params"])


MODULES = Kind(
    "modules",
    ModuleSlots.of,
    lambda entry: _has_params(entry, "min_size", "names"),
    lambda _, key, entry: ModuleSlots.of(key) if entry else (),
)


# Gamma margins

MARGINS_KEY = "gamma_params"
GAMMA_COLUMNS = tuple(Slot("var", f"gamma_{name}") for name in ("mean", "shape", "rate"))
GAMMA_DEPTH = Slot("obs", "gamma_depth")


def _implied_by_margins(adata: AnnData, _: str, entry: Mapping[str, Any] | None) -> Iterable[Slot]:
    if entry:
        return (*GAMMA_COLUMNS, GAMMA_DEPTH)
    simulation = adata.uns.get("simulation")
    return GAMMA_COLUMNS if isinstance(simulation, Mapping) and "repair" in simulation else ()


MARGINS = Kind(
    "margins",
    lambda _: (*GAMMA_COLUMNS, GAMMA_DEPTH),
    lambda entry: _has_params(entry, "flavor"),
    _implied_by_margins,
)


# Thinned counts, and the effects that were thinned into them


def layer_slots(key: str) -> list[Slot]:
    """Return the slots of a new layer and of its depth."""
    return [Slot("layers", key), *DepthSlots.of(f"{key}_depth")]


class EffectSlots(NamedTuple):
    """The truth of injected differential expression."""

    effect: Slot
    effects: Slot
    design: Slot
    group: Slot

    @classmethod
    def of(cls, key: str) -> "EffectSlots":
        """Name them after the key."""
        return cls(
            Slot("var", f"{key}_effect"),
            Slot("varm", f"{key}_effects"),
            Slot("obsm", f"{key}_design"),
            Slot("obs", f"{key}_group"),
        )


def _has_layer(adata: AnnData, key: str, *, with_effects: bool) -> bool:
    """Recognise our layer by the sums of its depth, which joining objects leaves on one axis."""
    sums, truth = DepthSlots.of(f"{key}_depth")[1:], EffectSlots.of(key)
    has_effects = truth.design.is_in(adata) or truth.effects.is_in(adata)
    return any(slot.is_in(adata) for slot in sums) and has_effects == with_effects


def _implied_by_thinning(adata: AnnData, key: str, entry: Mapping[str, Any] | None) -> list[Slot]:
    return layer_slots(key) if entry or _has_layer(adata, key, with_effects=False) else []


def _implied_by_effects(adata: AnnData, key: str, entry: Mapping[str, Any] | None) -> list[Slot]:
    if not (entry or _has_layer(adata, key, with_effects=True)):
        return []
    *always, group = slots = EffectSlots.of(key)
    # Only the design tells whether there were groups; with that `groupby`, they are the user's.
    is_ours = (
        (entry is None or entry["params"].get("groupby") != group.name)
        and group.is_in(adata)
        and slots.design.is_in(adata)
        and np.array_equal(
            pd.Categorical(group.read(adata)).codes, np.asarray(slots.design.read(adata))[:, -1]
        )
    )
    return [*layer_slots(key), *always, *[group] * is_ours]


THINNED = Kind(
    "thinned",
    layer_slots,
    lambda entry: _has_params(entry, "keep"),
    _implied_by_thinning,
)
EFFECTS = Kind(
    "effects",
    lambda key: (*layer_slots(key), *EffectSlots.of(key)),
    lambda entry: _has_params(entry, "effects"),
    _implied_by_effects,
)


# Null data sets, whose key names their column of groups

NULL_DEPTH = DepthSlots.of("null_depth")


def _implied_by_null(adata: AnnData, key: str, _: Mapping[str, Any] | None) -> list[Slot]:
    if not NULL_DEPTH.row_sums.is_in(adata):
        return []
    is_unstamped = not any(name.startswith(stamp_slot(NULL, "").name) for name in adata.obsm)
    return [*NULL_DEPTH, *[Slot("obs", key)] * (key == "group" and is_unstamped)]


NULL = Kind("null", lambda key: (Slot("obs", key), *NULL_DEPTH), lambda _: False, _implied_by_null)

KINDS = (NETWORK, MODULES, MARGINS, THINNED, EFFECTS, NULL)


def stamp_slot(kind: Kind, key: str) -> Slot:
    """Return the slot of the stamp that a result leaves on its cells."""
    return Slot("obsm", f"scx_{kind.name}_{key}")
