"""The slots of Gamma margins."""

from collections.abc import Iterable, Mapping
from typing import Any

from anndata import AnnData

from .slot import Kind, Slot, has_params

MARGINS_KEY = "gamma_params"
GAMMA_COLUMNS = tuple(Slot("var", f"gamma_{name}") for name in ("mean", "shape", "rate"))
GAMMA_DEPTH = Slot("obs", "gamma_depth")
GAMMA_SAMPLE_CV = Slot("var", "gamma_sample_cv")
GAMMA_BY_GROUP = tuple(Slot("varm", f"gamma_{name}") for name in ("mean", "shape", "sample_cv"))
"""A fit by group has these in place of the columns of `var`, each ``[gene, group]``."""


def _implied_by_margins(adata: AnnData, _: str, entry: Mapping[str, Any] | None) -> Iterable[Slot]:
    if entry:
        return (*GAMMA_COLUMNS, GAMMA_DEPTH)
    simulation = adata.uns.get("simulation")
    return GAMMA_COLUMNS if isinstance(simulation, Mapping) and "repair" in simulation else ()


MARGINS = Kind(
    "margins",
    lambda _: (*GAMMA_COLUMNS, GAMMA_DEPTH, GAMMA_SAMPLE_CV, *GAMMA_BY_GROUP),
    lambda entry: has_params(entry, "flavor"),
    _implied_by_margins,
)
