"""The slots of networks."""

from collections.abc import Iterable, Mapping
from typing import Any

from anndata import AnnData

from .slot import Kind, Slot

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


def factors_slot(prefix: str) -> Slot:
    """Return the slot of a shrunk network's factors."""
    return Slot("varm", f"{prefix}_factors")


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
        *(factors_slot(prefix_of(key, group)) for group in (None, 0)),
    ]


def _implied_by_network(adata: AnnData, key: str, entry: Mapping[str, Any] | None) -> list[Slot]:
    if entry is None:
        # Joining objects by gene keeps nothing but these columns, which together are unmistakable.
        figures = network_slots(key, None, (), GENE_FIGURES)
        others = [s for s in (figure_slot(key, "weight"), factors_slot(key)) if s.is_in(adata)]
        return [*figures, *others] if all(slot.is_in(adata) for slot in figures) else []
    n_groups = len(entry["groups"]) if "groups" in entry else None
    return network_slots(key, n_groups, entry["matrices"], entry.get("columns", ()))


NETWORK = Kind(
    "network",
    _usual_of_network,
    lambda entry: {"format_version", "matrices"} <= set(entry),
    _implied_by_network,
)
