"""Philox4x32-10 streams: the same bits on every machine, and any position reached at once."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainback import _core
from trainback._base.arguments import whole_number
from trainback._core import Error

__all__ = ["Stream", "stateless_uniform"]


class Stream:
    """The engine's stream of that seed and name. Streams that differ in either are independent."""

    def __init__(self, seed: int, name: str) -> None:
        self._identity = whole_number("seed", seed, -(2**63), 2**64), name
        self._stream = _core.Stream(self._identity[0] % 2**64, name)

    @property
    def counter(self) -> int:
        """The 32-bit words drawn so far. This is the whole of the stream's state."""
        return self._stream.counter

    @counter.setter
    def counter(self, value: int) -> None:
        self._stream.counter = whole_number("counter", value, 0, 2**64)

    def uniform(self, shape: int | Sequence[int]) -> NDArray[np.float32]:
        """Values from 0 up to but without 1, of one word each."""
        return _drawn(shape, self._stream.fill_uniform)

    def normal(self, shape: int | Sequence[int]) -> NDArray[np.float32]:
        """Standard normal values, of one word each."""
        return _drawn(shape, self._stream.fill_normal)

    def permutation(self, count: int) -> NDArray[np.int64]:
        """The numbers below `count` in random order. Takes two words for each but one."""
        order = np.empty(whole_number("count", count, 0, 2**48), np.int64)
        self._stream.fill_permutation(order)
        return order

    def skip(self, count: int) -> None:
        """Moves on as if `count` values had been drawn."""
        self._stream.skip(whole_number("count", count, 0, 2**64))

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, self._identity, (None, {"counter": self.counter})

    def __repr__(self) -> str:
        return f"<trainback.random.Stream {self._identity} at {self.counter}>"


def stateless_uniform(shape: int | Sequence[int], seed: Sequence[int]) -> NDArray[np.float32]:
    """The bits of TensorFlow's tf.random.stateless_uniform for float32, on the CPU without XLA."""
    if np.shape(seed) != (2,):
        raise Error(f"seed must be a pair of whole numbers, and is {seed!r}")
    first, second = (whole_number("seed", part, -(2**63), 2**63) for part in seed)
    return _drawn(shape, _core.Stream.stateless(first, second).fill_uniform)


def _drawn(shape: Any, fill: Callable[[Any], None]) -> NDArray[np.float32]:
    given = shape if np.ndim(shape) else [shape]
    sizes = [whole_number("a size", size, 0, 2**48) for size in given]
    values = np.empty(math.prod(sizes), np.float32)
    fill(values)
    return values.reshape(sizes)
