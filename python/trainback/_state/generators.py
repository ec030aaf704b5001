"""Random generators that are objects."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from trainback import _core
from trainback._interface import registry
from trainback._interface.state import GeneratorKind, GlobalGenerator
from trainback.random import Stream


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


PYTHON = GeneratorKind(
    get=lambda g: g.getstate(),
    set=lambda g, state: g.setstate(state),
    fingerprint=lambda g: hash(g.getstate()[1]),  # A tuple of integers: no hash seed enters it.
    seed=lambda g, seed: g.seed(seed),
)
_NUMPY_BITS = GeneratorKind(lambda g: g.state, _set_bits, lambda g: _hash_repr(g.state), _seed_bits)
_NUMPY = GeneratorKind(
    get=lambda g: g.bit_generator.state,
    set=lambda g, state: _set_bits(g.bit_generator, state),
    fingerprint=lambda g: _hash_repr(g.bit_generator.state),
    seed=lambda g, seed: _seed_bits(g.bit_generator, seed),
)
NUMPY_LEGACY = GeneratorKind(
    get=lambda g: g.get_state(legacy=False),
    set=lambda g, state: g.set_state(state),
    fingerprint=lambda g: _hash_repr(g.get_state(legacy=False)),
    seed=lambda g, seed: g.seed(seed % 2**32),
)
_BIT_GENERATORS = (
    np.random.MT19937,
    np.random.PCG64,
    np.random.PCG64DXSM,
    np.random.Philox,
    np.random.SFC64,
)
_STREAM = GeneratorKind(lambda g: g.counter, _set_counter, lambda g: int(g.counter))


def kind_of(value: object) -> GeneratorKind | None:
    """How to read and set the value, if it is a generator."""
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return PYTHON
    if isinstance(value, np.random.Generator):
        return _NUMPY
    if isinstance(value, np.random.RandomState):
        return NUMPY_LEGACY
    if isinstance(value, np.random.BitGenerator):
        return _NUMPY_BITS
    if isinstance(value, Stream):
        return _STREAM
    return registry.first_answer(lambda it: it.generator_kind(value))


def can_make(generator: object) -> bool:
    return type(generator) in (random.Random, np.random.Generator, np.random.RandomState)


def make(class_name: str, state: Any) -> Any:
    """A generator that can take the state, or None if only the script can make one."""
    if class_name == "Random":
        return random.Random(0)
    if class_name not in ("Generator", "RandomState") or not isinstance(state, dict):
        return None
    bits = {it.__name__: it for it in _BIT_GENERATORS}[state["bit_generator"]](0)
    return getattr(np.random, class_name)(bits)


def if_made(find: Callable[[], random.Random | None]) -> GlobalGenerator:
    """A Python generator that a library has only once the script has seeded it."""

    def set_state(state: Any) -> None:
        if state is not None and find():
            PYTHON.set(find(), state)

    return GlobalGenerator(
        lambda: (it := find()) and PYTHON.get(it),
        set_state,
        lambda: _core.mix(PYTHON.fingerprint(it)) if (it := find()) else 0,
    )
