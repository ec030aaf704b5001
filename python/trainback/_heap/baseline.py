"""All that the script holds as its training begins. A restart makes it again, so a snapshot needs
only what has changed since, and names the rest by its path from a variable."""

import collections
import contextlib
import functools
import inspect
import io
import itertools
import operator
import pickle
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from trainback import _core
from trainback._heap import kinds, marks
from trainback._heap.kinds import Kind
from trainback._interface.trainers import TrainerParts
from trainback._script import sites
from trainback._script.writes import Writes
from trainback._state import arrays, generators
from trainback._state.tracked import TrackedGenerators

BULK = 128  # A longer container is data. Its items are compared, but not looked into,
_MOST_OBJECTS = 4096  # unless they are objects and no samples, as environments are.
_LONG = 1 << 14  # Items of a container that is only sampled, unless something writes to it.
_SAMPLED = 64
_FEW = 4
_LEAST_ID = 1 << 24  # A larger number may be an object's id, which is another in each process.


@dataclass(eq=False)
class Node:
    value: Any
    kind: Kind
    path: str  # The same in each process, and unique.
    name: str  # As the script would write it.
    holder: "Node | None"
    last_names: set[str]  # Of the variables and attributes that hold it.
    is_own: bool  # Whether only the script's code reaches it, or else a library's.
    is_data: bool  # Whether it lies within a dataset.
    is_part: bool = False  # Whether a stateful object saves it.
    fields: dict[str, Any] = field(default_factory=dict)
    keys: list[Any] | None = None
    items: list[Any] = field(default_factory=list)
    first: Any = None  # What tells whether it has changed, beside its fields and items.
    has_changed: bool = False

    def lineage(self) -> Iterator["Node"]:
        node: Node | None = self
        while node:
            yield node
            node = node.holder


