"""The groups, design and effects of injected differential expression, on their way in and out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from ..._runtime.types import Array, Matrix
from ...stats.de.voom import with_intercept
from ..lazy import readable
from ..names import listing, require
from ..read.genes import known_names
from ..read.groups import require_shared_values
from .layout.layers import EFFECTS, EffectSlots
from .layout.slot import Slot
from .slots import Claim, require_all_cells
from .thinned import claim_layer

GROUPS = ("A", "B")


def two_groups(adata: AnnData, groupby: str) -> pd.Categorical:
    """Return the two levels of `groupby`."""
    require("obs column", groupby, adata.obs.columns)
    require_shared_values(adata, groupby)
    groups = pd.Categorical(adata.obs[groupby]).remove_unused_categories()
    if n_missing := groups.isna().sum():
        raise ValueError(f"obs[{groupby!r}] is missing for {n_missing:,} cells. Drop them first.")
    if len(groups.categories) != 2:
        raise ValueError(
            f"obs[{groupby!r}] must have two levels, but has {listing(groups.categories)}. "
            "For more, pass a design."
        )
    return groups


def design_of(groups: pd.Categorical) -> Array:
    """Return the design of two groups: an intercept, and a flag for the second."""
    return np.c_[np.ones(len(groups)), groups.codes]


def read_design(adata: AnnData, design: ArrayLike | pd.DataFrame) -> pd.DataFrame:
    """Return a row of numbers for each cell."""
    table = pd.DataFrame(design)
    if not isinstance(table.index, pd.RangeIndex) and not table.index.equals(adata.obs_names):
        if not (table.index.is_unique and adata.obs_names.isin(table.index).all()):
            raise ValueError("design's index must name every cell once; or pass its .to_numpy().")
        table = table.loc[adata.obs_names]
    table = table.apply(pd.to_numeric, errors="coerce").astype(np.float64)
    if len(table) != adata.n_obs or table.empty or not np.isfinite(table.to_numpy()).all():
        raise ValueError(
            f"design must hold finite numbers, in a row for each of {adata.n_obs:,} cells; "
            f"its shape is {table.shape}. Code categories with pd.get_dummies."
        )
    return table


def given_effects(
    adata: AnnData, effects: Any, columns: pd.Index, kind: str = "design column"
) -> Array:
    """Return ``[gene, column]``. One value a gene gives one column."""
    table = pd.DataFrame(
        pd.Series(effects, dtype=object) if isinstance(effects, Mapping) else effects
    )
    if isinstance(effects, pd.DataFrame) and not isinstance(columns, pd.RangeIndex):
        for name in table.columns:
            require(kind, str(name), columns.astype(str))
        table = table.rename(columns=str).reindex(columns=columns.astype(str), fill_value=0)
    if not isinstance(table.index, pd.RangeIndex):
        table = table.set_axis(known_names(adata, table.index))
        if not table.index.is_unique:
            raise ValueError(
                f"effects names {listing(table.index[table.index.duplicated()])} twice."
            )
        table = table.reindex(adata.var_names, fill_value=0)
    values = table.to_numpy(np.float64)
    if len(values) != adata.n_vars or values.shape[1] not in (1, len(columns)):
        raise ValueError(
            f"effects must name genes, or have a row for each of {adata.n_vars:,}, and have 1 or "
            f"{len(columns)} columns; its shape is {values.shape}."
        )
    return values


def claim_effects(
    adata: AnnData, key: str, layer: str | None, groupby: str | None, *, has_groups: bool
) -> Claim:
    """Declare a layer with effects, and their truth."""
    claim, (*always, group) = claim_layer(adata, key, layer, EFFECTS), EffectSlots.of(key)
    is_input = isinstance(groupby, str) and groupby == group.name
    claim.add([*always, *[group] * (has_groups and not is_input)])
    return claim


def effect_values(
    adata: AnnData, claim: Claim, groups: pd.Categorical | None, design: Array, effects: Array
) -> dict[Slot, Any]:
    """Return the truth to store, with a design that a test can take as it is."""
    slots, (design, effects) = EffectSlots.of(claim.key), with_intercept(design, effects)
    values: dict[Slot, Any] = {
        slots.effect: effects[:, -1],
        slots.design: design,
        slots.effects: effects,
    }
    # A column of that name that is not ours is the user's `groupby`, and stays theirs.
    if groups is not None and (slots.group in claim.owned or not slots.group.is_in(adata)):
        values[slots.group] = groups
    return values


def read_effects(adata: AnnData, key: str) -> Array:
    """Return each gene's true effect."""
    adata, slot = readable(adata), EffectSlots.of(key).effect
    require_all_cells(adata, EFFECTS, key, f"The set of effects {key!r}")
    if not slot.is_in(adata):
        raise ValueError(f"No effects are stored as {key!r}. Run scx.tl.inject_de_signal first.")
    return slot.read(adata).to_numpy()


def read_injected(adata: AnnData, key: str) -> tuple[Matrix, Array]:
    """Return the counts that have those effects, and their design."""
    require("layer", key, list(adata.layers))
    return adata.layers[key], np.asarray(EffectSlots.of(key).design.read(adata))
