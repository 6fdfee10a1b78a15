"""The one way to write to an AnnData: declare the slots, and replace only what we wrote before.

A result keeps two records. Its entry in `uns` names its kind and lists its slots. Its stamp in
`obsm` has two numbers for each cell: a checksum of the result, and flags for its usual slots.
`anndata.concat` drops `uns` or keeps one part's, but stamps follow their cells. So they tell which
slots are still ours, and whether all the cells have one result.
"""

import re
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from ..._runtime.types import Array
from ..lazy import loaded
from ..names import Message
from .layout.kinds import KINDS
from .layout.layers import NULL_DEPTH
from .layout.margins import MARGINS, MARGINS_KEY
from .layout.slot import DEPTH_RECORDS, Kind, Slot, stamp_slot

_TABLES = ("obs", "var", "obsm", "varm", "varp", "layers")


def is_entry(entry: Any, kind: Kind) -> bool:
    """Tell whether an entry of `uns` is our record of that kind of result."""
    if not isinstance(entry, Mapping):
        return False
    return str(loaded(entry["kind"])) == _tag(kind) if "kind" in entry else kind.has_shape(entry)


def _tag(kind: Kind) -> str:
    return f"sc_coexpr {kind.name}"


def _present(adata: AnnData) -> set[Slot]:
    """List every slot once: anndata checks all of a table whenever that table is asked for."""
    tables: Any = (*_TABLES, "uns")
    return {Slot(table, name) for table in tables for name in getattr(adata, table)}


def _in_entry(adata: AnnData, kind: Kind, key: str) -> set[Slot]:
    """Return the slots that ``uns[key]`` lists or implies, and itself, if it is of this kind."""
    if not is_entry(entry := adata.uns.get(key), kind):
        return set()
    if "kind" in entry:
        slots = {Slot(*each.split("/", 1)) for each in loaded(entry.get("slots", ()))}
    else:
        slots = set(kind.implied(adata, key, loaded(entry)))
    return {*slots, Slot("uns", key)}


def _stamps(adata: AnnData, kind: Kind, key: str) -> Array:
    """Return each cell's checksum and flags, which are 0 if it has no stamp."""
    slot = stamp_slot(kind, key)
    if not slot.is_in(adata) or np.shape(stamps := slot.read(adata))[1:] != (2,):
        return np.zeros((adata.n_obs, 2), np.uint32)
    return np.nan_to_num(np.asarray(stamps)).astype(np.uint32, copy=False)


def _flag(slot: Slot, usual: list[Slot], key: str) -> int:
    """Return a slot's bit in a stamp. The slots of all groups share those of the first."""
    first = slot._replace(name=re.sub(rf"(?<=^{re.escape(key)}_group)\d+", "0", str(slot.name)))
    return 1 << usual.index(first) if first in usual else 0


def _stamp(adata: AnnData, kind: Kind, key: str, slots: Iterable[Slot], checksum: int) -> None:
    usual = list(kind.usual(key))
    flags = sum({_flag(slot, usual, key) for slot in slots})
    stamp = np.array([checksum, flags], np.uint32)
    adata.obsm[stamp_slot(kind, key).name] = np.tile(stamp, (adata.n_obs, 1))


def _owned(adata: AnnData, kind: Kind, key: str) -> set[Slot]:
    """Return the slots that our records say this kind of result wrote under `key`."""
    slots = _in_entry(adata, kind, key)
    if not slots and not stamp_slot(kind, key).is_in(adata):
        return set(kind.implied(adata, key, None))
    checksums, flags = _stamps(adata, kind, key).T
    if checksums.any() or not adata.n_obs:
        usual, written = list(kind.usual(key)), int(np.bitwise_or.reduce(flags))
        # Cells without a stamp may have brought counts of their own under that name.
        tables = [table for table in _TABLES if table != "layers" or checksums.all()]
        present = (slot for slot in _present(adata) if slot.table in tables)
        slots |= {slot for slot in present if _flag(slot, usual, key) & written}
        slots.add(stamp_slot(kind, key))
    return slots


def _are_depth_records(entry: Any) -> bool:
    fields = {"layer", "n_obs", "n_vars", "name"}
    return isinstance(entry, Mapping) and all(
        isinstance(record, Mapping) and set(record) <= fields for record in entry.values()
    )


def check_key(key: Any) -> None:
    """Raise unless anndata can save results under `key`."""
    if not isinstance(key, str) or key in ("", ".", "..") or "/" in key or "\\" in key:
        raise ValueError(f"key_added must be a name without slashes, or saving fails: {key!r}")
    if key in ("_index", DEPTH_RECORDS.name, NULL_DEPTH.depth.name):
        raise ValueError(f"key_added={key!r} is reserved. Pass another.")


