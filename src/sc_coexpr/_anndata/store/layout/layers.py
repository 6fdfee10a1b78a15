"""The slots of thinned counts, of the effects in them, and of null data sets."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .slot import DepthSlots, Kind, Slot, has_params, stamp_slot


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


def factor_slot(key: str) -> Slot:
    """Return the slot of the factors that the groups were confounded with."""
    return Slot("obsm", f"{key}_factors")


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
    lambda entry: has_params(entry, "keep"),
    _implied_by_thinning,
)
EFFECTS = Kind(
    "effects",
    lambda key: (*layer_slots(key), *EffectSlots.of(key), factor_slot(key)),
    lambda entry: has_params(entry, "effects"),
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
