"""Tells whether an array has changed, without reading a large one where that can be helped."""

from typing import Any

from trainback._interface.arrays import ArrayLibrary
from trainback._script.writes import Writes
from trainback._state import arrays

LARGE = 1 << 20  # Bytes.
_ROWS_SAMPLED = 64


def is_due(looks: int) -> bool:
    """Whether to read everything, in case a write has gone unseen. It grows ever rarer."""
    return looks >= 16 and looks == 4 ** (looks.bit_length() // 2)


class Marks:
    def __init__(self, array: Any, is_read: bool) -> None:
        """Unless it `is_read`, a large array is only sampled."""
        self._sign = _sign_of(array)
        self._hash = _hash_of(array) if is_read or not is_large(array) else None

    def differ(self, array: Any, must_read: bool, may_read: bool) -> bool:
        if _sign_of(array) != self._sign:
            return True
        if is_large(array) and not must_read and not may_read:
            return False
        if self._hash is None and not must_read:
            self._hash = _hash_of(array)
            return False
        return _hash_of(array) != self._hash


def size_of(array: Any) -> int:
    return _library_of(array).size_of(array)


def is_large(array: Any) -> bool:
    return size_of(array) >= LARGE


def is_sharded(array: Any) -> bool:
    return _library_of(array).is_sharded(array)


def can_change_unseen(array: Any, names: set[str], writes: Writes, is_written: bool) -> bool:
    """Whether only reading the whole of it would show what the training may do to it."""
    library = _library_of(array)
    if library.version_of(array) is not None:
        return not writes.changed_past_version.isdisjoint(names)
    return is_written and not library.is_read_only(array)


def may_be_read(array: Any) -> bool:
    """Not a mapped file that cannot change, nor what has a version and may lie on a device."""
    library = _library_of(array)
    return library.version_of(array) is None and not library.is_read_only(array)


def _library_of(array: Any) -> ArrayLibrary:
    library = arrays.library_of(array)
    assert library
    return library


def _sign_of(array: Any) -> Any:
    library, sample = _library_of(array), None
    if is_large(array) and not library.is_read_only(array):
        rows = array[:: max(1, len(array) // _ROWS_SAMPLED)]
        sample = _hash_of(rows[(..., *[slice(2)] * (array.ndim - 1))])
    return library.version_of(array), tuple(array.shape), sample


def _hash_of(array: Any) -> int:
    if not _library_of(array).is_mutable:
        return 0
    try:
        return arrays.hash_of(array)
    except TypeError:
        return 0
