"""Prepares a rank that the script spawns with multiprocessing, as the launcher did the script.

A spawned process imports the script before it learns what to call. So the preparation goes along
with multiprocessing's own, and takes over that import.
"""

import functools
import itertools
import multiprocessing.spawn
import os
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from trainback._base.shadowing import shadowed
from trainback._interface.spawns import Spawn

_MAIN = "__mp_main__"
_MAIN_KEYS = ("init_main_from_name", "init_main_from_path")


class Script(Protocol):
    def execute(self, module: types.ModuleType, path: str, source: bytes) -> None: ...
    def end(self, error: BaseException | None) -> None: ...


Prepare = Callable[[str | None], Script]  # It is given the main module's name, if it has one.
_scripts: list[Script] = []  # This process's, if it is such a rank.


def start(
    spawn: Spawn, prepare: Prepare, variables_for: Callable[[int], dict[str, str]], only: int | None
) -> Any:
    """Starts all the ranks, or the `only` one."""
    first, count = (0, spawn.ranks) if only is None else (only, 1)
    plain, numbers = multiprocessing.spawn.get_preparation_data, itertools.count(first)

    def get_preparation_data(name: str) -> dict[str, Any]:
        data = plain(name)
        main = {key: data.pop(key) for key in _MAIN_KEYS if key in data}
        return {"trainback": _Preparation(prepare, variables_for(next(numbers)), data, main)}

    with shadowed(multiprocessing.spawn, {"get_preparation_data": get_preparation_data}):
        return spawn.start(functools.partial(_call, spawn.target, first), count)


class _Preparation:
    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return _prepare, self._arguments


def _prepare(
    prepare: Prepare, variables: dict[str, str], data: dict[str, Any], main: dict[str, str]
) -> None:
    multiprocessing.spawn.prepare(data)
    os.environ.update(variables)
    _scripts.append(script := prepare(main.get(_MAIN_KEYS[0])))
    if path := main.get(_MAIN_KEYS[1]):
        module = sys.modules["__main__"] = sys.modules[_MAIN] = types.ModuleType(_MAIN)
        script.execute(module, path, Path(path).read_bytes())
    else:
        multiprocessing.spawn.prepare(main)


def _call(target: Callable[..., Any], first: int, number: int, *arguments: Any) -> None:
    try:
        target(first + number, *arguments)
    except BaseException as error:
        _scripts[0].end(error)
        raise
    _scripts[0].end(None)
