"""What only the script's own frames can tell: how it counts its epochs, and how it left a loop.

Each answer is None or False where the bytecode is not as expected, and its caller then does what
is safe without it.
"""

import dis
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple

from trainback._failures import is_library


class Counter(NamedTuple):
    value: int
    counts_what_is_left: bool  # As in range(epochs - done).


class _For(NamedTuple):
    body: range  # Of offsets.
    variable: str | None
    subtracts: bool


def loop_counter(frame: FrameType | None) -> Counter | None:
    """The variable of the script's innermost `for` around this frame, if it is a whole number."""
    for each in _outwards(frame):
        loop = None if is_library(each.f_code) else _innermost_for(each.f_code, each.f_lasti)
        if loop:
            name = loop.variable or ""
            value = each.f_locals.get(name, each.f_globals.get(name))
            return Counter(value, loop.subtracts) if type(value) is int and value >= 0 else None
    return None


def subtracts_next(frame: FrameType) -> bool:
    """Whether the attribute that this frame is reading is about to be taken from a number."""
    return frame.f_lasti in _before_subtractions(frame.f_code)


def left_by_break(frame: FrameType | None) -> bool:
    """Whether the frame lets go of a loop's iterator by `break` or `return`, and not because an
    exception passes. Generators that are being closed, such as a progress bar's, lie in between."""
    for each in _outwards(frame):
        operation = dis.opname[each.f_code.co_code[max(each.f_lasti, 0)]]
        if not (each.f_code.co_flags & inspect.CO_GENERATOR and operation == "YIELD_VALUE"):
            in_loop = _innermost_for(each.f_code, each.f_lasti) is not None
            return in_loop and operation in ("POP_TOP", "POP_ITER")
    return False


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _innermost_for(code: CodeType, offset: int) -> _For | None:
    return next((it for it in reversed(_loops(code)) if offset in it.body), None)


@functools.lru_cache(maxsize=64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [it for it in dis.get_instructions(code) if it.opname != "EXTENDED_ARG"]


def _is_subtraction(it: dis.Instruction) -> bool:
    return it.opname.endswith("_SUBTRACT") or (it.opname == "BINARY_OP" and it.argrepr[0] == "-")


@functools.lru_cache(maxsize=64)
def _before_subtractions(code: CodeType) -> frozenset[int]:
    listed = _instructions(code)
    pairs = itertools.pairwise(listed)
    return frozenset(
        offset
        for read, following in pairs
        if _is_subtraction(following)
        for offset in range(read.offset, following.offset)
    )


@functools.lru_cache(maxsize=64)
def _loops(code: CodeType) -> list[_For]:
    listed, loops = _instructions(code), []
    lines = {at: line for start, end, line in code.co_lines() for at in range(start, end)}
    subtracting = {lines.get(it.offset) for it in listed if _is_subtraction(it)}
    for loop, store in itertools.pairwise(listed):
        if loop.opname == "FOR_ITER":
            name = store.argval[0] if isinstance(store.argval, tuple) else store.argval
            variable = name if store.opname.startswith("STORE_") else None
            body = range(store.offset, loop.argval)
            loops.append(_For(body, variable, lines.get(loop.offset) in subtracting))
    return loops
