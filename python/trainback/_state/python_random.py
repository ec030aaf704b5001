"""Quick access to the state behind Python's `random` module.

getstate() makes 625 integers, which at every step is a thirtieth of a small model's time. So the
words are read where they lie, if this interpreter is seen to keep them where CPython does.
"""

import ctypes
import random
import struct
import sys
from typing import Any

from trainback._core import hash_bytes

_SHARED: Any = random.random.__self__  # type: ignore[attr-defined]
_LAYOUT = struct.Struct("i624I")  # The position, and the words.


def _find_words() -> Any:
    is_large_enough = random.Random.__basicsize__ >= object.__basicsize__ + _LAYOUT.size
    if sys.implementation.name != "cpython" or not is_large_enough:
        return None
    view = (ctypes.c_char * _LAYOUT.size).from_address(id(_SHARED) + object.__basicsize__)
    *words, position = _SHARED.getstate()[1]
    return view if view.raw == _LAYOUT.pack(position, *words) else None


_WORDS = _find_words()


def fingerprint() -> int:
    if _WORDS is None:
        *words, position = _SHARED.getstate()[1]
        return hash_bytes(_LAYOUT.pack(position, *words))
    return hash_bytes(_WORDS)


def set_aside() -> Any:
    """For put_back() in this process only."""
    return _SHARED.getstate() if _WORDS is None else (_WORDS.raw, _SHARED.gauss_next)


def put_back(state: Any) -> None:
    if _WORDS is None:
        _SHARED.setstate(state)
    else:
        _WORDS.raw, _SHARED.gauss_next = state
