"""The groups, design and effects of injected differential expression, on their way in and out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from ..._runtime.types import Array, Matrix
from ...stats.de.thinning import balanced_groups
from ..lazy import readable
from ..names import check_key, listing, require
from ..read.genes import known_names

GROUPS = ("A", "B")


def two_groups(adata: AnnData, groupby: str | None, rng: np.random.Generator) -> pd.Categorical:
    """Return the two levels of `groupby`, or a random split."""
    if groupby is None:
        return pd.Categorical.from_codes(balanced_groups(adata.n_obs, rng), GROUPS)
    require("obs column", groupby, adata.obs.columns)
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


def given_effects(adata: AnnData, effects: Any, columns: pd.Index) -> Array:
    """Return ``[gene, column]``. One value a gene is the effect of the last column."""
    table = pd.DataFrame(
        pd.Series(effects, dtype=object) if isinstance(effects, Mapping) else effects
    )
    if isinstance(effects, pd.DataFrame) and not isinstance(columns, pd.RangeIndex):
        for name in table.columns:
            require("design column", str(name), columns.astype(str))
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


def check_effect_key(adata: AnnData, key: str, groupby: str | None) -> None:
    """Raise if storing the truth under `key` would overwrite columns of the user's own."""
    slots = {"var": f"{key}_effect"} | (
        {} if groupby == f"{key}_group" else {"obs": f"{key}_group"}
    )
    check_key(adata, key, {} if f"{key}_design" in adata.obsm else slots)


def write_effects(
    adata: AnnData, key: str, groups: pd.Categorical | None, design: Array, effects: Array
) -> None:
    """Store the truth that belongs to the layer `key`."""
    adata.var[f"{key}_effect"] = effects[:, -1]
    adata.obsm[f"{key}_design"], adata.varm[f"{key}_effects"] = design, effects
    if groups is None:
        adata.obs = adata.obs.drop(columns=f"{key}_group", errors="ignore")
    else:
        adata.obs[f"{key}_group"] = groups


def read_effects(adata: AnnData, key: str) -> Array:
    """Return each gene's true effect."""
    if f"{key}_effect" not in (var := readable(adata).var):
        raise ValueError(f"No effects are stored as {key!r}. Run scx.tl.inject_de_signal first.")
    return var[f"{key}_effect"].to_numpy()


def read_injected(adata: AnnData, key: str) -> tuple[Matrix, Array]:
    """Return the counts that have those effects, and their design."""
    require("layer", key, list(adata.layers))
    return adata.layers[key], np.asarray(adata.obsm[f"{key}_design"])
