"""The plain values with which the script began its training, where a restart has to mind them."""

import functools
import os
import pathlib
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from trainback._base.messages import note
from trainback._record.heap import kinds
from trainback._record.heap.baseline import BULK, Baseline, way_to
from trainback._record.heap.restore import set_variables
from trainback._state.clocks import is_clock_reading

_MOST_DIGITS = 6  # A number with more is a measurement or a draw.
_TIME_STAMP = re.compile(r"(\d\D{0,2}){6}")
_LONGEST_PATH = 1024


class _Slot(NamedTuple):
    path: str
    value: Any
    set: Callable[[Any], None]  # In the script, and in the baseline too.


def _slots_of(baseline: Baseline) -> Iterator[_Slot]:
    def set_variable(depth: int, name: str, value: Any) -> None:
        baseline.variables[depth][name] = value
        set_variables(baseline.frames[depth], {name: value})

    def set_field(node: Any, name: str, value: Any) -> None:
        node.fields[name] = value
        kinds.set_field(node.value, name, value)

    def set_item(node: Any, at: int, value: Any) -> None:
        node.items[at] = value
        kinds.base_of(node.value).__setitem__(node.value, node.keys[at], value)

    for depth, variables in enumerate(baseline.variables):
        for name, it in variables.items():
            yield _Slot(f"{depth}:{name}", it, functools.partial(set_variable, depth, name))
    for node in (it for it in baseline.by_id.values() if it.is_own and not it.is_data):
        for name, it in node.fields.items():
            yield _Slot(f"{node.path}.{name}", it, functools.partial(set_field, node, name))
        for at, key in enumerate(node.keys if node.keys and len(node.keys) <= BULK else ()):
            if type(key) is str:
                setter = functools.partial(set_item, node, at)
                yield _Slot(node.path + way_to(key), node.items[at], setter)


def numbers_of(baseline: Baseline) -> dict[str, str]:
    """Those that a user may have chosen, by their paths."""
    slots = (it for it in _slots_of(baseline) if type(it.value) in (int, float))
    chosen = (it for it in slots if abs(it.value) < 2**30 and not is_clock_reading(it.value))
    texts = {it.path: repr(it.value) for it in chosen}
    return {
        k: it for k, it in texts.items() if len(it.partition("e")[0].strip("-0.")) <= _MOST_DIGITS
    }


def other_numbers(baseline: Baseline, recorded: Mapping[str, str]) -> list[str]:
    now = numbers_of(baseline)
    return [
        f"`{path.partition(':')[2] or path}` began as {was} and now begins as {now[path]}"
        for path, was in recorded.items()
        if now.get(path, was) != was
    ]


def _dated_path(value: Any) -> str:
    text = str(value) if type(value) in (str, pathlib.PosixPath) else ""
    is_dated = len(text) <= _LONGEST_PATH and _TIME_STAMP.search(text)
    is_path = is_dated and (os.path.exists(text) or os.path.isdir(os.path.dirname(text)))
    return (
        text
        if is_path and not any(it in text for it in sys.argv[1:] if _TIME_STAMP.search(it))
        else ""
    )


def dated_paths_of(baseline: Baseline) -> dict[str, str]:
    """Such as a folder for checkpoints that is named after the time at which the script started."""
    return {it.path: text for it in _slots_of(baseline) if (text := _dated_path(it.value))}


def use_dated_paths(baseline: Baseline, recorded: Mapping[str, str]) -> None:
    """The best checkpoint so far lies there, and the restart may never save a better one."""
    for slot in list(_slots_of(baseline)):
        was, now = recorded.get(slot.path, ""), _dated_path(slot.value)
        is_same_but_for_time = was != now and re.sub(r"\d+", "0", was) == re.sub(r"\d+", "0", now)
        if now and is_same_but_for_time and _dated_path(was):
            slot.set(type(slot.value)(was))
            note(f"`{slot.path.partition(':')[2] or slot.path}` stays {was}, as in the run")
