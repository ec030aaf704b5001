"""The memory of the three global Mersenne Twisters: Python's, NumPy's and torch's.

Reading and seeding them through their libraries, at every step, takes a tenth of a small model's
time. So they are used where they lie. Each layout is first tried on a generator of our own, and
where that fails there is no Twister, and the library's calls are used.
"""

import ctypes
import functools
import random
import struct
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.random.mtrand import get_bit_generator

from trainback._frameworks import loaded

_WORDS = struct.Struct("624I")
_INT = struct.Struct("i")


class Twister(NamedTuple):
    words: list[Any]  # Memory that may hold any bytes,
    fresh: list[tuple[Any, bytes]]  # and the rest, with what it holds just after seeding.
    state: list[Any]  # All that decides the next draws, without padding.


def _at(owner: Any, address: int, size: int) -> Any:
    memory = (ctypes.c_char * size).from_address(address)
    vars(memory)["owner"] = owner  # Keeps it allocated.
    return memory


def _within(owner: Any, offset: int, size: int) -> Any:
    return _at(owner, id(owner) + offset, size)


def _bytes_of(owner: Any) -> bytes:
    is_address = sys.implementation.name == "cpython"
    return ctypes.string_at(id(owner), type(owner).__basicsize__) if is_address else b""


@functools.cache
def of_python() -> Twister | None:
    trial = random.Random(1)
    trial.random()
    *words, position = trial.getstate()[1]
    offset = _bytes_of(trial).find(_INT.pack(position) + _WORDS.pack(*words))
    if offset < 0:
        return None
    shared = random.random.__self__  # type: ignore[attr-defined]
    return Twister(
        words=[_within(shared, offset + _INT.size, _WORDS.size)],
        fresh=[(_within(shared, offset, _INT.size), _INT.pack(624))],
        state=[_within(shared, offset, _INT.size + _WORDS.size)],
    )


def of_numpy() -> Twister | None:
    bits, offset = get_bit_generator(), _spare_normal_offset()
    if type(bits) is not np.random.MT19937 or offset is None:
        return None
    address, shared = bits.ctypes.state_address, np.random.mtrand._rand
    has_spare, spare = _within(shared, offset, _INT.size), _within(shared, offset + 8, 8)
    position = _at(bits, address + _WORDS.size, _INT.size)
    return Twister(
        words=[_at(bits, address, _WORDS.size)],
        fresh=[(position, _INT.pack(624)), (has_spare, bytes(4)), (spare, bytes(8))],
        state=[_at(bits, address, _WORDS.size + _INT.size), has_spare, spare],
    )


@functools.cache
def _spare_normal_offset() -> int | None:
    """NumPy makes normals in pairs, and keeps the second beside its bit generator."""
    trial = np.random.RandomState(bits := np.random.MT19937(1))
    trial.standard_normal()
    _, words, position, _, spare = trial.get_state(legacy=True)
    expected = _WORDS.pack(*words) + _INT.pack(position)
    if ctypes.string_at(bits.ctypes.state_address, len(expected)) != expected:
        return None
    memory = _bytes_of(trial)
    offset = memory.find(struct.pack("d", spare)) - 8
    return offset if offset > 0 and memory.startswith(_INT.pack(1), offset) else None


# In at::CPUGeneratorImpl, from its seed on: draws left, whether seeded, the next word, the words,
# and a spare normal as an optional float and as an optional double.
_LEFT, _SEEDED, _NEXT, _TORCH_WORDS, _SPARES, _TORCH_END = 8, 12, 16, 20, 2520, 2544
_HAS_FLOAT, _HAS_DOUBLE = _SPARES + 4, _SPARES + 16


@functools.cache
def of_torch() -> Twister | None:
    generator, offset = loaded("torch").default_generator, _torch_seed_offset()
    if offset is None:
        return None

    def part(start: int, end: int) -> Any:
        return _at(generator, generator._cdata + offset + start, end - start)

    end_of_words = _TORCH_WORDS + _WORDS.size
    return Twister(
        words=[part(0, _LEFT), part(_TORCH_WORDS, end_of_words)],
        fresh=[
            (part(_LEFT, _TORCH_WORDS), struct.pack("i?I", 1, True, 0)),
            (part(_SPARES, _TORCH_END), bytes(_TORCH_END - _SPARES)),
        ],
        state=[
            part(0, _SEEDED),
            part(_NEXT, end_of_words),
            *(part(flag, flag + 1) for flag in (_HAS_FLOAT, _HAS_DOUBLE)),
        ],
    )


def _torch_seed_offset() -> int | None:
    torch, seed = loaded("torch"), 0x1234_5678_9ABC_DEF0
    trial = torch.Generator().manual_seed(seed)
    address = getattr(trial, "_cdata", None)
    offset = ctypes.string_at(address, 256).find(struct.pack("Q", seed)) if address else -1
    if not address or offset < 0:
        return None
    for has_spare in (0, 1, 0):
        memory = ctypes.string_at(address + offset, _TORCH_END)
        seen = struct.unpack_from("Qi?I624I", memory), memory[_HAS_FLOAT], memory[_HAS_DOUBLE]
        if seen != (struct.unpack_from("QiiQ624Q", trial.get_state().numpy()), 0, has_spare):
            return None
        torch.randn(1, generator=trial, dtype=torch.float64, device="cpu")
    return offset
