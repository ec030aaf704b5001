"""The memory of Python's and NumPy's global Mersenne Twisters.

Reading and seeding them through their libraries, at every step, takes a tenth of a small model's
time, so they are used in place. Each layout is first checked on a generator of our own. Where that
fails, a copy with the same layout goes through the library's public calls: slower, and the same
bits.
"""

import ctypes
import functools
import random
import struct
import sys
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator

from trainback._interface.state import MersenneMemory

WORDS = struct.Struct("624I")
_INT = struct.Struct("i")
_PYTHON = struct.Struct("i624I")  # The position, and the words.
_NUMPY = struct.Struct("624Ii")  # The words, and the position.
_SPARE = struct.Struct("id")  # NumPy makes normals in pairs: whether one is left, and its value.


def memory_at(owner: Any, address: int, size: int) -> memoryview:
    memory = (ctypes.c_char * size).from_address(address)
    vars(memory)["owner"] = owner  # Keeps it allocated.
    return memoryview(memory).cast("B")


def _bytes_of(owner: Any) -> bytes:
    is_address = sys.implementation.name == "cpython"
    return ctypes.string_at(id(owner), type(owner).__basicsize__) if is_address else b""


def of_python() -> MersenneMemory:
    if (offset := _python_offset()) is not None:
        shared = random.random.__self__  # type: ignore[attr-defined]
        return _python_layout(memory_at(shared, id(shared) + offset, _PYTHON.size))
    copy = memoryview(bytearray(_PYTHON.size))

    def load() -> None:
        copy[:] = _packed_python(random)

    def store() -> None:
        position, *words = _PYTHON.unpack(copy)
        random.setstate((random.Random.VERSION, (*words, position), None))

    return _python_layout(copy)._replace(load=load, store=store)


def _python_layout(memory: memoryview) -> MersenneMemory:
    return MersenneMemory([memory[_INT.size :]], [(memory[: _INT.size], _INT.pack(624))], [memory])


def _packed_python(generator: Any) -> bytes:
    *words, position = generator.getstate()[1]
    return _PYTHON.pack(position, *words)


@functools.cache
def _python_offset() -> int | None:
    trial = random.Random(1)
    trial.random()
    offset = _bytes_of(trial).find(_packed_python(trial))
    return offset if offset >= 0 else None


def of_numpy() -> MersenneMemory | None:
    """None if the script has given NumPy another kind of bit generator."""
    if type(bits := get_bit_generator()) is not np.random.MT19937:
        return None
    if (offset := _spare_offset()) is not None:
        shared = np.random.rand.__self__  # type: ignore[attr-defined]
        spare = memory_at(shared, id(shared) + offset, _SPARE.size)
        return _numpy_layout(memory_at(bits, bits.ctypes.state_address, _NUMPY.size), spare)
    core, spare = memoryview(bytearray(_NUMPY.size)), memoryview(bytearray(_SPARE.size))

    def load() -> None:
        core[:], spare[:] = _packed_numpy(np.random)

    def store() -> None:
        *words, position = _NUMPY.unpack(core)
        has_spare, value = _SPARE.unpack(spare)
        np.random.set_state(("MT19937", np.array(words, np.uint32), position, has_spare, value))

    return _numpy_layout(core, spare)._replace(load=load, store=store)


def _numpy_layout(core: memoryview, spare: memoryview) -> MersenneMemory:
    position, has_spare, value = core[WORDS.size :], spare[: _INT.size], spare[8:]
    seeded = [(position, _INT.pack(624)), (has_spare, bytes(4)), (value, bytes(8))]
    return MersenneMemory([core[: WORDS.size]], seeded, [core, has_spare, value])


def _packed_numpy(generator: Any) -> tuple[bytes, bytes]:
    _, words, position, *spare = generator.get_state(legacy=True)
    return _NUMPY.pack(*words, position), _SPARE.pack(*spare)


@functools.cache
def _spare_offset() -> int | None:
    """Of the spare normal in a RandomState, if its bit generator too has the expected layout."""
    trial = np.random.RandomState(bits := np.random.MT19937(1))
    trial.standard_normal()
    core, spare = _packed_numpy(trial)
    is_shared = type(getattr(np.random.rand, "__self__", None)) is np.random.RandomState
    if not is_shared or ctypes.string_at(bits.ctypes.state_address, len(core)) != core:
        return None
    memory = _bytes_of(trial)
    offset = memory.find(spare[8:]) - 8
    return offset if offset > 0 and memory.startswith(_INT.pack(1), offset) else None
