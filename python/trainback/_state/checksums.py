"""Tells whether a captured state has changed, in a fraction of the time that a restore takes."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any

from trainback._interface.arrays import ArrayLibrary
from trainback._state import arrays
from trainback._state.tree import Incidental, ObjectState

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})


def checksum_of(captured: Any) -> int | None:
    """A hash for use within this process. None if the state holds what is not cheap to read."""
    parts: list[Any] = []
    found: dict[ArrayLibrary, list[Any]] = collections.defaultdict(list)
    if not _add([captured], parts, found):
        return None
    sums = [library.checksum_of(its_arrays) for library, its_arrays in found.items()]
    return None if None in sums else hash((repr(parts), *sums))


def _add(values: Iterable[Any], parts: list[Any], found: dict[ArrayLibrary, list[Any]]) -> bool:
    for value in values:
        kind: type = type(value)
        if kind in _SCALARS:
            parts.append(value)
        elif library := arrays.library_of_type(kind):
            parts.append(...)
            found[library].append(value)
        elif (items := _items_of(value)) is None:
            return False
        else:
            parts.append((hash(kind), len(items)))
            if not _add(items, parts, found):
                return False
    return True


def _items_of(value: Any) -> Any:
    if type(value) is dict or isinstance(value, Mapping):
        return [*value, *value.values()]
    if type(value) in (Incidental, ObjectState):
        return [value.value]
    if isinstance(value, set):
        return sorted(value, key=repr)
    return value if isinstance(value, list | tuple) else None
