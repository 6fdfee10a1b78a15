"""The slots of modules."""

from typing import NamedTuple

from .slot import Kind, Slot, has_params


class ModuleSlots(NamedTuple):
    """Each gene's module and strength, and the cells' scores."""

    labels: Slot
    strength: Slot
    scores: Slot

    @classmethod
    def of(cls, key: str) -> "ModuleSlots":
        """Name them after the key."""
        return cls(Slot("var", key), Slot("var", f"{key}_strength"), Slot("obsm", f"X_{key}"))


MODULES = Kind(
    "modules",
    ModuleSlots.of,
    lambda entry: has_params(entry, "min_size", "names"),
    lambda _, key, entry: ModuleSlots.of(key) if entry else (),
)
