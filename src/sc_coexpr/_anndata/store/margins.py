"""How fitted Gamma margins are stored in an AnnData, and read back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from ..._runtime.types import Array
from ...stats.simulate.gamma_fit import GammaFit
from ..lazy import loaded
from ..names import listing, unknown
from ..read.groups import Columns, Label, label_of, read_groups
from ..read.selection import MaskVar, allowed_genes
from .layout.margins import (
    GAMMA_BY_GROUP,
    GAMMA_COLUMNS,
    GAMMA_DEPTH,
    GAMMA_SAMPLE_CV,
    MARGINS,
    MARGINS_KEY,
)
from .layout.slot import Slot
from .slots import Claim, is_entry


class Margins(NamedTuple):
    """The fit of one group, over some genes, and its real cells that have a depth."""

    genes: Array
    fit: GammaFit
    depths: Array
    samples: Array
    """The number of each cell's sample; all 0 if the fit had no `sample_key`."""


def read_samples(adata: AnnData, sample_key: Columns) -> Array:
    """Return the number of each cell's sample, or -1 where it has none."""
    samples = np.full(adata.n_obs, -1)
    for number, cells in enumerate(read_groups(adata, sample_key).values()):
        samples[cells] = number
    return samples


def _slots(*, by_group: bool, by_sample: bool) -> list[Slot]:
    """Return the slots of the figures by gene. The variation between samples comes last."""
    slots = list(GAMMA_BY_GROUP if by_group else (*GAMMA_COLUMNS, GAMMA_SAMPLE_CV))
    return slots if by_sample else slots[:-1]


def claim_margins(adata: AnnData, *, by_group: bool, by_sample: bool) -> Claim:
    """Declare a fit."""
    slots = _slots(by_group=by_group, by_sample=by_sample)
    return Claim(adata, MARGINS, MARGINS_KEY, [*slots, GAMMA_DEPTH])


def gamma_columns(mean: Array, shape: Array) -> list[Array]:
    """Return the values of `GAMMA_COLUMNS`."""
    with np.errstate(divide="ignore"):
        return [mean, shape, shape / mean]


def write_margins(
    adata: AnnData,
    claim: Claim,
    genes: Array,
    fits: Mapping[Label, GammaFit],
    depth: Array,
    params: Mapping[str, Any],
) -> None:
    """Store the fit of each group."""
    figures = np.full((3, adata.n_vars, len(fits)), np.nan)
    figures[:, genes] = np.transpose(list(fits.values()), (1, 2, 0))
    entry: dict[str, Any] = {"params": dict(params)}
    if by_group := () not in fits:
        entry["groups"], values = np.array(list(fits), object), list(figures)
    else:
        mean, shape, sample_cv = figures[:, :, 0]
        values = [*gamma_columns(mean, shape), sample_cv]
    slots = _slots(by_group=by_group, by_sample=params["sample_key"] is not None)
    claim.write(
        adata, {**dict(zip(slots, values, strict=False)), GAMMA_DEPTH: depth}, entry, figures
    )


def _entry(adata: AnnData) -> Mapping[str, Any]:
    entry = adata.uns.get(MARGINS_KEY)
    return loaded(entry) if is_entry(entry, MARGINS) else {}


def fitted_by(adata: AnnData, parameter: str) -> list[str]:
    """Return the columns that the fit took as its "groupby" or its "sample_key"."""
    names = _entry(adata).get("params", {}).get(parameter)
    return [] if names is None else [str(name) for name in names]


def has_margins(adata: AnnData) -> bool:
    """Tell whether a fit is stored, by us or by hand."""
    slots = GAMMA_BY_GROUP if "groups" in _entry(adata) else GAMMA_COLUMNS
    return all(slot.is_in(adata) for slot in (*slots[:2], GAMMA_DEPTH))


def read_margins(adata: AnnData, mask_var: MaskVar, group: Any = None) -> dict[Label, Margins]:
    """Return the margins of the genes in `mask_var`; by default, of all that were fitted.

    A fit by group gives one `group`, or by default all that still have cells.
    """
    if not has_margins(adata):
        raise ValueError("No Gamma margins are stored. Run scx.pp.fit_gamma_params(adata) first.")
    labels = [label_of(row) for row in _entry(adata).get("groups", [()])]
    slots = GAMMA_BY_GROUP if labels[0] else (*GAMMA_COLUMNS[:2], GAMMA_SAMPLE_CV)
    figures = np.zeros((3, adata.n_vars, len(labels)))
    for values, slot in zip(figures, slots, strict=True):
        if slot.is_in(adata):
            values[:] = np.reshape(np.asarray(slot.read(adata), np.float64), values.shape)
    genes = _fitted_genes(adata, mask_var, figures)
    if lost := [name for name in fitted_by(adata, "groupby") if name not in adata.obs]:
        raise ValueError(f"The margins were fitted by {listing(lost)}, which obs no longer has.")
    cells, sample_key = (
        read_groups(adata, fitted_by(adata, "groupby")),
        fitted_by(adata, "sample_key"),
    )
    samples = read_samples(adata, sample_key if set(sample_key) <= set(adata.obs) else None)
    depths, margins = adata.obs["gamma_depth"].to_numpy(np.float64), {}
    for number, label in enumerate(labels):
        own = cells.get(label, np.empty(0, np.intp))
        own = own[depths[own] > 0]
        if len(own) or not label:
            fit = GammaFit(*figures[:, genes, number])
            margins[label] = Margins(genes, fit, depths[own], samples[own])
    if not margins:
        raise ValueError(
            "No cell is in a group that was fitted. Run scx.pp.fit_gamma_params again."
        )
    if group is None or () in margins:
        return margins
    if (label := label_of(group)) not in margins:
        raise unknown("group", group, [each[0] if len(each) == 1 else each for each in margins])
    return {label: margins[label]}


def _fitted_genes(adata: AnnData, mask_var: MaskVar, figures: Array) -> Array:
    """Return the genes in `mask_var`, or raise unless their `figures` are all valid."""
    mean, shape, sample_cv = figures
    fitted = ~np.isnan(mean + shape).any(axis=1)
    wanted = fitted if mask_var is None else allowed_genes(adata, mask_var)
    if not fitted.any() or (wanted & ~fitted).any():
        raise ValueError(
            f"Not fitted: {listing(adata.var_names[~fitted & (wanted | ~fitted.any())])}. "
            "Run scx.pp.fit_gamma_params with a mask_var that allows them."
        )
    is_valid = (mean >= 0) & (shape > 0) & (sample_cv >= 0) & np.isfinite(mean + sample_cv)
    if (bad := wanted & ~is_valid.all(axis=1)).any():
        raise ValueError(
            "gamma_mean or gamma_sample_cv is negative, or gamma_shape not above 0: "
            f"{listing(adata.var_names[bad])}."
        )
    return np.flatnonzero(wanted)
