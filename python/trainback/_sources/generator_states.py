"""The generators that data may draw from, read cheaply enough for every batch."""

import collections
import contextlib
import functools
import random
import struct
import types
from collections.abc import Iterator, Mapping
from typing import Any

from trainback._base.script import is_library
from trainback._core import Error
from trainback._interface import registry
from trainback._interface.state import GeneratorKind, GlobalGenerator
from trainback._state import generators
from trainback._state.global_generators import data_generators

_PYTHONS: Any = random.random.__self__  # type: ignore[attr-defined]
_SPARE_NORMAL = struct.Struct("?d")
_NO_SPARE = _SPARE_NORMAL.pack(False, 0)
_LEAVES = (type(None), bool, int, float, str, bytes, types.ModuleType)
_DEPTH, _MOST_VISITS, _LONGEST_CONTAINER = 8, 2000, 64


class _Object:
    def __init__(self, generator: Any, kind: GeneratorKind) -> None:
        self._generator, self._kind = generator, kind
        self._mark: Any = None
        self._state: Any = None

    def state(self) -> Any:
        generator = self._generator
        mark = self._kind.fingerprint(generator), getattr(generator, "gauss_next", None)
        if mark != self._mark:
            self._mark, self._state = mark, self._kind.get(generator)
        return self._state

    def set(self, state: Any) -> None:
        self._kind.set(self._generator, state)


class _Twister:
    """A global Mersenne Twister, whose state is the bytes of its memory."""

    def __init__(self, generator: GlobalGenerator, is_pythons: bool) -> None:
        assert generator.memory
        self._generator, self._memory, self._is_pythons = generator, generator.memory, is_pythons
        seeded = [part for part, _ in self._memory.seeded]
        self._parts: list[Any] = [*self._memory.words, *seeded, _NO_SPARE]
        self._state = b""

    def state(self) -> bytes:
        if self._memory.load:
            self._memory.load()
        if self._is_pythons:
            spare = _PYTHONS.gauss_next
            self._parts[-1] = _NO_SPARE if spare is None else _SPARE_NORMAL.pack(True, spare)
        if (state := b"".join(self._parts)) != self._state:
            self._state = state
        return self._state

    def set(self, state: bytes) -> None:
        before = self.state()
        if type(state) is not bytes or len(state) != len(before):
            raise Error("the snapshot's state of a loader's generator is not well formed")
        try:
            self._write(state)
            self._generator.set(self._generator.get())  # The library checks the position.
        except (ValueError, RuntimeError) as error:
            self._write(before)
            raise Error(f"the snapshot's state of a loader's generator is wrong: {error}") from None

    def _write(self, state: bytes) -> None:
        at = 0
        for part in self._parts[:-1]:
            part[:], at = state[at : at + len(part)], at + len(part)
        if self._memory.store:
            self._memory.store()
        if self._is_pythons:
            has_spare, spare = _SPARE_NORMAL.unpack(state[at:])
            _PYTHONS.gauss_next = spare if has_spare else None


class GeneratorStates:
    """The generators that some objects hold, by their paths, and if wanted the global ones."""

    def __init__(self, roots: Mapping[str, Any], with_globals: bool = True) -> None:
        self._all: dict[str, _Object | _Twister] = {
            path: _Object(generator, kind) for path, generator, kind in _generators_in(roots)
        }
        if with_globals:
            self._all |= {
                name: _global(name, it) for name, it in data_generators(registry.imported()).items()
            }
        self.names = list(self._all)
        self._readers = [it.state for it in self._all.values()]

    def read(self) -> list[Any]:
        """In the order of `names`. A state is the same object until its generator moves."""
        return [state() for state in self._readers]

    def get(self) -> dict[str, Any]:
        return dict(zip(self.names, self.read(), strict=True))

    def set(self, states: Mapping[str, Any]) -> None:
        for name, state in states.items():
            if name in self._all:
                self._all[name].set(state)

    @contextlib.contextmanager
    def preserved(self) -> Iterator[None]:
        before = self.get()
        try:
            yield
        finally:
            self.set(before)


def _global(name: str, generator: GlobalGenerator) -> _Object | _Twister:
    if generator.memory:
        return _Twister(generator, name == "python")
    by_calls = GeneratorKind(
        lambda it: it.get(), lambda it, state: it.set(state), lambda it: int(it.fingerprint())
    )
    return _Object(generator, by_calls)


def _generators_in(roots: Mapping[str, Any]) -> Iterator[tuple[str, Any, GeneratorKind]]:
    """Breadth first, so that a large object cannot use up the visits before a near generator."""
    waiting = collections.deque((path, it, _DEPTH) for path, it in roots.items() if it is not None)
    seen: set[int] = set()
    while waiting and len(seen) < _MOST_VISITS:
        path, value, depth = waiting.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if kind := generators.kind_of(value):
            yield path, value, kind
        elif depth > 0:
            parts = (it for it in _parts_of(value) if type(it[1]) not in _LEAVES)
            waiting.extend((f"{path}.{name}", part, depth - 1) for name, part in parts)


def _parts_of(value: Any) -> Iterator[tuple[Any, Any]]:
    kind = type(value)
    if kind is types.FunctionType:
        yield from _variables_of(value)
    elif kind is types.MethodType:
        yield from (("self", value.__self__), ("function", value.__func__))
    elif kind is functools.partial:
        yield from enumerate((value.func, *value.args, *value.keywords.values()))
    elif issubclass(kind, list | tuple | dict):
        if len(value) <= _LONGEST_CONTAINER:
            yield from enumerate(value.values() if isinstance(value, dict) else value)
    elif issubclass(kind, type):
        methods = [it for it in vars(value).values() if type(it) is types.FunctionType]
        if not all(is_library(it.__code__) for it in methods):
            yield from vars(value).items()
    else:
        if type(fields := getattr(value, "__dict__", None)) is dict:
            yield from fields.items()
        yield from ((it.__name__, it) for it in kind.__mro__[:-1])


def _variables_of(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """Those outside it that a function of the script's uses, such as a module's own generator."""
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is not assigned yet.
            yield name, cell.cell_contents
    codes = [] if is_library(code) else [code]
    for each in codes:
        codes.extend(it for it in each.co_consts if isinstance(it, types.CodeType))
        yield from ((name, function.__globals__.get(name)) for name in each.co_names)
