"""How gene modules are stored in an AnnData, and read back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._runtime.types import Array
from ..lazy import loaded, readable
from ..read.groups import title_of
from .layout.modules import MODULES, ModuleSlots
from .slots import Claim, is_entry, joined, require_all_cells
from .stored import StoredNetwork, stored_fingerprints


def claim_modules(adata: AnnData, key: str) -> Claim:
    """Declare modules under `key`."""
    return Claim(adata, MODULES, key, ModuleSlots.of(key))


def network_record(network: StoredNetwork) -> dict[str, str | None]:
    """Return the parameters that say which network modules are found in."""
    group = title_of(network.label) or None
    return {"key": network.key, "group": group, "network": network.fingerprint}


def write_modules(
    adata: AnnData,
    claim: Claim,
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
    modules = pd.Categorical.from_codes(codes, pd.Index(names, dtype=str))
    values = dict(zip(ModuleSlots.of(claim.key), (modules, strengths, scores), strict=True))
    entry = {
        "params": dict(params),
        "names": np.array(names, object),
        "n_genes": int(np.sum(~np.isnan(strengths))),
    }
    claim.write(adata, values, entry, strengths, scores)


def read_modules(adata: AnnData, key: str) -> tuple[pd.Categorical, Array]:
    """Return each gene's module and its strength, unless their network has been replaced."""
    adata, slots, title = readable(adata), ModuleSlots.of(key), f"The set of modules {key!r}"
    require_all_cells(adata, MODULES, key, title)
    if not (is_entry(adata.uns.get(key), MODULES) and all(s.is_in(adata) for s in slots[:2])):
        raise ValueError(f"No modules are stored as {key!r}. Run scx.tl.gene_modules(adata) first.")
    entry, strength = loaded(adata.uns[key]), slots.strength.read(adata)
    if strength.count() > entry.get("n_genes", np.inf):
        raise joined(title)
    params = entry.get("params", {})
    # A network that was deleted to save memory leaves its modules valid.
    current = stored_fingerprints(adata, params["key"]) if "network" in params else None
    if current is not None and params["network"] not in current:
        raise ValueError(
            f"The modules {key!r} were found in an earlier network {params['key']!r}, which has "
            "been replaced since. Run scx.tl.gene_modules(adata) again."
        )
    return pd.Categorical(slots.labels.read(adata)), strength.to_numpy()


def were_found_in(adata: AnnData, key: str, network: StoredNetwork) -> bool:
    """Tell whether the modules under `key` come from `network`, and not from an earlier one."""
    if not is_entry(entry := adata.uns.get(key), MODULES) or key not in readable(adata).var:
        return False
    here = network_record(network)
    # Files that were saved by 0.1 have no fingerprint.
    there = {"group": None, "network": here["network"], **loaded(entry.get("params", {}))}
    return all(there.get(name) == value for name, value in here.items())