class Claim:
    """The right to store one result under a key. Make it before anything is computed.

    It raises unless each of `slots`, the stamp and the entry in `uns` is free, or was written by
    the same kind of result under the same key.
    """

    def __init__(self, adata: AnnData, kind: Kind, key: str, slots: Iterable[Slot] = ()) -> None:
        check_key(key)
        self._adata, self._kind, self.key = adata, kind, key
        # A name that another result lists stays its own, even if the user has deleted the slot.
        self._others = {
            slot: name
            for name in adata.uns
            if name != key
            for each in KINDS
            for slot in _in_entry(adata, each, name)
        }
        self.owned = _owned(adata, kind, key) - set(self._others)
        self.add([Slot("uns", key), *slots, stamp_slot(kind, key)])

    def add(self, slots: Iterable[Slot]) -> None:
        """Declare more slots, as soon as their names are known."""
        present = _present(self._adata)
        for slot in slots:
            if slot in self._others and slot not in present:
                raise _clash(self.key, slot, self._kind, Slot("uns", self._others[slot]))
            is_shared = slot == DEPTH_RECORDS and _are_depth_records(self._adata.uns.get(slot.name))
            if slot in present and not (slot in self.owned or is_shared):
                raise _clash(self.key, slot, self._kind, slot)

    def write(
        self, result: AnnData, values: Mapping[Slot, Any], entry: Mapping[str, Any], *content: Array
    ) -> None:
        """Store `values` and the entry in `result`, and remove the rest of the earlier result.

        `content` is some arrays that tell this result from another. Nothing here takes time.
        """
        self.add(values)
        slots, checksum = [slot for slot in values if slot != DEPTH_RECORDS], 0
        for array in content:
            checksum = zlib.crc32(np.ascontiguousarray(array).tobytes(), checksum)
        record = {
            **entry,
            "kind": _tag(self._kind),
            "slots": [f"{slot.table}/{slot.name}" for slot in slots],
            "checksum": checksum or 1,
        }
        # Setting `uns` whole also detaches a view from its parent.
        result.uns = {**result.uns, self.key: record}
        for table, name in self.owned - {*values, Slot("uns", self.key)}:
            if table in ("obs", "var") and name in getattr(result, table):
                setattr(result, table, getattr(result, table).drop(columns=name))
            elif name in getattr(result, table):
                del getattr(result, table)[name]
        _set(result, values)
        _stamp(result, self._kind, self.key, slots, checksum or 1)


def _clash(key: str, slot: Slot, kind: Kind, holder: Slot) -> ValueError:
    cause = (
        f"Storing {key!r} would overwrite adata.{slot}, which is no earlier result of this "
        "function under that key."
    )
    has_choice = kind is not MARGINS and slot not in (DEPTH_RECORDS, NULL_DEPTH.depth)
    advice = "Pass another key_added, or rename" if has_choice else "Rename"
    return ValueError(Message(cause, f"{advice} or delete adata.{holder}."))


def _set(adata: AnnData, values: Mapping[Slot, Any]) -> None:
    tables = {table: getattr(adata, table) for table in {slot.table for slot in values}}
    for (table, name), value in values.items():
        tables[table][name] = value


def require_free(adata: AnnData, kind: Kind, key: str, slots: Iterable[Slot]) -> None:
    """Raise unless a new object that copies the columns of `adata` can take these `slots`."""
    check_key(key)
    for slot in set(slots) - _owned(adata, kind, key):
        if slot.is_in(adata):
            raise _clash(key, slot, kind, slot)


def fill_new(new: AnnData, kind: Kind, key: str, values: Mapping[Slot, Any]) -> None:
    """Store `values` in an object that this package has just made, as a result with no entry."""
    _set(new, values)
    _stamp(new, kind, key, values, 1)


def hand_on(source: AnnData, new: AnnData) -> None:
    """Record that the columns which `new` has copied from our results in `source` are ours."""
    for kind in KINDS:
        start = stamp_slot(kind, "").name
        keys = [name for name, entry in source.uns.items() if is_entry(entry, kind)]
        keys += [name.removeprefix(start) for name in source.obsm if name.startswith(start)]
        for key in dict.fromkeys([*keys, *[MARGINS_KEY] * (kind is MARGINS)]):
            if copied := [slot for slot in _owned(source, kind, key) if slot.is_in(new)]:
                _stamp(new, kind, key, copied, 1)


def joined(title: str) -> ValueError:
    """Return the error for a result that does not belong to the whole object."""
    return ValueError(
        f"{title} does not belong to all of this object, which seems to be joined from several, "
        "as by anndata.concat. Compute it again."
    )


def require_all_cells(adata: AnnData, kind: Kind, key: str, title: str) -> None:
    """Raise unless every cell was in the object when the result under `key` was computed."""
    entry, stamp = adata.uns.get(key), stamp_slot(kind, key)
    has_entry, has_stamp = is_entry(entry, kind), stamp.is_in(adata)
    if not has_stamp and not (has_entry and "kind" in entry):
        return  # There is no such result, or it was saved before there were stamps.
    if not (has_entry and has_stamp):
        raise ValueError(
            f"{title} has lost {stamp if has_entry else Slot('uns', key)}, as happens when cells "
            "are copied into a new object or joined by anndata.concat. Compute it again."
        )
    if np.any(_stamps(adata, kind, key)[:, 0] != loaded(entry.get("checksum", -1))):
        raise joined(title)
