"""Makes what a dataset draws from the global generators depend on its place in the data alone."""

import random
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from trainback._core import mix
from trainback._frameworks import loaded
from trainback._state import python_random


class PrivateStreams:
    """Within `with streams.at(epoch, batch):` Python's, NumPy's and torch's global generators are
    seeded from that address. Afterwards the script has its own streams back, unmoved."""

    def __init__(self, seeds: Mapping[str, int]) -> None:
        self._seeds = [seeds.get(name, 0) for name in ("python", "numpy", "torch")]
        self._with_torch = "torch" in seeds
        self._bits = np.random.MT19937(0)
        self._address = 0
        self._outside: tuple[Any, Any, Any] = None, None, None

    def at(self, *address: int) -> "PrivateStreams":
        self._address = mix(*address)
        return self

    def __enter__(self) -> None:
        python, numpy, torch = self._seeds
        cpu = loaded("torch").default_generator if self._with_torch else None
        self._outside = python_random.set_aside(), get_bit_generator(), cpu and cpu.get_state()
        # All three are Mersenne Twisters, so equal seeds would give them equal words.
        random.seed(mix(python, self._address, 0))
        set_bit_generator(self._bits)
        np.random.seed(mix(numpy, self._address, 1) % 2**32)
        if cpu:
            cpu.manual_seed(mix(torch, self._address, 2))

    def __exit__(self, *_: object) -> None:
        python, numpy, torch = self._outside
        python_random.put_back(python)
        set_bit_generator(numpy)
        if torch is not None:
            loaded("torch").default_generator.set_state(torch)


def drop_spare_normal() -> None:
    """Does to NumPy what PrivateStreams cannot help doing, for a batch that a worker has read.

    NumPy makes normals in pairs, and forgets the second when its bit generator is changed.
    """
    set_bit_generator(get_bit_generator())
