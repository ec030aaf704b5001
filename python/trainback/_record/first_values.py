"""The plain values with which the script began its training, where a restart has to mind them."""

import functools
import os
import pathlib
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from trainback._base.frames import set_variables
from trainback._base.messages import note
from trainback._heap import kinds
from trainback._heap.baseline import BULK, Baseline, way_to
from trainback._state.clocks import is_clock_reading

_MOST_DIGITS = 6  # A number with more is a measurement or a draw.
_TIME_STAMP = re.compile(r"(\d\D{0,2}){6}")
_DIGITS = re.compile(r"\d")
_SHORTEST_STAMP, _LONGEST_PATH = 4, 1024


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


class OwnPaths:
    """The names that the script makes up for its output at each start: by the time, by counting
    folders, or at random. A restart keeps the first, since the best checkpoint lies there."""

    def __init__(self, baseline: Baseline, made_folders: dict[str, bool]) -> None:
        self._baseline, self._made = baseline, dict(made_folders)
        self._names = {
            it.path: str(it.value) for it in _slots_of(baseline) if self._is_made_up(it.value)
        }
        self._folders = {
            k: it
            for k, it in self._made.items()
            if any(_names_folder(each, k) for each in self._names.values())
        }

    def _is_made_up(self, value: Any) -> bool:
        text = str(value) if type(value) in (str, pathlib.PosixPath) else ""
        is_name = 0 < len(text) <= _LONGEST_PATH and "\n" not in text
        return is_name and bool(
            _TIME_STAMP.search(text) or any(_names_folder(text, it) for it in self._made)
        )

    def capture(self) -> dict[str, Any]:
        return {"names": self._names, "folders": self._folders}

    def restore(self, saved: Mapping[str, Any]) -> list[str]:
        """Returns the reasons to stop."""
        other = {
            k: str(it)
            for k, it in saved["names"].items()
            if self._is_renamed(str(it), self._names.get(k))
        }
        gone = [it for it in saved["folders"] if not os.path.isdir(it)]
        if lost := next((it for it in gone if saved["folders"][it]), None):
            return [
                f"the script's temporary folder {lost} is gone, with what it had saved there"
            ] * bool(other)
        for slot in [it for it in _slots_of(self._baseline) if it.path in other and not gone]:
            slot.set(type(slot.value)(was := other[slot.path]))
            self._names[slot.path], self._folders = was, dict(saved["folders"])
            note(f"`{slot.path.partition(':')[2] or slot.path}` stays {was}, as in the run")
        return []

    def _is_renamed(self, was: str, now: str | None) -> bool:
        if now is None or now == was:
            return False
        given = (it.rpartition("=")[2] for it in (*sys.argv[1:], *os.environ.values()))
        if any(it in now and it not in was for it in given if len(it) > 1 and not it.isdigit()):
            return False  # The user has chosen it.
        temporary = [os.path.basename(k) for k, it in self._made.items() if it]
        # Only digits and a temporary folder's name may differ, whatever a snapshot says.
        parts = zip(was.split(os.sep), now.split(os.sep), strict=False)
        return was.count(os.sep) == now.count(os.sep) and all(
            _DIGITS.sub("", old) == _DIGITS.sub("", new)
            or (new in temporary and old[:3] == new[:3])
            for old, new in parts
        )


def _names_folder(text: str, folder: str) -> bool:
    name = os.path.basename(folder)
    return name in text.split(os.sep) or (len(text) >= _SHORTEST_STAMP and text in name)
