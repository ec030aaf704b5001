"""Nested plain values as the entries of a state, and back.

Each number, string and array is an entry under its path, such as optimizer/state/0/exp_avg, so
that the command can compare and export it. One more entry, in JSON, says how they nest. Reading
builds only the types listed here, whatever a snapshot says.
"""

import collections
import enum
import json
import marshal
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainback import _core
from trainback._base.collector import collector_paused
from trainback._base.values import a_type, as_utf8
from trainback._core import Error
from trainback._interface import registry
from trainback._interface.arrays import ArrayLibrary, Flattened, Shards
from trainback._state import arrays, shards
from trainback._state.drafts import DeviceEntry, Draft
from trainback._state.shards import Box, Outline, StoredShards
from trainback._state.unread import SMALLEST_UNREAD, UnreadArray, checked, in_memory

STRUCTURE = "@structure"
MISSING = object()  # Reads in place of a value that could not be stored.

Node = list[Any] | None

_NUMBERS = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
_SEQUENCES = {"list": list, "tuple": tuple, "deque": collections.deque}
_SETS = {"set": set, "frozenset": frozenset}
_MAPPINGS = {"dict": dict, "OrderedDict": collections.OrderedDict, "Counter": collections.Counter}


@dataclass
class Incidental:
    """Restored with the rest but left out of the digest. It reads back as the bare value."""

    value: Any


@dataclass
class ObjectState:
    """The state of an object that only the script can make, such as a model."""

    value: Any


@dataclass
class Pooled:
    """This process's items of a dict that several hold together. It reads back whole."""

    items: dict[int, Any]
    is_sole: bool  # Whether no other process holds the same items.


class Kept:
    """An incidental copy of an array, which one state after another shares."""

    def __init__(self, array: Any) -> None:
        writer = _Writer()
        self.node = writer.write(Incidental(array), "array")
        self.state = writer.draft.complete().copy()


class Withheld(enum.Enum):
    """Stands in a bundle without data for a part of state 0, which stays as the script made it."""

    VALUE = enum.auto()


def encode(
    values: Mapping[str, Any], leave_out: Callable[[str, Error], None] | None = None
) -> _core.State:
    """The state borrows the arrays' memory. Raises Error for what cannot be stored, by its path;
    or gives both to `leave_out`, unless the name begins with @."""
    return completed(draft(values, leave_out))


def completed(draft: Draft) -> _core.State:
    """In a process that has no others."""
    return shards.joined_alone(draft.complete(), draft.sharding, STRUCTURE)


def draft(
    values: Mapping[str, Any], leave_out: Callable[[str, Error], None] | None = None
) -> Draft:
    """As encode(), but it reads nothing from a device."""
    writer, structure = _Writer(), {}
    for name, value in values.items():
        writer.leave_out = None if name.startswith("@") else leave_out
        structure[name] = writer.write(value, name)
    writer.incidental = True  # The order of a dict's keys is not part of what a state is.
    writer.add_bytes(STRUCTURE, json.dumps(structure).encode())
    return writer.draft


