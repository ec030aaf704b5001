"""The generators that data may draw from, read cheaply enough for every batch."""

import contextlib
import random
import struct
from collections.abc import Iterator, Mapping
from typing import Any

from trainback._core import Error
from trainback._interface import registry
from trainback._interface.state import GeneratorKind, GlobalGenerator
from trainback._sources.within import find_within
from trainback._state import generators
from trainback._state.global_generators import data_generators

_PYTHONS: Any = random.random.__self__  # type: ignore[attr-defined]
_SPARE_NORMAL = struct.Struct("?d")
_NO_SPARE = _SPARE_NORMAL.pack(False, 0)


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
            path: _Object(generator, kind) for path, generator, kind in generators_in(roots)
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


def generators_in(roots: Mapping[str, Any]) -> list[tuple[str, Any, GeneratorKind]]:
    found = find_within(roots, generators.kind_of)
    return [(path, it, kind) for path, it in found if (kind := generators.kind_of(it))]
