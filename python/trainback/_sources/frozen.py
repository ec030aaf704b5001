"""Copies of some objects' plain attributes, to tell later which of them have changed.

A copy is a pickle, which is the fastest deep copy to make and compare. It never leaves the process.
"""

import contextlib
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trainback._interface.arrays import Flattened
from trainback._state import arrays

SCALARS_ONLY = 0
_COST_OF_ARRAY = 4096  # In bytes, so that a long list of samples is given up early.
_SCALARS = (type(None), bool, int, float, str)

Frozen = list[dict[str, bytes | None]]  # For each owner. None for a value that is not plain.
Changes = list[dict[str, Any]]


class _NotPlain(Exception):
    pass


class _Freezer(pickle.Pickler):
    def __init__(self, most_bytes: int) -> None:
        super().__init__(self, pickle.HIGHEST_PROTOCOL)
        self.parts: list[bytes] = []
        self._room = most_bytes

    def write(self, data: Any) -> None:
        self._room -= memoryview(data).nbytes
        if self._room < 0:
            raise _NotPlain
        self.parts.append(bytes(data))

    def reducer_override(self, value: Any) -> Any:
        """Pickle asks this about everything but the built-in scalars and containers."""
        if value is _array or value is _scalar:
            return NotImplemented
        if isinstance(value, np.number | np.bool_):
            return _scalar, (value.dtype.char, value.item())
        library = arrays.library_of(value)
        self._room -= _COST_OF_ARRAY
        if library is None or getattr(value, "nbytes", 0) > self._room:
            raise _NotPlain
        flat = library.flatten(value)
        return _array, (
            library.name,
            flat.dtype,
            tuple(flat.shape),
            flat.data.tobytes(),
            flat.details,
        )


def _scalar(dtype: str, value: Any) -> Any:
    return np.dtype(dtype).type(value)


def _array(library: str, dtype: str, shape: Any, data: bytes, details: Any) -> Any:
    flat = Flattened(dtype, shape, np.frombuffer(bytearray(data), np.uint8), details)
    return arrays.library_named(library).rebuild(flat)


def freeze(value: Any, most_bytes: int) -> bytes | None:
    """None unless it is made of scalars, arrays and built-in containers, and is small enough."""
    if type(value) in _SCALARS:
        return pickle.dumps(value)
    if most_bytes == SCALARS_ONLY:
        return None
    freezer = _Freezer(most_bytes)
    try:
        freezer.dump(value)
    except (_NotPlain, TypeError, RuntimeError):
        return None
    return b"".join(freezer.parts)


class PlainAttributes:
    def __init__(self, owners: Sequence[tuple[Any, int]], but: Any = None) -> None:
        """Each owner comes with the size of its largest attribute to keep. `but` is never kept."""
        self._owners = [(getattr(it, "__dict__", {}), size) for it, size in owners]
        self._but = but

    def freeze(self) -> Frozen:
        return [
            {
                name: None if it is self._but and it is not None else freeze(it, size)
                for name, it in fields.items()
            }
            for fields, size in self._owners
        ]

    @staticmethod
    def changes(start: Frozen, end: Frozen) -> Changes:
        """What apply() needs to take the attributes from `start` to `end`."""
        return [
            {
                "set": {k: pickle.loads(it) for k, it in new.items() if it and it != old.get(k)},
                "unset": [name for name, it in old.items() if it and name not in new],
            }
            for old, new in zip(start, end, strict=True)
        ]

    def apply(self, changes: Changes) -> None:
        for (fields, size), change in zip(self._owners, changes, strict=False):
            for name in change["unset"]:
                fields.pop(name, None)
            for name, value in change["set"].items():
                # A copy, since the script goes on to change it.
                if (copy := freeze(value, size)) and not callable(live := fields.get(name)):
                    fields[name] = _filled(live, pickle.loads(copy))

    @contextlib.contextmanager
    def as_in(self, frozen: Frozen) -> Iterator[None]:
        now = self.freeze()
        self.apply(self.changes(now, frozen))
        try:
            yield
        finally:
            self.apply(self.changes(self.freeze(), now))


def _filled(live: Any, value: Any) -> Any:
    """In place where it can be, since an iterator that is under way may hold the live one."""
    if type(live) is type(value) is list:
        live[:] = value
    elif type(live) is type(value) is dict:
        live.clear()
        live.update(value)
    elif not (arrays.library_of(value) and arrays.assign(live, value)):
        return value
    return live
