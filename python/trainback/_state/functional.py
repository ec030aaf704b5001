"""State whose arrays are replaced at each step and never changed, as are the trees around them."""

import dataclasses
import math
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from trainback._base.script import is_library_class
from trainback._base.values import attributes_in, instance_dict
from trainback._interface import registry
from trainback._interface.arrays import ArrayLibrary
from trainback._state import arrays

_LONGEST = 128  # A longer sequence is data or a history.
_WIDEST = 4096  # Of a dict.
_MOST_VISITED = 1 << 13
_SAMPLED = 4  # Arrays in a step's hash.
_LARGEST_SAMPLED = 1 << 17  # Elements. Reading an array on a device copies the whole of it.
_ARRAY, _MAPPING, _SEQUENCE, _OBJECT, _OTHER = range(5)
_forms: dict[type, int] = {}


def is_possible() -> bool:
    """Not if such a library has only been imported, as other libraries do unasked."""
    return any(
        it.arrays and it.arrays.is_replaced and it.has_compiled() for it in registry.adapters()
    )


def is_array(value: Any) -> bool:
    library = arrays.library_of(value)
    return library is not None and library.is_replaced


def is_node(value: Any) -> bool:
    return any(it.is_tree_node(value) for it in registry.adapters())


def branches_of(value: Any) -> dict[str, Any] | None:
    return registry.first_answer(lambda it: it.branches_of(value))


def with_branches(node: Any, branches: dict[str, Any]) -> Any:
    adapter = next(it for it in registry.adapters() if it.branches_of(node) is not None)
    return adapter.with_branches(node, branches)


def _form_of(value: Any) -> int:
    kind = type(value)
    if issubclass(kind, dict | list | tuple):
        return _MAPPING if issubclass(kind, dict) else _SEQUENCE
    if library := arrays.library_of(value):
        return _ARRAY if library.is_replaced else _OTHER
    if kind is types.SimpleNamespace or is_node(value):
        return _OBJECT
    # One that a library or its own methods save may hold arrays that are no state.
    bases = (it for it in kind.__mro__[1:] if it.__module__ not in ("builtins", "abc", "typing"))
    is_plain = not any(map(is_library_class, (kind, *bases))) and not hasattr(kind, "state_dict")
    return _OBJECT if is_plain else _OTHER


def arrays_in(value: Any) -> list[Any]:
    """In an order that depends only on names and positions. It runs none of the script's code, and
    is cheap enough for every step."""
    found, waiting = [], [value]
    seen: set[int] = set()
    while waiting and len(seen) < _MOST_VISITED:
        kind = type(part := waiting.pop())
        if (form := _forms.get(kind)) is None:
            form = _forms[kind] = _form_of(part)
        if form == _ARRAY:
            found.append(part)
        elif form != _OTHER and id(part) not in seen:
            seen.add(id(part))
            if form == _SEQUENCE:
                waiting += part[::-1] if len(part) <= _LONGEST else ()
            elif len(named := part if form == _MAPPING else attributes_in(part)) <= _WIDEST:
                # Most of a module's attributes are settings, which need no sorting.
                keys = [key for key in named if _forms.get(type(named[key])) != _OTHER]
                waiting += map(named.__getitem__, sorted(keys, key=str, reverse=True))
    return found


def _library_of(array: Any) -> ArrayLibrary:
    library = arrays.library_of(array)
    assert library
    return library


def shapes_in(value: Any) -> list[str]:
    return [f"{it.dtype}{list(it.shape)}" for it in arrays_in(value)]


def is_weight(value: Any) -> bool:
    """Whether it may be one. A loss, a count and a key are none."""
    if not is_array(value) or (library := _library_of(value)).is_spent(value):
        return False
    return value.ndim > 0 and library.holds_floats(value)


def sample(found: list[Any], step: int) -> list[Any]:
    """A few of the arrays as buffers. They lie far apart, and take turns."""
    chosen = found[step % (stride := -(-len(found) // _SAMPLED)) :: stride] if found else []
    small = (
        it for it in chosen if math.prod(it.shape) <= _LARGEST_SAMPLED or len(found) <= _SAMPLED
    )
    return [_library_of(it).hashed_part(it) for it in small if not _library_of(it).is_spent(it)]


def count_spoiled(found: Iterable[Any]) -> int:
    """Of those that hold a NaN."""
    floats = (arrays.as_floats(it) for it in found)
    return sum(it is not None and bool((it != it).any()) for it in floats)


def holders_in(
    value: Any, path: str, first: Mapping[str, Any] | None = None
) -> Iterator[tuple[str, Any]]:
    """Each container, node and record with its path, but for tuples. Given what this has once
    yielded, it does not look into one that has taken the place of another."""
    if isinstance(value, dict | list | tuple):
        items: Any = value.items() if isinstance(value, dict) else enumerate(value)
    elif type(value) in (int, float, str) or arrays.library_of(value):
        return
    elif (branches := branches_of(value)) is not None:
        items = branches.items()
    elif dataclasses.is_dataclass(value) or type(value) is types.SimpleNamespace:
        items = instance_dict(value).items()
    else:
        return
    if not isinstance(value, tuple):
        yield path, value
        if first is not None and first.get(path) is not value:
            return
    for key, item in items:
        yield from holders_in(item, f"{path}/{key}", first)
