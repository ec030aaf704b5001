"""Looks inside a batch, whatever the script made it of."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from trainback import _core
from trainback._interface import registry
from trainback._interface.source import Batch
from trainback._sources import late_hash
from trainback._sources.batch_objects import attributes_of, is_own_class
from trainback._state import arrays
from trainback._state.objects import fields_of

_SCALARS = (int, float, complex, str, bytes)


def leaves(value: Any, path: str = "", enclosing: tuple[int, ...] = ()) -> list[tuple[str, Any]]:
    """The arrays and scalars in a batch or a sample, each with its path, such as "[0]"."""
    if id(value) in enclosing:
        return []
    if (items := _items_of(value)) is None:
        return [(path, value)]
    enclosing = (*enclosing, id(value))
    return [leaf for key, item in items for leaf in leaves(item, f"{path}[{key!r}]", enclosing)]


def _items_of(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return ((key, value[key]) for key in value)
    if isinstance(value, list | tuple):
        return enumerate(value)
    if value is None or isinstance(value, _SCALARS) or arrays.library_of(value):
        return None
    fields = attributes_of(value) if is_own_class(type(value)) else fields_of(value)  # type: ignore[arg-type]
    if fields is None:
        fields = registry.first_answer(lambda it: it.contents_of(value))
    return None if fields is None else fields.items()


def begin_hash(batch: Batch) -> _core.JournalEntry:
    """Waits for no device. See late_hash."""
    return batch.entry or late_hash.begin(batch.value, batch.records, _buffers_of)


def hash_batch(batch: Batch) -> _core.JournalEntry:
    return late_hash.completed(begin_hash(batch))


def _buffers_of(value: Any) -> list[Any]:
    """For what the extension cannot read by itself: its bytes, or a list to look into further."""
    if library := arrays.NUMPY if isinstance(value, np.generic) else arrays.library_of(value):
        return [library.hashed_part(value)]
    if isinstance(value, _SCALARS):
        return [repr(value).encode()]
    if isinstance(value, Mapping):
        return [[value[key] for key in sorted(value, key=str)]]
    if isinstance(value, list | tuple):
        return [list(value)]
    return [] if (fields := fields_of(value)) is None else [[fields]]


def is_finite(leaf: Any) -> bool:
    floats = arrays.as_floats(leaf)
    return floats is None or bool(np.isfinite(floats).all())


def nonfinite_rows(value: Any, count: int) -> list[int]:
    """The rows that hold a NaN or an infinity, in those parts that have `count` rows."""
    bad = np.zeros(count, bool)
    for _, leaf in leaves(value):
        floats = arrays.as_floats(leaf)
        if floats is not None and count > 0 and floats.shape[:1] == (count,):
            bad |= ~np.isfinite(floats).reshape(count, -1).all(axis=1)
    return [int(row) for row in np.flatnonzero(bad)]


def only_rows(value: Any, rows: list[int], count: int) -> Any:
    """A batch of `count` records with only these left. Raises Error if it has no part to cut."""
    was_cut = False

    def cut(part: Any) -> Any:
        nonlocal was_cut
        if isinstance(part, Mapping):
            return _like(part, {key: cut(part[key]) for key in part})
        if dataclasses.is_dataclass(part) and not isinstance(part, type):
            return dataclasses.replace(part, **cut(vars(part)))
        if isinstance(part, list | tuple):
            if len(part) == count and all(isinstance(item, _SCALARS) for item in part):
                was_cut = True
                return type(part)(part[row] for row in rows)
            items = list(map(cut, part))
            return type(part)(*items) if hasattr(part, "_fields") else type(part)(items)
        if tuple(getattr(part, "shape", ()))[:1] != (count,):
            return part
        was_cut = True
        return (arrays.library_of(part) or arrays.NUMPY).take_rows(part, rows)

    smaller = cut(value)
    if not was_cut:
        raise _core.Error(f"cannot take records out of a batch that has no array of {count} rows")
    return smaller


def _like(original: Any, items: dict[Any, Any]) -> Any:
    try:
        return type(original)(items)
    except TypeError:
        return items
