"""What only the script's own frames can tell: how it counts its epochs, and how it left a loop.

Each answer is empty or False where the bytecode is not as expected, and its caller then does what
is safe without it.
"""

import dis
import enum
import functools
import inspect
import itertools
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType
from typing import Any, NamedTuple

from trainback._failures import is_library
from trainback._state.objects import fields_of

_SHOWING = frozenset({"print", "debug", "info", "warning", "write", "format"})


class Use(enum.Enum):
    SHOWN = enum.auto()
    SUBTRACTED = enum.auto()  # As in epochs - run.epoch.
    OTHER = enum.auto()


class Counting(NamedTuple):
    numbers: dict[str, int]  # That may be its counter, the likeliest first.
    counts_what_is_left: bool = False  # As in range(epochs - done).


class _For(NamedTuple):
    body: range  # Of offsets.
    variable: str
    subtracts: bool


def enclosing_loop(frame: FrameType | None, tracked: Mapping[str, Any]) -> Counting:
    """The script's innermost loop around this frame."""
    for each in _outwards(frame):
        if is_library(each.f_code):
            continue
        loop = _innermost_for(each.f_code, each.f_lasti)
        start = max((it.start for it in _whiles(each.f_code) if each.f_lasti in it), default=-1)
        if loop and loop.body.start > start:
            value = each.f_locals.get(loop.variable, each.f_globals.get(loop.variable))
            return Counting(_whole_numbers({"for": value}), loop.subtracts)
        if start >= 0:
            numbers = _whole_numbers(each.f_locals)
            for name, value in tracked.items():
                fields = value if isinstance(value, dict) else fields_of(value) or {}
                numbers |= _whole_numbers({f"{name}/{key}": it for key, it in fields.items()})
            return Counting(numbers)
    return Counting({})


def _whole_numbers(values: Mapping[str, Any]) -> dict[str, int]:
    return {name: it for name, it in values.items() if type(it) is int and it >= 0}


def use_of_attribute(frame: FrameType) -> Use:
    """What the frame does with the attribute that it is reading."""
    if frame.f_lineno in _showing_lines(frame.f_code):
        return Use.SHOWN
    return Use.SUBTRACTED if frame.f_lasti in _before_subtractions(frame.f_code) else Use.OTHER


def is_used_by_script(frame: FrameType) -> bool:
    """Whether the script reads the attribute for more than to show it."""
    return not is_library(frame.f_code) and use_of_attribute(frame) is not Use.SHOWN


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


def _lines(code: CodeType) -> dict[int, int | None]:
    return {at: line for start, end, line in code.co_lines() for at in range(start, end)}


@functools.lru_cache(maxsize=64)
def _showing_lines(code: CodeType) -> frozenset[int | None]:
    def shows(it: dis.Instruction) -> bool:
        is_name = it.opcode in dis.hasname and it.argval in _SHOWING
        return is_name or it.opname.startswith("FORMAT_")

    lines = _lines(code)
    return frozenset(lines.get(it.offset) for it in _instructions(code) if shows(it))


@functools.lru_cache(maxsize=64)
def _whiles(code: CodeType) -> list[range]:
    """What lies within a jump backwards, unless that goes to the next turn of a `for`."""
    listed = _instructions(code)
    if sys.version_info >= (3, 12):  # Exception handlers come last, and jump back to go on.
        handlers = ("PUSH_EXC_INFO", "CLEANUP_THROW")
        listed = list(itertools.takewhile(lambda it: it.opname not in handlers, listed))
    jumps = [it for it in listed if it.opcode in dis.hasjrel or it.opcode in dis.hasjabs]
    return [
        range(jump.argval, jump.offset)
        for jump in jumps
        if jump.argval < jump.offset
        and next(it for it in listed if it.offset >= jump.argval).opname not in ("FOR_ITER", "SEND")
    ]


@functools.lru_cache(maxsize=64)
def _loops(code: CodeType) -> list[_For]:
    listed, loops = _instructions(code), []
    lines = _lines(code)
    subtracting = {lines.get(it.offset) for it in listed if _is_subtraction(it)}
    for loop, store in itertools.pairwise(listed):
        if loop.opname == "FOR_ITER":
            name = store.argval[0] if isinstance(store.argval, tuple) else store.argval
            variable = name if store.opname.startswith("STORE_") else ""
            body = range(store.offset, loop.argval)
            loops.append(_For(body, variable, lines.get(loop.offset) in subtracting))
    return loops
