"""The state that a sampler or an iterable carries from one pass to the next, undeclared."""

import copy
import math
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trainback._interface.state import GeneratorKind
from trainback._sources.generator_states import generators_in
from trainback._state import arrays, generators, objects

_SCALARS = (bool, int, float, str)
_LONGEST = 1 << 24


class Attributes:
    """Saves the generators among some objects' attributes, and the counters and index lists that
    have changed since the objects were first seen. The script makes the rest anew."""

    def __init__(self, owners: Sequence[Any]) -> None:
        self._owners = owners
        self._first = self.values()

    def values(self) -> list[dict[str, Any]]:
        return [
            {name: _copied(value) for name, value in _fields(owner).items() if _is_simple(value)}
            for owner in self._owners
        ]

    def capture(self) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        for owner, first in zip(self._owners, self._first, strict=True):
            found.append({})
            for name, value in _fields(owner).items():
                if generators.kind_of(value):
                    found[-1][name] = objects.capture(value, name)
                elif _is_simple(value) and not _same(value, first.get(name)):
                    found[-1][name] = _copied(value)
        return found

    def restore(self, saved: list[dict[str, Any]]) -> None:
        for owner, values in zip(self._owners, saved, strict=False):
            fields = _fields(owner)
            for name, value in values.items():
                live = fields.get(name)
                # A saved generator is skipped if the owner has not made its own yet.
                if generators.kind_of(live) or (_is_simple(value) and not callable(live)):
                    path = f"{type(owner).__name__}.{name}"
                    fields[name] = objects.Restorer(True).restore(live, _copied(value), path)


def differing(values: list[dict[str, Any]], others: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Both are from Attributes.values()."""
    return [
        {name: it for name, it in own.items() if not _same(it, other.get(name))}
        for own, other in zip(values, others, strict=True)
    ]


def _fields(owner: Any) -> dict[str, Any]:
    fields = getattr(owner, "__dict__", None)
    return fields if type(fields) is dict else {}


def _is_simple(value: Any) -> bool:
    if type(value) is list:
        return len(value) <= _LONGEST and all(
            issubclass(kind, np.number) or kind in _SCALARS for kind in set(map(type, value))
        )
    if type(value) is np.ndarray:
        return value.ndim == 1 and value.size <= _LONGEST and not value.dtype.hasobject
    if arrays.mutable_library_of(value) and not isinstance(value, np.ndarray):
        is_sparse = getattr(value, "is_sparse", False)
        return bool(value.ndim <= 1 and math.prod(value.shape) <= _LONGEST and not is_sparse)
    return type(value) in _SCALARS


def _copied(value: Any) -> Any:
    library = arrays.library_of(value)
    return library.copy(value) if library else copy.copy(value)


def _same(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    library = arrays.library_of(a)
    return library.equal(a, b) if library else bool(a == b)


def generators_to_seed(data: list[Any], but: Sequence[Any]) -> list[tuple[Any, GeneratorKind]]:
    """Those that the data holds at any depth. Each one's seed follows from its place in this list,
    so stored runs rely on the order. `but` does not apply to the near attributes."""
    near = list(_near_generators(data, 5))
    known = {id(it) for it, _ in near} | set(map(id, but))
    far = [(it, kind) for _, it, kind in generators_in({"data": data}) if id(it) not in known]
    return [(it, kind) for it, kind in near + far if kind.seed]


def _near_generators(value: Any, depth: int) -> Iterator[tuple[Any, GeneratorKind]]:
    if kind := generators.kind_of(value):
        yield value, kind
    elif depth > 0 and not isinstance(value, types.ModuleType | type):
        short_list = isinstance(value, list | tuple) and len(value) <= 64
        for inner in value if short_list else _fields(value).values():
            if type(inner) not in _SCALARS:
                yield from _near_generators(inner, depth - 1)
