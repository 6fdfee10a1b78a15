"""The slots of modules, and of the scores of gene sets."""

from typing import NamedTuple

from .slot import Kind, Slot, has_params


def scores_slot(key: str) -> Slot:
    """Return the slot of the cells' scores."""
    return Slot("obsm", f"X_{key}")


class ModuleSlots(NamedTuple):
    """Each gene's module and strength, the cells' scores, and the genes that were tested."""

    labels: Slot
    strength: Slot
    scores: Slot
    tested: Slot

    @classmethod
    def of(cls, key: str, *, by_group: bool = False) -> "ModuleSlots":
        """Name them after the key. By group, a gene has a value for each, in `varm`."""
        labels, strength = (
            Slot("varm" if by_group else "var", name) for name in (key, f"{key}_strength")
        )
        return cls(labels, strength, scores_slot(key), Slot("varm", f"{key}_tested"))


MODULES = Kind(
    "modules",
    lambda key: [*ModuleSlots.of(key), *ModuleSlots.of(key, by_group=True)[:2]],
    lambda entry: has_params(entry, "min_size", "names"),
    lambda _, key, entry: ModuleSlots.of(key)[:3] if entry else (),
)
SCORES = Kind("scores", lambda key: [scores_slot(key)], lambda _: False, lambda *_: ())
