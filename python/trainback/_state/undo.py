"""Takes back what a step does to its generators and counters before it updates any weight."""

import collections
import contextlib
import dataclasses
import itertools
import operator
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from trainback._base.script import is_library_class
from trainback._base.values import instance_dict
from trainback._interface import registry
from trainback._interface.state import GlobalGenerator, Undo
from trainback._state import arrays, objects, tree

_NUMBERS = frozenset({bool, int, float, type(None)})
_TABLES = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
_DEEPEST, _MOST_VISITED, _LONGEST = 4, 512, 256
_LARGEST_COUNTER, _MOST_COPIED = 1024, 16  # Bytes of one array, and arrays.
_LARGEST_HASHED = 4 << 20  # Bytes.


class GeneratorUndo(Undo):
    """It reads only those that have moved, since a fingerprint costs far less than a state."""

    def __init__(self, generators: Iterable[GlobalGenerator]) -> None:
        self._generators = list(generators)
        self._noted: list[tuple[int | None, Any]] = [(None, None)] * len(self._generators)

    def note(self) -> None:
        for at, generator in enumerate(self._generators):
            if (fingerprint := generator.fingerprint()) != self._noted[at][0]:
                self._noted[at] = fingerprint, generator.get()

    def is_whole(self) -> bool:
        """False if one has moved without its fingerprint, as a buffer on a GPU does."""
        pairs = zip(self._generators, self._noted, strict=True)
        resting = [(it.get(), state) for it, (mark, state) in pairs if it.fingerprint() == mark]
        return all(_digest_of(now) == _digest_of(noted) for now, noted in resting)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as redo:
            for generator, (_, state) in zip(self._generators, self._noted, strict=True):
                redo.callback(generator.set, generator.get())
                generator.set(state)
            yield


def _digest_of(state: Any) -> str:
    return tree.encode({"state": state}).digest()


def is_counter(value: Any) -> bool:
    """A number, or an array so small that copying it at each step costs nothing."""
    if type(value) in _NUMBERS:
        return True
    library = arrays.mutable_library_of(value)
    return bool(
        library
        and type(value) is library.array_type
        and library.can_store(value)
        and 0 < library.size_of(value) <= _LARGEST_COUNTER
    )


def _is_plain_counter(value: Any) -> bool:
    return type(value) in _NUMBERS or (type(value) is np.ndarray and is_counter(value))


class ArrayCopies:
    """Of the small arrays among some values, since `correct += ...` changes one in place."""

    def __init__(self, values: Iterable[Any]) -> None:
        found = (it for it in values if type(it) not in _NUMBERS and is_counter(it))
        self._copies = [
            (library, it, library.copy(it))
            for it in itertools.islice(found, _MOST_COPIED)
            if (library := arrays.library_of(it))
        ]

    def ids(self) -> set[int]:
        return {id(live) for _, live, _ in self._copies}

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as redo:
            for library, live, noted in self._copies:
                if arrays.hash_of(live) != arrays.hash_of(noted):
                    memory = library.unversioned(live)  # A backward pass may yet need it.
                    redo.callback(library.assign, memory, library.copy(live))
                    library.assign(memory, noted)
            yield


class EntryUndo(Undo):
    """For some entries of dicts, such as an object's attributes."""

    def __init__(self) -> None:
        self._tables: list[tuple[dict[Any, Any], list[Any], Callable[[Any], Any]]] = []
        self._hashed: list[tuple[Any, int]] = []

    def add(self, table: dict[Any, Any], is_noted: Callable[[Any], bool]) -> None:
        """Of its other values, NumPy's arrays are hashed once, since a write leaves no mark."""
        items = dict(table)
        if keys := [key for key, it in items.items() if is_noted(it)]:
            self._tables.append((table, keys, _reader_of(keys)))
        for it in items.values():
            is_plain = type(it) is np.ndarray and arrays.NUMPY.can_store(it) and not is_noted(it)
            if is_plain and it.nbytes <= _LARGEST_HASHED and len(self._hashed) < _MOST_COPIED:
                self._hashed.append((it, arrays.hash_of(it)))

    def note(self) -> None:
        self._values = [read(table) for table, _, read in self._tables]
        self.arrays = ArrayCopies(itertools.chain.from_iterable(self._values))

    def is_whole(self) -> bool:
        return all(arrays.hash_of(it) == known for it, known in self._hashed)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as redo:
            redo.enter_context(self.arrays.applied())
            for (table, keys, _), values in zip(self._tables, self._values, strict=True):
                for key, value in zip(keys, values, strict=True):
                    redo.callback(table.__setitem__, key, table[key])
                    table[key] = value
            yield


