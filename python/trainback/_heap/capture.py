"""Describes the script's values in JSON, with their numbers and arrays as entries beside it."""

import collections
import enum
import inspect
import types
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np

from trainback._base.values import a_type
from trainback._heap import converted, immutables, iterators, kinds, packing
from trainback._heap.baseline import BULK, Baseline, Node, unused_label, way_to
from trainback._heap.kinds import Kind
from trainback._heap.packing import Stored
from trainback._interface import registry
from trainback._script import sites
from trainback._sources import anchors
from trainback._state import arrays, functional, generators
from trainback._state.clocks import is_precise_reading

_MOST_SETTINGS = 1024


class Loss(NamedTuple):
    """A value that cannot be stored."""

    name: str
    value: Any


def cannot_hold(loss: Loss) -> str:
    return f"no snapshot can hold `{loss.name}`, {a_type(loss.value)}, which the loop changes"


class Capture:
    def __init__(
        self, baseline: Baseline, describe_generator: Callable[["Capture", Any], Stored | None]
    ) -> None:
        self._baseline, self._describe_generator = baseline, describe_generator
        self.stateful = baseline.stateful()
        self.leaves: dict[str, Any] = {}
        self.table: dict[str, Stored] = {}  # What has been made since the baseline, by label.
        self.losses: list[Loss] = []
        self.outside: list[Any] = []
        self.to_make = 0  # Counts the values that only the script can make.
        self._labels: dict[int, tuple[str, Any]] = {}  # The value keeps its id taken.
        self._needs: dict[str, tuple[bool, list[Loss]]] = {}
        self._memories: dict[Any, Any] = {}  # New arrays, by the memory that they fill.
        self._is_part = False
        self._is_trainers = baseline.parts is not None  # No statement can be run again then.
        self._outside_count = 0
        self._weights: dict[Any, Node] = {}  # By their identity.

    def leaf(self, value: Any, name: str) -> str:
        label = unused_label(name, self.leaves, self.stateful)
        self.leaves[label] = value
        return label

    def is_known(self, value: Any) -> bool:
        return id(value) in self._baseline.by_id or id(value) in self._labels

    def value(self, value: Any, name: str) -> Stored:
        if value is None:
            return {"is": "none"}
        value = iterators.unwrapped(value)
        node = self._baseline.by_id.get(id(value))
        kind = node.kind if node else self._baseline.kind_of(value)
        if kind is Kind.PLAIN:
            is_time = self._is_trainers and is_precise_reading(value)
            return {"is": "time" if is_time else "leaf", "leaf": self.leaf(value, name)}
        if self._is_trainers and node is None and kinds.is_loader(value):
            kind = Kind.OUTSIDE  # The trainer asks for it again.
        if kind is Kind.IMMUTABLE:
            return self._immutable(value, name)
        if kind is Kind.OUTSIDE and (node is None or callable(value)):
            self._outside_count += not callable(value)
            return self._left_to_script(value)  # A snapshot must not choose a library's function.
        if node and kind is not Kind.ITERATOR:
            return {"is": "known", "path": node.path}
        if id(value) in self._labels:
            label = self._labels[id(value)][0]
            is_to_make, lost = self._needs.get(label, (False, []))
            self.to_make += is_to_make
            self.losses += lost
            return {"is": "new", "label": label}
        label = unused_label(name, self.table)
        self._labels[id(value)], self.table[label] = (label, value), {"is": "none"}
        to_make, losses = self.to_make, len(self.losses)
        self.table[label] = self._new(value, kind, name)
        self._needs[label] = self.to_make > to_make, self.losses[losses:]
        return {"is": "new", "label": label}

    def _immutable(self, value: Any, name: str) -> Stored:
        if isinstance(value, enum.Enum):
            return {"is": "member", "class": kinds.class_name(type(value)), "name": value.name}
        kind, parts = immutables.take_apart(value)
        return {"is": "immutable", "class": kind, "leaf": self.leaf(parts, name)}

    def _left_to_script(self, value: Any) -> Stored:
        self.to_make += 1
        self.outside.append(value)
        stored = {"is": "left", "class": kinds.class_name(type(value))}
        return stored | ({"function": it} if (it := kinds.function_name(value)) else {})

    def _recipe(self, value: Any, name: str) -> Stored:
        is_wanted = self._is_trainers or _is_variable(value)
        recipe = registry.first_answer(lambda it: it.recipe_of(value)) if is_wanted else {}
        return {"recipe": self.value(recipe, f"{name}(recipe)")} if recipe else {}

    def _lost(self, value: Any, name: str) -> Stored:
        self.losses.append(Loss(name, value))
        return self._left_to_script(value)

    def _new(self, value: Any, kind: Kind, name: str) -> Stored:
        match kind:
            case Kind.ARRAY | Kind.STATEFUL if self._is_part:
                return self._stateful(value, name)
            case Kind.ARRAY:
                return self._array(value, name)
            case Kind.RANDOM:
                self.to_make += not generators.can_make(value)
                stored = {"is": "random", "class": kinds.class_name(type(value))}
                return stored | self._random(value, name) | self._recipe(value, name)
            case Kind.STATEFUL:
                return self._stateful(value, name)
            case Kind.CONTAINER | Kind.OBJECT:
                return self._object(value, kind, name)
            case Kind.ITERATOR:
                return self._iterator(value, name)
        if kind is Kind.OPAQUE:
            return self._converted(value, name) or self._lost(value, name)
        return self._left_to_script(value)

    def _converted(self, value: Any, name: str) -> Stored | None:
        parts = converted.take_apart(value)
        return parts and {"is": "converted", "parts": self.value(parts, name)}

    def _random(self, generator: Any, name: str) -> Stored:
        kind = generators.kind_of(generator)
        assert kind
        return {"leaf": self.leaf(kind.get(generator), name)}

    def _array(self, array: Any, name: str) -> Stored:
        library = arrays.library_of(array)
        assert library
        if type(array) is np.ndarray and array.dtype == object:
            items = [self.value(it, f"{name}[{at}]") for at, it in enumerate(array.flat)]
            return {"is": "objects", "shape": list(array.shape), "items": items}
        if library.is_spent(array):
            return {"is": "spent"}
        memory = library.memory_of(array)
        node = None if memory is None else self._baseline.memories.get(memory)
        base = node.value if node else self._memories.get(memory)
        if base is not None and base.dtype == array.dtype and (layout := library.layout_of(array)):
            return {"is": "view", "base": self.value(base, name), "layout": layout}
        if not library.can_store(array):
            return self._lost(array, name)
        if memory is not None and library.fills_memory(array):
            self._memories[memory] = array
        return {"is": "array", "leaf": self.leaf(array, name), "graph": library.graph_of(array)}

    def _stateful(self, value: Any, name: str) -> Stored:
        stored: Stored = self._left_to_script(value) | {"is": "stateful", "name": None}
        stored["structure"] = kinds.structure_of(value)
        if len(kinds.groups_of(value)) > 1:
            stored |= self._groups(value)
        was_part, self._is_part = self._is_part, True
        if not was_part and kinds.holds_state(value):
            stored["name"] = unused_label(name, self.leaves, self.stateful)
            self.stateful[stored["name"]] = value
        if (library := arrays.library_of(value)) and (memory := library.memory_of(value)):
            self._memories[memory] = value
        parts = kinds.parts_of(value).items()
        stored["parts"] = {key: self.value(it, f"{name}.{key}") for key, it in parts}
        self._is_part = False
        stored["fields"] = self._fields(kinds.fields_of(value, Kind.STATEFUL), name)
        stored |= self._recipe(value, name)
        self._is_part = was_part
        return stored

    def _groups(self, optimizer: Any) -> Stored:
        """Only the weights that the baseline has, which are all that a restart could add."""
        groups = [
            [self._baseline.by_id.get(id(it)) for it in each] for each in kinds.groups_of(optimizer)
        ]
        return {"groups": [[it and it.path for it in each] for each in groups]}

    def _fields(self, fields: dict[str, Any], name: str) -> dict[str, Stored]:
        return {key: self.value(it, f"{name}.{key}") for key, it in fields.items()}

    def _object(self, value: Any, kind: Kind, name: str) -> Stored:
        if functional.is_node(value) and (stored := self._like_a_known_one(value, name)):
            return stored
        form = packing.form_of(value)
        if form is None and isinstance(value, tuple):  # Such as a library's named tuple.
            form = {"class": "tuple", "named": kinds.class_name(type(value))}
        if form is None and self._is_trainers and kinds.is_library_record(type(value)):
            form = {"class": kinds.class_name(type(value))}
        if isinstance(value, collections.deque) and form:
            form["limit"] = value.maxlen
        if isinstance(value, collections.defaultdict) and form:
            factory = value.default_factory
            is_builtin = isinstance(factory, type) and factory.__module__ == "builtins"
            form = form | {"factory": factory.__name__} if is_builtin and factory else None
        self.to_make += form is None
        stored = {"is": "object", "class": kinds.class_name(type(value)), "form": form}
        stored |= self._items(value, name) if kind is Kind.CONTAINER else self._between(value, name)
        fields = self._fields(self._baseline.fields_of(value, kind), name)
        # A restart may still replace what the loop has made, and a key would then go stale.
        if form is None and _is_variable(value) and all("path" in it for it in fields.values()):
            stored |= self._recipe(value, name)
        return stored | {"fields": fields}

    def _like_a_known_one(self, node: Any, name: str) -> Stored | None:
        """A step returns a copy of a node with new arrays. What it shares with the node that the
        script began with, such as its functions, need not be stored."""
        fields = self._baseline.fields_of(node, Kind.OBJECT)

        def shared_with(known: Node) -> list[str]:
            kept = (k for k, it in fields.items() if known.fields.get(k) is it)
            return [it for it in kept if type(fields[it]) not in kinds.SCALARS]

        alike = (
            it for it in self._baseline.of_class(type(node)) if it.fields.keys() == fields.keys()
        )
        if (known := max(alike, key=lambda it: len(shared_with(it)), default=None)) is None:
            return None
        shared = shared_with(known)
        own = self._fields({k: it for k, it in fields.items() if k not in shared}, name)
        return {
            "is": "object",
            "class": kinds.class_name(type(node)),
            "like": known.path,
            "fields": own,
        }

    def _between(self, value: Any, name: str) -> Stored:
        accessor = registry.first_answer(lambda it: it.between_passes(value))
        state = accessor.capture(value) if accessor else None
        return {} if state is None else {"between": self.leaf(state, f"{name}(workers)")}

    def _items(self, container: Any, name: str) -> Stored:
        keys, items = kinds.items_of(container)
        stored = {} if keys is None else {"keys": self._keys(keys, f"{name}(keys)")}
        return stored | {"items": self._sequence(items, keys, name)}

    def _keys(self, keys: list[Any], name: str) -> Stored:
        if not keys or not all(type(it) is int and it in self._baseline.by_id for it in keys):
            return self._sequence(keys, None, name)
        ids = [{"is": "id", "path": self._baseline.by_id[it].path} for it in keys]
        return {"is": "each", "items": ids}

    def _sequence(self, items: list[Any], keys: list[Any] | None, name: str) -> Stored:
        are_plain = keys is None and {type(it) for it in items[:BULK]} <= kinds.SCALARS
        if items and (len(items) > BULK or are_plain) and not _may_be_settings(keys, items):
            return packing.pack(items, name, self)
        ways = (
            way_to(it if type(it) in (str, int) else at)
            for at, it in enumerate(keys or range(len(items)))
        )
        return {
            "is": "each",
            "items": [self.value(it, name + way) for it, way in zip(items, ways, strict=True)],
        }

    def _iterator(self, iterator: Any, name: str) -> Stored:
        self.to_make += 1
        if source := registry.first_answer(lambda it: it.pass_of(iterator)):
            loader = self.value(source.loader, f"{name}(loader)")
            return {
                "is": "pass",
                "loader": loader,
                "leaf": self.leaf(anchors.position_of_pass(source), name),
            }
        if type(iterator) is iterators.RANGE:
            rest = iterators.rest_of(iterator)
            return {"is": "range", "rest": [rest.start, rest.stop, rest.step]}
        if parts := iterators.take_apart(iterator):
            given = [[self.value(it, name) for it in each] for each in parts[1:]]
            return {
                "is": "iterator",
                "maker": parts.maker,
                "arguments": given[0],
                "state": given[1],
            }
        stored = self._generator(iterator, name) if type(iterator) is types.GeneratorType else None
        return stored or self._lost(iterator, name)

    def _generator(self, generator: Any, name: str) -> Stored | None:
        status, code = inspect.getgeneratorstate(generator), generator.gi_code
        stored = {"is": "generator", "name": code.co_name}
        if status == inspect.GEN_CLOSED:
            return {"is": "range", "rest": [0, 0, 1]}
        if status == inspect.GEN_RUNNING:
            return None
        if code.co_name == "<genexpr>":
            inner = generator.gi_frame.f_locals.get(".0")
            is_simple = [id(it) for it in iterators.held_by(generator)] == [id(inner)]
            return stored | {"inner": self.value(inner, name)} if is_simple else None
        if (bar := iterators.bar_of(generator)) is None:
            frame = self._describe_generator(self, generator)
            return frame and stored | frame
        if status == inspect.GEN_CREATED:
            return stored
        count = generator.gi_frame.f_locals.get("n", bar.n)
        inner = (
            [it for it in iterators.held_by(generator) if it is not bar and it is not bar.fp]
            if not bar.disable
            else iterators.held_by(generator)
        )
        inner = list(
            {id(it): it for it in map(iterators.unwrapped, inner) if it is not bar}.values()
        )
        return (
            stored | {"count": int(count), "inner": self.value(inner[0], name)}
            if len(inner) == 1
            else None
        )

    def change_of(self, node: Node, attributes: Container[str] | None = None) -> Stored | None:
        """How something that the baseline holds has changed itself, apart from what it leads to.
        Of an object of the script's, only `attributes` count, if they are given."""
        value, stored = node.value, {}
        if node.kind in (Kind.ARRAY, Kind.RANDOM, Kind.CONTAINER) and not node.is_part:
            before = self._counts()
            stored = self._contents(node) if self._baseline.contents_changed(node) else {}
            stored = {} if self._is_trainers and self._drops_cache(node, before) else stored
        elif node.kind is Kind.OPAQUE and self._baseline.contents_changed(node):
            stored = self._converted(value, node.name) or {}
            self.losses += [] if stored else [Loss(node.name, value)]
        elif node.kind is Kind.OUTSIDE and kinds.is_pipe(value):
            owner = [it for it in node.lineage() if kinds.is_environment(it.value)][-1:]
            self.losses += [Loss(it.name, it.value) for it in owner]  # It lives in other processes.
        elif node.kind is Kind.OBJECT:
            stored = self._between(value, node.name)
        elif node.kind is Kind.STATEFUL:
            stored = self._groups(value) if node.first[1] < len(kinds.groups_of(value)) else {}
            if (structure := kinds.structure_of(value)) != node.first[0]:
                stored["structure"] = structure
        if node.is_part and (twin := self._first_in_memory_of(node)) is not node:
            stored["lies_in"] = twin.path
        if (
            node.fields
            or node.kind in (Kind.OBJECT, Kind.STATEFUL)
            or type(value) is types.FunctionType
        ):
            stored |= self._changed_fields(node, attributes if node.is_own else None)
        return stored or None

    def _first_in_memory_of(self, node: Node) -> Node:
        """After `a.data = b.data`, a step on one weight moves the other."""
        library = arrays.library_of(node.value)
        if library is None or library.memory_of(node.value) is None:
            return node
        return self._weights.setdefault(library.identity(node.value), node)

    def _contents(self, node: Node) -> Stored:
        value = node.value
        if node.kind is Kind.RANDOM:
            return self._random(value, node.name)
        if node.kind is Kind.ARRAY:
            library = arrays.library_of(value)
            if not library or not library.can_store(value):
                self.losses.append(Loss(node.name, value))
                return {}
            return {"leaf": self.leaf(value, node.name)}
        if isinstance(value, tuple | frozenset):
            return {}
        is_data = len(node.items) > BULK and type(node.items[0]) not in kinds.SCALARS
        if is_data and node.keys is None and not self._baseline.has_changed_within(node):
            places = {id(it): at for at, it in enumerate(node.items)}
            picks = [places.get(id(it), -1) for it in kinds.items_of(value)[1]]
            if picks and min(picks) >= 0:  # As after a shuffle.
                return {"picks": self.leaf(picks, f"{node.name}(order)")}
        return self._items(value, node.name)

    def _changed_fields(self, node: Node, attributes: Container[str] | None) -> Stored:
        now, first = self._baseline.fields_of(node.value, node.kind), node.fields
        if attributes is not None:
            now, first = (
                {k: it for k, it in each.items() if k in attributes} for each in (now, first)
            )
        writes = None if self._is_trainers else self._baseline.writes
        # The script may have loaded its own checkpoint at a restart, so these may begin otherwise.
        is_set = writes.bound if writes and node.is_own and node.kind is not Kind.CODE else ()
        changed = {
            name: it
            for name, it in now.items()
            if name not in first
            or not kinds.is_same(first[name], it)
            or (name in is_set and type(it) in (bool, int, float))
        }
        fields, made = {}, []
        for name, it in changed.items():
            to_make, before = self.to_make, self._counts()
            fields[name] = self.value(it, f"{node.name}.{name}")
            if self._drops_cache(node, before, name):
                del fields[name]
            elif self.to_make > to_make:
                made.append(name)
        gone = [it for it in first if it not in now]
        return {key: it for key, it in {"fields": fields, "make": made, "gone": gone}.items() if it}

    def _counts(self) -> tuple[int, int]:
        return len(self.losses), self._outside_count

    def _drops_cache(self, node: Node, before: tuple[int, int], attribute: str = "") -> bool:
        """Whether what has been described since `before` is a library's, which fills it again when
        it needs it. Its losses are then none."""
        if node.is_own and not (attribute and self._is_inherited(node, attribute)):
            return False
        if any(kinds.is_environment(it.value) for it in node.lineage()):
            return False
        is_named = attribute.startswith("_") and "cache" in attribute
        holds_outside = self._is_trainers and self._outside_count > before[1]
        is_cache = is_named or holds_outside or len(self.losses) > before[0]
        del self.losses[before[0] :]
        return is_cache

    def _is_inherited(self, node: Node, attribute: str) -> bool:
        parts = self._baseline.parts
        return bool(parts and parts.is_plain(node.value) and not sites.is_attribute(attribute))


def _may_be_settings(keys: list[Any] | None, items: list[Any]) -> bool:
    """Then each text is stored under its key, by which a bundle tells a credential."""
    if keys is None or len(keys) > _MOST_SETTINGS:
        return False
    return {*map(type, keys)} == {str} and str in map(type, items)


def _is_variable(value: Any) -> bool:
    return any(it.is_variable(value) for it in registry.adapters())
