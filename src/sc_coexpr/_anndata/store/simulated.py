"""How simulated cells and their truth are stored."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..._counts.sources import is_dask
from ..._runtime.memory import require_memory
from ..._runtime.types import Array, Matrix
from ..._runtime.workers import Workers
from ...stats.simulate.cohort import Samples
from ...stats.simulate.copula import Copula
from ..names import require_integer
from ..read.counts import read_counts
from .layout.margins import GAMMA_COLUMNS, MARGINS, MARGINS_KEY
from .network import embed
from .recorded import depth_values, lazy_depth_values, sums_of
from .slots import fill_new

CONDITIONS = ("control", "case")
COHORT_COLUMNS = ("donor", "condition", "sample")

_BYTES_A_CELL = 160
"""A cell's name as a Python string in an index, with its depth, row sum and stamp."""


def require_room_for_cells(n_cells: int | None) -> None:
    """Raise unless memory holds what so many new cells take, even if their counts are lazy."""
    if n_cells is not None:
        require_integer("n_cells", n_cells, 1)
        subject = f"the names and depths of {n_cells:,} cells"
        require_memory(_BYTES_A_CELL * int(n_cells), subject, "Ask for fewer cells.")


def new_cells(counts: Matrix, var: pd.DataFrame, depth: Array, workers: Workers) -> AnnData:
    """Wrap simulated counts, with their depth recorded."""
    names = pd.Index([f"cell_{i}" for i in range(len(depth))])
    cells = AnnData(counts, obs=pd.DataFrame(index=names), var=var.copy())
    if is_dask(counts):
        values = lazy_depth_values(cells, "seq_depth", depth)
    else:
        sums = sums_of(read_counts(cells, None, workers), workers)
        values = depth_values(cells, "seq_depth", None, depth, sums)
    values |= {slot: slot.read(cells) for slot in GAMMA_COLUMNS if slot.is_in(cells)}
    fill_new(cells, MARGINS, MARGINS_KEY, values)
    return cells


def _write_network(cells: AnnData, copula: Copula, suffix: str, workers: Workers) -> None:
    genes, independent = copula.correlated, np.ones(cells.n_vars, np.float32)
    independent[genes] = 0
    for name in ("true_copula", "true_coexpr"):
        truth = embed(getattr(copula, name), genes, genes, cells.n_vars, workers)
        cells.varp[name + suffix] = (
            truth + sparse.diags(independent) if independent.any() else truth
        )


def write_truth(
    cells: AnnData,
    copula: Copula,
    expression: Array | None,
    params: Mapping[str, Any],
    workers: Workers,
) -> None:
    """Store what the cells were drawn from, and any latent `expression`."""
    _write_network(cells, copula, "", workers)
    if expression is not None:
        cells.obsm["latent_expression"] = expression
    cells.uns["simulation"] = {"params": dict(params), "repair": copula.repair}


class CohortTruth(NamedTuple):
    """What a cohort was drawn from."""

    groups: pd.DataFrame
    """A row for each group, with its values in any `groupby` columns."""
    copulas: Sequence[tuple[Copula, Copula]]
    """Each group's, in controls and in cases."""
    effects: Array
    means: Array


def cohort_obs(
    obs: pd.DataFrame,
    samples: Samples,
    cell_samples: Array,
    groups: pd.DataFrame,
    cell_groups: Array,
) -> pd.DataFrame:
    """Return `obs` with each cell's donor, condition, sample and group."""
    donors, conditions = (
        [f"donor_{k + 1}" for k in range(samples.donor.max() + 1)],
        samples.is_case * 1,
    )
    names = [f"{donors[d]}_{CONDITIONS[c]}" for d, c in zip(samples.donor, conditions, strict=True)]
    labels = (
        pd.Categorical.from_codes(samples.donor[cell_samples], donors),
        pd.Categorical.from_codes(conditions[cell_samples], CONDITIONS),
        pd.Categorical.from_codes(cell_samples.astype(np.intp), names),
    )
    columns = dict(zip(COHORT_COLUMNS, labels, strict=True))
    columns |= {
        name: pd.Categorical(own, own.unique())[cell_groups] for name, own in groups.items()
    }
    return pd.DataFrame(columns, obs.index).join(obs)


def write_cohort_truth(
    cells: AnnData,
    truth: CohortTruth,
    expression: Array | None,
    params: Mapping[str, Any],
    workers: Workers,
) -> None:
    """Store what a cohort was drawn from, and any latent `expression`."""
    rows = []
    for number, (control, case) in enumerate(truth.copulas):
        own = f"_group{number}" if len(truth.groups.columns) else ""
        _write_network(cells, control, own, workers)
        if case is control:
            for name in ("true_copula", "true_coexpr"):
                cells.varp[f"{name}{own}_case"] = cells.varp[name + own]
        else:
            _write_network(cells, case, f"{own}_case", workers)
        for condition, copula, suffix in zip(
            CONDITIONS, (control, case), (own, f"{own}_case"), strict=True
        ):
            keys = {name: name + suffix for name in ("true_coexpr", "true_copula")}
            repair = {f"{name}_repair": size for name, size in copula.repair.items()}
            rows.append({"condition": condition, **keys, **repair})
    networks = (
        truth.groups.iloc[np.arange(len(rows)) // 2].reset_index(drop=True).join(pd.DataFrame(rows))
    )
    # A gene has no effect in a group that does not express it, which is no difference of effects.
    common = truth.effects[np.arange(cells.n_vars), np.abs(truth.effects).argmax(axis=1)]
    if np.all((truth.effects == common[:, None]) | ~truth.means.any(axis=2)):
        cells.var["true_effect"] = common
    cells.varm["true_effect"], cells.varm["true_mean"] = truth.effects, truth.means
    cells.varm["true_shape"] = np.column_stack([control.shape for control, _ in truth.copulas])
    if expression is not None:
        cells.obsm["latent_expression"] = expression
    cells.uns["simulation"] = {"params": dict(params), "networks": networks}