class Baseline:
    def __init__(
        self, frames: list[types.FrameType], writes: Writes | None, parts: TrainerParts | None
    ) -> None:
        self.frames, self.writes, self.parts = frames, writes, parts
        self.variables = [variables_of(it) for it in frames]
        self._data = {id(it) for it in parts.data} if parts else set()
        self.by_id: dict[int, Node] = {}
        self.by_path: dict[str, Node] = {}
        self.classes: dict[str, type] = {}  # The script's own.
        self.memories: dict[Any, Node] = {}  # Arrays, by the memory that they lie in.
        self._by_class: dict[type, list[Node]] = {}
        self.looks = 0
        self._waiting: collections.deque[Node] = collections.deque()
        self._modules_in_frames = {
            id(it.f_globals) for it in frames if it.f_code.co_name == "<module>"
        }

    @classmethod
    def of_loop(
        cls, frames: list[types.FrameType], iterable: Any, writes: Writes | None
    ) -> "Baseline":
        """Without `writes`, the loop is not expected to train, and no large array is hashed."""
        self = cls(frames, writes, None)
        for depth, variables in enumerate(self.variables):
            for name in sorted(variables, key=lambda it: it.startswith(("_", "self"))):
                self._add(variables[name], f"{depth}:{name}", name, name, None)
        self._add_modules()
        self._add(iterable, "<iterable>", "(the loop's data)", "", None)
        self._enter_all()
        return self

    @classmethod
    def of_trainer(
        cls, parts: TrainerParts, roots: dict[str, Any], writes: Writes, with_modules: bool
    ) -> "Baseline":
        self = cls([], writes, parts)
        for name, it in roots.items():
            self._add(it, name, name.strip("()"), name, None)
        if with_modules:
            self._add_modules()
        for name, it in parts.roots.items():
            if node := self._add(it, f"({name})", name, name, None):
                node.is_own = kinds.is_own(type(it))
        self._enter_all()
        return self

    def kind_of(self, value: Any) -> Kind:
        if self.parts and type(value) not in kinds.SCALARS:
            with contextlib.suppress(Exception):  # Such as a proxy whose object has gone.
                if self.parts.is_machinery(value) or kinds.is_trainbacks(value):
                    return Kind.OUTSIDE
                if self.parts.is_plain(value):
                    return Kind.OBJECT
        return kinds.kind_of(value)

    def fields_of(self, value: Any, kind: Kind) -> dict[str, Any]:
        left_out = self.parts.left_out(value) if self.parts and kind is Kind.OBJECT else ()
        return {k: it for k, it in kinds.fields_of(value, kind).items() if k not in left_out}

    def _add_modules(self) -> None:
        for name, module in list(sys.modules.items()):
            if kinds.is_own_module(module):
                self._add(module, f"<{name}>", name, name, None)

    def _enter_all(self) -> None:
        while self._waiting:
            node = self._waiting.popleft()
            try:
                self._enter(node)
            except Exception:  # A script may hold anything, and looking must not end its training.
                node.kind, node.fields, node.first = Kind.OPAQUE, {}, None

    def _add(self, value: Any, path: str, name: str, last: str, holder: Node | None) -> Node | None:
        if type(value) in kinds.SCALARS:
            return None
        if known := self.by_id.get(id(value)):
            known.last_names.add(last)
            return known
        if (kind := self.kind_of(value)) in (Kind.PLAIN, Kind.IMMUTABLE):
            return None
        sees_libraries = self.parts and self.parts.covers_libraries
        is_library = (kind is Kind.OBJECT or (sees_libraries and kind is Kind.STATEFUL)) and not (
            kinds.is_own(type(value)) or type(value) in kinds.RECORDS
        )
        is_own = not is_library and (holder is None or holder.is_own or kinds.is_own(type(value)))
        if holder and self.parts and self.parts.is_plain(holder.value):  # Its base may write too.
            is_own &= kinds.is_own(type(value)) or sites.is_attribute(last)
        is_data = bool(holder and holder.is_data) or (kind is Kind.OBJECT and kinds.is_data(value))
        is_data |= id(value) in self._data
        while path in self.by_path:
            path += "'"
        node = Node(value, kind, path, name, holder, {last}, is_own, is_data)
        self.by_id[id(value)] = self.by_path[path] = node
        self._by_class.setdefault(type(value), []).append(node)
        self._waiting.append(node)
        own_class = value if isinstance(value, type) else type(value)
        if kinds.is_own(own_class):
            self.classes[kinds.class_name(own_class)] = own_class
        return node

    def _enter(self, node: Node) -> None:
        value, kind = node.value, node.kind
        if kind is Kind.RANDOM:
            node.first = _state_of_generator(value)
        elif kind is Kind.ITERATOR and inspect.isgenerator(value) and value.gi_frame:
            self._add_all(node, variables_of(value.gi_frame))
        elif kind is Kind.CONTAINER:
            self._enter_container(node)
        elif kind is Kind.OPAQUE and self.writes and self._is_watched(node):
            node.first = _trace_of(value)
        if library := arrays.library_of(value):
            self.memories.setdefault(library.memory_of(value), node)
        if kind is Kind.ARRAY:
            is_read = self.writes is not None and (marks.may_be_read(value) or self.must_read(node))
            node.first = marks.Marks(value, is_read)
        elif kind is Kind.STATEFUL:
            node.first = kinds.structure_of(value), len(kinds.groups_of(value))
            for name, part in kinds.parts_of(value).items():
                if inner := self._add(
                    part, f"{node.path}.{name}", f"{node.name}.{name}", name, node
                ):
                    inner.is_part = True
        is_in_frame = (
            kind is Kind.CODE and id(getattr(value, "__dict__", 0)) in self._modules_in_frames
        )
        if kind in (Kind.OBJECT, Kind.CODE, Kind.STATEFUL, Kind.CONTAINER) and not is_in_frame:
            node.fields = self.fields_of(value, kind)
            self._add_all(node, node.fields)

    def _add_all(self, node: Node, named: dict[str, Any]) -> None:
        for name, it in named.items():
            self._add(it, f"{node.path}.{name}", f"{node.name}.{name}", name, node)

    def _enter_container(self, node: Node) -> None:
        node.keys, node.items = kinds.items_of(node.value)
        items = node.items
        if isinstance(node.value, set | frozenset):
            return
        if len(items) > BULK:
            holds_objects = kinds.kind_of(items[0]) in (Kind.OBJECT, Kind.STATEFUL, Kind.RANDOM)
            if not holds_objects or node.is_data or len(items) > _MOST_OBJECTS:
                return
        for at, item in enumerate(items):
            key = node.keys[at] if node.keys else at
            is_lasting = type(key) is str or (type(key) is int and key < _LEAST_ID)
            way = way_to(key if is_lasting else at)
            last = key if type(key) is str else ""
            self._add(item, node.path + way, node.name + way, last, node)

    @functools.cached_property
    def few_generators(self) -> TrackedGenerators:
        """The nearest, such as a loader's own."""
        found, nodes = (
            TrackedGenerators(),
            (it for it in self.by_id.values() if it.kind is Kind.RANDOM),
        )
        for node in itertools.islice(nodes, _FEW):
            found.found += [(node.value, kind)] if (kind := generators.kind_of(node.value)) else []
        return found

    def of_class(self, kind: type) -> list[Node]:
        return self._by_class.get(kind, [])[:BULK]

    def variables_in(self, frame: types.FrameType) -> dict[str, Any]:
        return self.variables[self.frames.index(frame)] if frame in self.frames else {}

    def outside(self) -> list[Any]:
        return [it.value for it in self.by_id.values() if it.kind is Kind.OUTSIDE]

    def stateful(self) -> dict[str, Any]:
        """The models, optimizers and the like, by names that a state can hold."""
        found: dict[str, Any] = {}
        for node in self.by_id.values():
            if node.kind is Kind.STATEFUL and not node.is_part and kinds.holds_state(node.value):
                found[unused_label(node.name, found)] = node.value
        return found

    def is_written(self, node: Node, within: bool = False) -> bool:
        """Whether the source shows that the training may change it in place, or only its items."""
        if self.writes is None:
            return True
        names = self.writes.changed_within
        if not names.isdisjoint(node.last_names):
            return True
        if not within and not self.writes.changed.isdisjoint(node.last_names):
            return True
        holder = node.holder
        return bool(holder and holder.kind is Kind.CONTAINER and self.is_written(holder, True))

    def must_read(self, node: Node) -> bool:
        """For an array: whether the training may change it in a way that only reading it shows."""
        assert self.writes
        is_suspect = self._is_suspect(node)
        return marks.can_change_unseen(node.value, node.last_names, self.writes, is_suspect)

    def _is_watched(self, node: Node) -> bool:
        """Whether the training may change a value that cannot be read."""
        in_environment = any(kinds.is_environment(it.value) for it in node.lineage())
        is_written = type(node.value) is io.StringIO or self.is_written(node)
        return in_environment or (node.is_own and is_written)

    def _is_suspect(self, node: Node) -> bool:
        return self.is_written(node) or not (node.is_own or node.is_data)

    def contents_changed(self, node: Node) -> bool:
        """For an array, a generator or a container. Once changed, it stays so."""
        if not node.has_changed:
            node.has_changed = self._differs(node, marks.is_due(self.looks))
        return node.has_changed

    def _differs(self, node: Node, is_due: bool) -> bool:
        value = node.value
        if node.kind is Kind.RANDOM:
            return bool(_state_of_generator(value) != node.first)
        if node.kind is Kind.ARRAY:
            if marks.is_sharded(value) and not node.is_part:
                return (
                    True  # A rank sees only its own slices, and all have to store theirs or none.
                )
            may_read = is_due and marks.may_be_read(value)
            return bool(node.first.differ(value, self.must_read(node), may_read))
        if node.kind is Kind.OPAQUE:
            return self._is_watched(node) and (node.first is None or _trace_of(value) != node.first)
        if kinds.base_of(value).__len__(value) != len(node.items):
            return True
        if len(node.items) <= BULK:
            keys, items = kinds.items_of(value)
            return not all(
                map(kinds.is_same, [*(node.keys or ()), *node.items], [*(keys or ()), *items])
            )
        if self.has_changed_within(node):
            return True
        if len(node.items) > _LONG and not is_due and not self._is_suspect(node):
            base = kinds.base_of(value)
            first = base.values(value) if node.keys else base.__iter__(value)
            return not all(map(operator.is_, node.items, itertools.islice(first, _SAMPLED)))
        keys, items = kinds.items_of(value)
        return not all(
            map(operator.is_, [*node.items, *(node.keys or ())], [*items, *(keys or ())])
        )

    def has_changed_within(self, node: Node) -> bool:
        """Whether the items of a long container may have been changed, which no look would show."""
        first = node.items[0] if len(node.items) > BULK else None
        is_unseen = type(first) not in kinds.SCALARS and id(first) not in self.by_id
        return is_unseen and self.writes is not None and self.is_written(node, within=True)


def variables_of(frame: types.FrameType) -> dict[str, Any]:
    return {name: it for name, it in dict(frame.f_locals).items() if not kinds.is_hidden(name)}


def way_to(key: Any) -> str:
    return f".{key}" if type(key) is str and key.isidentifier() else f"[{key!r}]"


def unused_label(name: str, *taken: Any) -> str:
    """A name for an entry of a state."""
    label = stem = name.replace("/", "|").replace("@", "(at)")[:120]
    numbers = itertools.count(2)
    while any(label in it for it in taken):
        label = f"{stem}#{next(numbers)}"
    return label


def _state_of_generator(generator: Any) -> Any:
    kind = generators.kind_of(generator)
    assert kind
    return kind.fingerprint(generator), getattr(generator, "gauss_next", None)


def _trace_of(opaque: Any) -> int | None:
    """Only tells whether it has changed. What it pickles to is never stored or loaded."""
    try:
        return _core.hash_bytes(pickle.dumps(opaque))
    except Exception:
        return None