class _Writer:
    def __init__(self) -> None:
        self.draft = Draft()
        self.incidental = False
        self.leave_out: Callable[[str, Error], None] | None = None
        self._paths: set[str] = set()
        self._arrays: dict[Hashable, tuple[Node, Any]] = {}  # The array keeps its address taken.
        self._enclosing: set[int] = set()
        self._pool: Pooled | None = None  # The one that is being written.

    def write(self, value: Any, path: str) -> Node:
        try:
            return self._write(value, path)
        except Error as error:
            if self.leave_out is None:
                raise
            self.leave_out(path, error)
            return ["missing", path]

    def _write(self, value: Any, path: str) -> Node:
        kind = type(value)
        if value is None:
            return None
        if (library := arrays.library_of(value)) and not library.is_encoded(value):
            return self._write_array(value, library, path)
        if kind is int and not -(2**63) <= value < 2**63:
            size = value.bit_length() // 8 + 1
            return ["bigint", self.add_bytes(path, value.to_bytes(size, "little", signed=True))]
        if kind in _NUMBERS:
            return ["number", self._add(path, _NUMBERS[kind], (), np.array(value, _NUMBERS[kind]))]
        if kind is str:
            return ["str", self.add_bytes(path, value.encode(errors="surrogatepass"))]
        if kind in (bytes, bytearray):
            return [kind.__name__, self.add_bytes(path, value)]
        if kind is Withheld:  # A source keeps what it had at the start of its pass.
            return ["withheld"]
        if kind is ObjectState:
            return ["object", self.write(value.value, path)]
        if kind is Kept:
            self._paths.add(path := as_utf8(path))
            self.draft.state.take(path, value.state, "array")
            return ["array", path, *value.node[2:]]
        if kind is Incidental:
            return self._write_incidental(value.value, path)
        if kind is Pooled:
            return self._write_pool(value, path)
        if isinstance(value, np.generic):
            return ["scalar", self.write(np.asarray(value), path)]
        if isinstance(value, Mapping | list | tuple | collections.deque | set | frozenset):
            return self._write_container(value, path)
        if encoded := registry.first_answer(lambda it: it.encode_value(value)):
            return [encoded[0], self.write(encoded[1], path)]
        raise Error(
            f"cannot store {path}: it is {a_type(value)}. Track numbers, strings, arrays and "
            "containers of them, or give the object state_dict() and load_state_dict()"
        )

    def add_bytes(self, path: str, data: bytes) -> str:
        return self._add(path, "uint8", (len(data),), data)

    def _add(self, path: str, dtype: str, shape: Any, data: Any) -> str:
        path = self._claim(path)
        for key in self._keys_of(path, dtype, shape):
            self.draft.state.lend(key, dtype, list(shape), data, self.incidental)
        return path

    def _keys_of(self, path: str, dtype: str, shape: Any) -> list[str]:
        """Where the values go. An entry of a pool is one slice, or none if it is empty."""
        if self._pool is None:
            return [path]
        outline = Outline(dtype, list(shape), self.incidental)
        boxes = [] if 0 in shape else [shards.whole_box(shape)]
        return self.draft.sharding.add(path, outline, boxes, self._pool.is_sole)

    def _claim(self, path: str) -> str:
        path = as_utf8(path)
        while path in self._paths:  # The keys 1 and "1" read the same.
            path += "'"
        self._paths.add(path)
        return path

    def _write_incidental(self, value: Any, path: str) -> Node:
        outside, self.incidental = self.incidental, True
        node = self.write(value, path)
        self.incidental = outside
        return node

    def _write_pool(self, pool: Pooled, path: str) -> Node:
        self._pool = pool
        try:
            pairs = [[key, self.write(it, f"{path}/{key}")] for key, it in pool.items.items()]
        finally:
            self._pool = None
        self.draft.sharding.pools[path] = pairs
        return shards.pool_node(path)

    def _write_container(self, value: Any, path: str) -> Node:
        if id(value) in self._enclosing:
            raise Error(f"cannot store {path}: it contains itself")
        self._enclosing.add(id(value))
        node: Node
        if isinstance(value, Mapping):
            name = type(value).__name__ if type(value) in _MAPPINGS.values() else "dict"
            node = [name, [[_key(k, path), self.write(v, f"{path}/{k}")] for k, v in value.items()]]
        elif isinstance(value, set | frozenset):
            members = sorted((_key(member, path) for member in value), key=repr)
            name = "set" if isinstance(value, set) else "frozenset"
            node = [name, self.write(json.dumps(members), path)]
        else:
            name = next(name for name, kind in _SEQUENCES.items() if isinstance(value, kind))
            node = [name, self._write_items(value, path), getattr(value, "maxlen", None)]
        self._enclosing.remove(id(value))
        return node

    def _write_items(self, items: Any, path: str) -> str | list[Node]:
        kinds = set(map(type, items))
        if kinds == {float} or (kinds == {int} and min(items) >= -(2**63) and max(items) < 2**63):
            dtype = _NUMBERS[kinds.pop()]
            return self._add(path, dtype, (len(items),), np.array(items, dtype))
        return [self.write(item, f"{path}/{index}") for index, item in enumerate(items)]

    def _write_array(self, value: Any, library: ArrayLibrary, path: str) -> Node:
        try:
            held = library.shards_of(value)
            flat = _outline_of(held, library) if held else _flattened(value, library)
            pieces = [(at, it, _flattened(it, library)) for at, it in held.slices] if held else []
        except TypeError as reason:
            raise Error(f"cannot store {path}: {reason}") from None
        identity = library.identity(value), self.incidental
        if identity in self._arrays:
            return self._arrays[identity][0]
        entry, details = self._claim(path), flat.details
        if held:
            rank, outline = len(flat.shape), Outline(flat.dtype, list(flat.shape), self.incidental)
            boxes = [Box([*at, 0][:rank], list(it.shape)) for at, _, it in pieces]
            keys = self.draft.sharding.add(entry, outline, boxes, held.is_sole)
        else:
            keys, pieces = self._keys_of(entry, flat.dtype, flat.shape), [([], value, flat)]
            details = details | {shards.DETAIL: {}} if self._pool else details
        for key, (_, array, it) in zip(keys, pieces, strict=False):
            if reader := library.reader_of(array):
                self.draft.on_devices[key] = DeviceEntry(
                    it.dtype, it.shape, self.incidental, array, library.size_of(array), reader
                )
            else:
                self.draft.state.lend(key, it.dtype, list(it.shape), it.data, self.incidental)
        node = ["array", entry, library.name, details]
        if 0 not in flat.shape:
            self._arrays[identity] = node, value
        return node


def _flattened(array: Any, library: ArrayLibrary) -> Flattened:
    """Without its data, if that is on a device."""
    return library.outline(array) if library.reader_of(array) else library.flatten(array)


def _outline_of(held: Shards, library: ArrayLibrary) -> Flattened:
    """Of the whole array. It is the same in every process."""
    flat = library.outline(held.local)
    details = {key: it for key, it in flat.details.items() if key == "dtype"}
    shape = [*held.shape, *flat.shape[-1:]] if details else held.shape
    return flat._replace(shape=shape, details=details | {shards.DETAIL: held.layout})


