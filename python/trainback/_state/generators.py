"""Generators that are objects: Python's, NumPy's, torch's, TensorFlow's, Keras's and ours."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from trainback import _core
from trainback._frameworks import is_a, loaded


class Kind(NamedTuple):
    get: Callable[[Any], Any]
    set: Callable[[Any, Any], object]
    fingerprint: Callable[[Any], int]  # Cheap enough for every step.
    seed: Callable[[Any, int], object] | None = None


def _hash_repr(state: Any) -> int:
    if isinstance(state, dict):
        return _core.mix(*map(_hash_repr, state.values()))
    return _core.hash_bytes(state if isinstance(state, np.ndarray) else repr(state).encode())


def _set_bits(bits: Any, state: Any) -> None:
    bits.state = state


def _seed_bits(bits: Any, seed: int) -> None:
    bits.state = type(bits)(seed).state


def _set_counter(stream: Any, counter: int) -> None:
    stream.counter = counter


PYTHON = Kind(
    get=lambda g: g.getstate(),
    set=lambda g, state: g.setstate(state),
    fingerprint=lambda g: hash(g.getstate()[1]),  # A tuple of integers: no hash seed enters it.
    seed=lambda g, seed: g.seed(seed),
)
TORCH = Kind(
    get=lambda g: g.get_state().numpy(),
    set=lambda g, state: g.set_state(loaded("torch").from_numpy(state)),
    fingerprint=lambda g: _core.hash_bytes(g.get_state().numpy()),
    seed=lambda g, seed: g.manual_seed(seed),
)
VARIABLE = Kind(
    get=lambda g: np.array(g.state.numpy()),
    set=lambda g, state: g.state.assign(state),
    fingerprint=lambda g: _core.hash_bytes(np.asarray(g.state.numpy())),
)
_NUMPY_BITS = Kind(lambda g: g.state, _set_bits, lambda g: _hash_repr(g.state), _seed_bits)
_NUMPY = Kind(
    get=lambda g: g.bit_generator.state,
    set=lambda g, state: _set_bits(g.bit_generator, state),
    fingerprint=lambda g: _hash_repr(g.bit_generator.state),
    seed=lambda g, seed: _seed_bits(g.bit_generator, seed),
)
NUMPY_LEGACY = Kind(
    get=lambda g: g.get_state(legacy=False),
    set=lambda g, state: g.set_state(state),
    fingerprint=lambda g: _hash_repr(g.get_state(legacy=False)),
    seed=lambda g, seed: g.seed(seed % 2**32),
)
_STREAM = Kind(lambda g: g.counter, _set_counter, lambda g: int(g.counter))


def kind_of(value: object) -> Kind | None:
    """How to read and set the value, if it is a generator."""
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return PYTHON
    if isinstance(value, np.random.Generator):
        return _NUMPY
    if isinstance(value, np.random.RandomState):
        return NUMPY_LEGACY
    if isinstance(value, np.random.BitGenerator):
        return _NUMPY_BITS
    if is_a(value, "torch", "Generator"):
        return TORCH
    if is_a(value, "trainback.random", "Stream"):
        return _STREAM
    is_keras = is_a(value, "keras", "random.SeedGenerator")
    return VARIABLE if is_keras or is_a(value, "tensorflow", "random.Generator") else None
