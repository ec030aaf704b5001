"""A long sequence as a few columns, so that a replay buffer is a few entries of a state."""

import json
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from trainback._heap import kinds
from trainback._heap.kinds import Kind
from trainback._state import arrays
from trainback._state.masked import unmasked

Stored = dict[str, Any]  # JSON. Its "is" says how to read the rest.

_JSON_SCALARS = (type(None), bool, str)
_WIDEST_ROW = 64
_MOST_EMPTY = 1 << 20  # Stacked arrays with no elements, which take no room in a snapshot.
_LARGEST_STACKED = 1 << 20


class Writer(Protocol):
    def leaf(self, value: Any, name: str) -> str: ...
    def value(self, value: Any, name: str) -> Stored: ...
    def is_known(self, value: Any) -> bool: ...


class Reader(Protocol):
    leaf: Callable[[str], Any]

    def value(self, stored: Stored, live: Any, name: str) -> Any: ...
    def build(self, form: Stored, keys: list[Any] | None, items: list[Any]) -> Any: ...


def form_of(value: Any) -> Stored | None:
    """What it takes to make an empty one, if that can be done without the script."""
    kind = type(value)
    if kinds.is_own(kind):
        return {"class": kinds.class_name(kind)}
    if kind.__module__ in ("builtins", "collections", "types", "argparse"):
        return {"class": kind.__name__}
    return None


def pack(items: list[Any], name: str, writer: Writer) -> Stored:
    groups: dict[Any, list[int]] = {}
    for at, item in enumerate(items):
        groups.setdefault(
            type(item) if type(item) in kinds.SCALARS else _shape_of(item, writer), []
        ).append(at)
    if len(groups) == 1:
        return _pack_alike(items, next(iter(groups)), name, writer)
    order = np.zeros(len(items), np.int32)
    for number, places in enumerate(groups.values()):
        order[places] = number
    packed = [
        _pack_alike([items[at] for at in it], shape, name, writer) for shape, it in groups.items()
    ]
    return {"is": "mixed", "order": writer.leaf(order, f"{name}(order)"), "groups": packed}


def _shape_of(item: Any, writer: Writer) -> Any:
    """Equal for items that go into the same columns. None for one that has to stand alone."""
    kind = type(item)
    if writer.is_known(item):
        return None
    if library := arrays.mutable_library_of(item):
        is_small = library.size_of(item) < _LARGEST_STACKED and library.can_stack(item)
        return (kind, item.shape, item.dtype, getattr(item, "device", None)) if is_small else None
    if isinstance(item, np.number | np.bool_):
        return kind
    if isinstance(item, tuple) or kind is list:
        is_bare = form_of(item) is not None and not getattr(item, "__dict__", None)
        return (kind, len(item) if len(item) <= _WIDEST_ROW else -1) if is_bare else None
    if kind is dict and all(type(it) is str for it in item) and len(item) <= _WIDEST_ROW:
        return kind, tuple(item)
    if kinds.is_own(kind) and kinds.kind_of(item) is Kind.OBJECT:
        fields = kinds.fields_of(item, Kind.OBJECT)
        is_flat = all(kinds.kind_of(it) in (Kind.PLAIN, Kind.ARRAY) for it in fields.values())
        return (kind, tuple(fields)) if is_flat else None
    return None


def _pack_alike(items: list[Any], shape: Any, name: str, writer: Writer) -> Stored:
    first = items[0]
    if shape is float or (shape is int and min(items) >= -(2**63) and max(items) < 2**63):
        return {"is": "list", "leaf": writer.leaf(items, name)}
    if shape in _JSON_SCALARS:
        return {"is": "json", "leaf": writer.leaf(json.dumps(items), name)}
    if isinstance(first, np.generic) and shape is not None:
        return {"is": "scalars", "leaf": writer.leaf(np.array(items), name)}
    if not isinstance(shape, tuple):
        return {
            "is": "each",
            "items": [writer.value(it, f"{name}[{at}]") for at, it in enumerate(items)],
        }
    if library := arrays.library_of(first):
        return {"is": "stacked", "leaf": writer.leaf(library.stack(items), name)}
    stored: Stored = {"is": "rows", "form": form_of(first), "keys": None}
    if shape[1] == -1:
        stored["lengths"] = writer.leaf([len(it) for it in items], f"{name}(lengths)")
        return stored | {"columns": [pack([it for row in items for it in row], name, writer)]}
    if type(shape[1]) is tuple:
        stored["keys"] = list(shape[1])
        items = [
            [*(it if type(it) is dict else kinds.fields_of(it, Kind.OBJECT)).values()]
            for it in items
        ]
    columns = zip(stored["keys"] or range(_WIDEST_ROW), zip(*items, strict=True), strict=False)
    stored["count"] = writer.leaf(np.zeros(len(items), np.bool_), f"{name}(rows)")
    return stored | {"columns": [pack(list(it), f"{name}[:].{key}", writer) for key, it in columns]}


def unpack(stored: Stored, live: list[Any], reader: Reader) -> list[Any]:
    """Every count comes from the length of an entry, so none can be larger than the snapshot."""
    match stored["is"]:
        case "list" | "scalars":
            return list(_flat(reader.leaf(stored["leaf"])))
        case "json":
            return list(unmasked(json.loads(reader.leaf(stored["leaf"])), live))
        case "stacked":
            whole = reader.leaf(stored["leaf"])
            library = arrays.library_of(whole)
            assert library and (library.size_of(whole) or len(whole) <= _MOST_EMPTY)
            return [library.copy(whole[at, ...]) for at in range(len(whole))]
        case "each":
            hints = live if len(live) == len(stored["items"]) else [None] * len(stored["items"])
            return [
                reader.value(it, hint, "") for it, hint in zip(stored["items"], hints, strict=True)
            ]
        case "mixed":
            groups = [iter(unpack(it, [], reader)) for it in stored["groups"]]
            return [next(groups[it]) for it in _flat(reader.leaf(stored["order"])).tolist()]
    columns = [unpack(it, [], reader) for it in stored["columns"]]
    if "lengths" in stored:
        ends = np.cumsum(_flat(reader.leaf(stored["lengths"]))).tolist()
        rows = [columns[0][start:end] for start, end in zip([0, *ends], ends, strict=False)]
    else:
        rows = [
            [it[at] for it in columns] for at in range(len(_flat(reader.leaf(stored["count"]))))
        ]
    return [reader.build(stored["form"], stored["keys"], it) for it in rows]


def _flat(entry: Any) -> Any:
    """An array with more axes can be long and empty."""
    if getattr(entry, "ndim", 1) != 1:
        raise ValueError("a column with several axes")
    return entry