def _key(key: Any, path: str) -> Any:
    if isinstance(key, np.generic):
        key = key.item()
    if isinstance(key, tuple):
        return [_key(part, path) for part in key]
    if key is None or type(key) in (str, int, bool, float):
        return key
    raise Error(f"cannot store {path}: it has a key that is {a_type(key)}; use strings or numbers")


def _key_from(stored: Any) -> Any:
    return tuple(map(_key_from, stored)) if isinstance(stored, list) else stored


def _packed_nodes(state: _core.State) -> dict[str, bytes]:
    """As bytes, since the garbage collector would sweep over their many lists again and again."""
    nodes = dict(json.loads(state.entry(STRUCTURE)[2].tobytes()))
    return {name: marshal.dumps(it) for name, it in nodes.items()}


class SavedState:
    """The named values in a state. Each call of read() makes new ones."""

    @collector_paused()
    def __init__(self, state: _core.State) -> None:
        self._state = state
        self.missing: set[str] = set()  # The paths that read() has found no value for.
        self._structure = checked(STRUCTURE, lambda: _packed_nodes(state))

    def names(self) -> list[str]:
        return list(self._structure)

    def read(self, name: str, on_host: bool = False) -> Any:
        """Arrays go to the devices that they were saved from, unless they stay `on_host`. A sharded
        one is then a StoredShards, and a large one an UnreadArray."""
        reader = _Reader(self._state, self.missing, on_host)
        return checked(name, lambda: reader.read(marshal.loads(self._structure[name])))

    def fill(self, name: str, live: Any) -> bool:
        """As arrays.assign() of what read() gives, but it makes no copy of a large array."""
        if arrays.mutable_library_of(live) is None:
            return False
        saved = self.read(name, on_host=True)
        if type(saved) is UnreadArray:
            return saved.fill(live) or arrays.assign(live, saved.new())
        return arrays.assign(live, saved.assembled() if type(saved) is StoredShards else saved)


class _Reader:
    def __init__(self, state: _core.State, missing: set[str], on_host: bool) -> None:
        self._state, self._missing, self._on_host = state, missing, on_host
        self._arrays: dict[str, Any] = {}
        self._memo: dict[str, Any] = {}
        self._objects_entered = 0

    def read(self, node: Node) -> Any:
        match node:
            case ["array", path, library, details]:
                if path not in self._arrays:
                    self._arrays[path] = self._array(path, arrays.library_named(library), details)
                return self._arrays[path]
            case None:
                return None
            case ["withheld"]:
                return Withheld.VALUE
            case ["number", path]:
                return self._entry(path).item()
            case ["bigint", path]:
                return int.from_bytes(self._entry(path).tobytes(), "little", signed=True)
            case ["str", path]:
                return self._entry(path).tobytes().decode(errors="surrogatepass")
            case ["bytes", path]:
                return self._entry(path).tobytes()
            case ["bytearray", path]:
                return bytearray(self._entry(path).tobytes())
            case ["object", inner]:
                self._objects_entered += 1
                state = ObjectState(self.read(inner))
                self._objects_entered -= 1
                return state
            case ["missing", str(path)]:
                self._missing.add(path)
                return None if self._objects_entered else MISSING  # An object loads what it gets.
            case ["scalar", inner]:
                return in_memory(self.read(inner))[()]
            case [name, pairs] if name in _MAPPINGS:
                return _MAPPINGS[name]({_key_from(key): self.read(item) for key, item in pairs})
            case [name, members] if name in _SETS:
                return _SETS[name](map(_key_from, json.loads(self.read(members))))
            case ["deque", items, limit]:
                return collections.deque(self._items(items), limit)
            case [name, items, None] if name in _SEQUENCES:
                return _SEQUENCES[name](self._items(items))
            case [kind, inner]:
                for framework in registry.frameworks():
                    if kind in framework.value_kinds:
                        adapter = registry.adapter_named(framework.name)
                        return adapter.decode_value(kind, in_memory(self.read(inner)))
        raise ValueError("an unknown kind of value")

    def _array(self, path: str, library: ArrayLibrary, details: dict[str, Any]) -> Any:
        if isinstance(details.get(shards.DETAIL), dict):
            stored = StoredShards(self._state, path, library, details, self._memo)
            return stored if self._on_host else stored.assembled()
        if self._state.size_of(path) >= SMALLEST_UNREAD:
            unread = UnreadArray(self._state, path, library, details)
            return unread if self._on_host else library.placed(unread.new())
        flat = Flattened(*self._state.entry(path), details)
        return library.rebuild_on_host(flat) if self._on_host else library.rebuild(flat)

    def _entry(self, path: str) -> Any:
        return arrays.as_numpy(*self._state.entry(path))

    def _items(self, items: str | list[Node]) -> Any:
        return self._entry(items).tolist() if isinstance(items, str) else map(self.read, items)
