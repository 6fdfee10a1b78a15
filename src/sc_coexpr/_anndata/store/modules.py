"""How gene modules are stored in an AnnData, and read back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._runtime.types import Array
from ..lazy import readable
from ..names import check_key
from ..read.groups import title_of
from .stored import StoredNetwork


def _is_record(entry: Any) -> bool:
    return isinstance(entry, Mapping) and set(entry) == {"params", "names"}


def check_module_key(adata: AnnData, key: str) -> None:
    """Raise unless modules can be stored under `key` without the loss of something else."""
    slots = {"uns": key}
    if f"{key}_strength" not in adata.var:
        slots |= {"var": key, "obsm": f"X_{key}"}
    check_key(adata, key, {} if _is_record(adata.uns.get(key)) else slots)


def network_record(network: StoredNetwork) -> dict[str, str | None]:
    """Return the parameters that say which network modules are found in."""
    group = title_of(network.label) or None
    return {"key": network.key, "group": group, "network": network.fingerprint}


def write_modules(
    adata: AnnData,
    key: str,
    genes: Array,
    labels: Array,
    strength: Array,
    scores: Array,
    params: Mapping[str, Any],
) -> None:
    """Store the module of each of `genes`, or −1, and the cells' scores."""
    names = [f"M{k + 1}" for k in range(scores.shape[1])]
    codes, strengths = np.full(adata.n_vars, -1), np.full(adata.n_vars, np.nan)
    codes[genes], strengths[genes] = labels, strength
    adata.uns = {**adata.uns, key: {"params": dict(params), "names": np.array(names, object)}}
    adata.var[key] = pd.Categorical.from_codes(codes, pd.Index(names, dtype=str))
    adata.var[f"{key}_strength"], adata.obsm[f"X_{key}"] = strengths, scores


def read_modules(adata: AnnData, key: str) -> tuple[pd.Categorical, Array]:
    """Return each gene's module and its strength."""
    var = readable(adata).var
    if not {key, f"{key}_strength"} <= set(var):
        raise ValueError(f"No modules are stored as {key!r}. Run scx.tl.gene_modules(adata) first.")
    return pd.Categorical(var[key]), var[f"{key}_strength"].to_numpy()


def were_found_in(adata: AnnData, key: str, network: StoredNetwork) -> bool:
    """Tell whether the modules under `key` come from `network`, and not from an earlier one."""
    if not _is_record(entry := adata.uns.get(key)) or key not in readable(adata).var:
        return False
    here = network_record(network)
    # Files that were saved by 0.1 have no fingerprint.
    there = {"group": None, "network": here["network"], **entry["params"]}
    return all(there[name] == value for name, value in here.items())
