"""Makes what a dataset draws from the global generators depend on its place in the data alone."""

import random
from collections.abc import Mapping
from typing import Any

from numpy.random.mtrand import get_bit_generator

from trainback._core import Overlay, mix
from trainback._state.ambient import Global, seedable_globals

_PYTHONS: Any = random.random.__self__  # type: ignore[attr-defined]
_LOW_BITS = 2**64 - 1


class PrivateStreams:
    """Within `with streams.at(epoch, batch):` Python's, NumPy's and torch's global generators are
    seeded from that address. Afterwards the script has its own streams back, unmoved."""

    def __init__(self, seeds: Mapping[str, int]) -> None:
        self._seeds = dict(seeds)
        self._address = 0
        self._outside: list[Any] = []
        self._spare_normal: float | None = None
        self._find_generators()

    def __reduce__(self) -> Any:
        return PrivateStreams, (self._seeds,)  # A spawned worker has generators of its own.

    def _find_generators(self) -> None:
        self._numpy_bits, self._overlay = get_bit_generator(), Overlay()
        self._by_calls: list[tuple[Global, int]] = []
        for number, (name, each) in enumerate(seedable_globals("torch" in self._seeds).items()):
            # All three are Mersenne Twisters, so equal seeds would give them equal words.
            seed = mix(self._seeds.get(name, 0), number)
            if each.twister is None:
                self._by_calls.append((each, seed))
                continue
            for part, memory in enumerate(each.twister.words):
                self._overlay.add_random(memory, mix(seed, part))
            for memory, contents in each.twister.fresh:
                self._overlay.add_fixed(memory, contents)

    def at(self, *address: int) -> "PrivateStreams":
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
        self._overlay.apply(address & _LOW_BITS)
        for each, seed in self._by_calls:
            assert each.seed
            self._outside.append(each.get())
            each.seed(mix(seed, address))

    def leave(self) -> None:
        self._overlay.undo()
        for each, _seed in self._by_calls:
            each.set(self._outside.pop(0))
        _PYTHONS.gauss_next = self._spare_normal
