"""Tells whether a captured state has changed, in a fraction of the time that a restore takes."""

from collections.abc import Mapping
from typing import Any

from trainback._state import arrays
from trainback._state.tree import Incidental, ObjectState

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})


def checksum_of(captured: Any) -> int | None:
    """A hash for use within this process. None if the state holds what is not cheap to read."""
    parts: list[Any] = []
    return hash(repr(parts)) if _add(captured, parts) else None


def _add(value: Any, parts: list[Any]) -> bool:
    kind = type(value)
    if kind in _SCALARS:
        parts.append(value)
        return True
    if library := arrays.library_of(value):
        parts.append(checksum := library.checksum_of(value))
        return checksum is not None
    if kind in (Incidental, ObjectState):
        return _add(value.value, parts)
    if not isinstance(value, Mapping | list | tuple | set):
        return False
    items = [*value, *value.values()] if isinstance(value, Mapping) else value
    parts.append((kind, len(items)))
    return all(_add(it, parts) for it in (sorted(items, key=repr) if kind is set else items))
