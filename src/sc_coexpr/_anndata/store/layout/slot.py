"""What a slot and a kind of result are, and the slots that all kinds share."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from anndata import AnnData

from ...lazy import loaded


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


def has_params(entry: Mapping[str, Any], parameter: str, *others: str) -> bool:
    """Tell whether an entry holds `params` with this `parameter`, the `others`, and no more."""
    is_shaped = set(entry) == {"params", *others} and isinstance(entry["params"], Mapping)
    return is_shaped and {"depth", parameter} <= set(entry["params"])


def stamp_slot(kind: Kind, key: str) -> Slot:
    """Return the slot of the stamp that a result leaves on its cells."""
    return Slot("obsm", f"scx_{kind.name}_{key}")