class CounterUndo(EntryUndo):
    """For the numbers in the dicts and small objects near `roots`, and for what is added to their
    lists and dicts."""

    def __init__(self, roots: Iterable[Any]) -> None:
        super().__init__()
        self._growing: list[Any] = []
        level, seen = [(it, True) for it in roots], set[int]()
        for _ in range(_DEEPEST):
            fresh = {id(it[0]): it for it in level if type(it[0]) not in _NUMBERS}
            level = [it for key, it in fresh.items() if key not in seen][:_MOST_VISITED]
            seen |= fresh.keys()
            level = [inner for it in level for inner in self._visit(*it)]

    def _visit(self, value: Any, with_tensors: bool) -> list[tuple[Any, bool]]:
        """Gives what lies within it. Tensors count only outside objects with a state_dict: an
        optimizer's slots are many, and change only in the update."""
        if type(value) in (list, set) or (type(value) in _TABLES and "__builtins__" not in value):
            self._growing.append(value)
        if type(value) in (list, tuple):
            return [(it, with_tensors) for it in value] if len(value) <= _LONGEST else []
        table = value if type(value) in _TABLES else _counters_of(value)
        if len(table) > _LONGEST and "__builtins__" not in table:
            return []
        with_tensors = with_tensors and not hasattr(type(value), "state_dict")
        self.add(table, is_counter if with_tensors else _is_plain_counter)
        inner = {} if objects.is_model(value) else dict(table)
        inner.pop("__builtins__", None)
        return [(it, with_tensors) for it in inner.values()]

    def note(self) -> None:
        super().note()
        self._lengths = [*map(len, self._growing)]

    def is_whole(self) -> bool:
        """A set does not tell which member is new."""
        pairs = zip(self._growing, self._lengths, strict=True)
        return super().is_whole() and all(len(it) == n for it, n in pairs if type(it) is set)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with super().applied(), contextlib.ExitStack() as redo:
            for items, length in zip(self._growing, self._lengths, strict=True):
                if type(items) is list:
                    redo.callback(items.extend, items[length:])
                    del items[length:]
                while type(items) in _TABLES and len(items) > length:
                    redo.callback(items.__setitem__, *items.popitem())
            yield


def _reader_of(keys: list[Any]) -> Callable[[Any], tuple[Any, ...]]:
    return operator.itemgetter(*keys) if len(keys) > 1 else lambda table: (table[keys[0]],)


def _counters_of(value: Any) -> dict[str, Any]:
    """The attributes of an object that only the script's own thread is likely to use. Those of data
    belong to its position."""
    kind = type(value)
    if issubclass(kind, type | types.ModuleType | types.FunctionType) or not instance_dict(value):
        return {}
    if any(it.is_dataset(value) or it.is_loader(value) for it in registry.adapters()):
        return {}
    is_record = kind is types.SimpleNamespace or dataclasses.is_dataclass(kind)
    is_state = is_record or not is_library_class(kind) or hasattr(kind, "state_dict")
    return instance_dict(value) if is_state else {}


class Recalled(Undo):
    """A value that is worked out for each snapshot. While this applies, it is the one noted."""

    def __init__(self, read: Callable[[], Any]) -> None:
        self._read, self._applies = read, False

    def value(self) -> Any:
        return self._noted if self._applies else self._read()

    def note(self) -> None:
        self._noted = self._read()

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        self._applies = True
        try:
            yield
        finally:
            self._applies = False
