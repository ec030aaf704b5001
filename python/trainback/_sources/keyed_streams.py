"""Makes what a dataset draws from the global generators depend only on its position."""

import random
from collections.abc import Mapping
from typing import Any

from numpy.random.mtrand import get_bit_generator

from trainback._core import Reseeder, mix
from trainback._interface.state import GlobalGenerator
from trainback._state.global_generators import data_generators

_PYTHONS: Any = random.random.__self__  # type: ignore[attr-defined]
_LOW_BITS = 2**64 - 1


class KeyedStreams:
    """Within `with streams.at(epoch, batch):` the global generators are seeded from that address:
    Python's, NumPy's, and any other that `seeds` names. Afterwards they are as they were."""

    def __init__(self, seeds: Mapping[str, int]) -> None:
        self._seeds = dict(seeds)
        self._address = 0
        self._outside: list[Any] = []
        self._spare_normal: float | None = None
        self._find_generators()

    def __reduce__(self) -> Any:
        return KeyedStreams, (self._seeds,)  # A spawned worker has generators of its own.

    def _find_generators(self) -> None:
        self._numpy_bits, self._reseeder = get_bit_generator(), Reseeder()
        self._by_calls: list[tuple[GlobalGenerator, int]] = []  # Not written to in place.
        for number, (name, each) in enumerate(data_generators(self._seeds).items()):
            # They are all Mersenne Twisters, so equal seeds would give them equal words.
            seed = mix(self._seeds.get(name, 0), number)
            if each.memory is None or each.memory.store:
                self._by_calls.append((each, seed))
            if each.memory:
                for part, words in enumerate(each.memory.words):
                    self._reseeder.add_random(words, mix(seed, part))
                for buffer, contents in each.memory.seeded:
                    self._reseeder.add_fixed(buffer, contents)

    def at(self, *address: int) -> "KeyedStreams":
        self._address = mix(*address)
        return self

    def __enter__(self) -> None:
        self.enter(self._address)

    def __exit__(self, *_: object) -> None:
        self.leave()

    def enter(self, address: int) -> None:
        """For every step, where `with` costs too much."""
        if get_bit_generator() is not self._numpy_bits:
            self._find_generators()
        self._spare_normal, _PYTHONS.gauss_next = _PYTHONS.gauss_next, None
        self._reseeder.apply(address & _LOW_BITS)
        for each, seed in self._by_calls:
            self._outside.append(each.get())
            if each.memory and each.memory.store:
                each.memory.store()
            elif each.seed:  # NumPy with another bit generator, which its saved state names.
                each.seed(mix(seed, address))

    def leave(self) -> None:
        self._reseeder.undo()
        for each, _seed in self._by_calls:
            each.set(self._outside.pop(0))
        _PYTHONS.gauss_next = self._spare_normal
