"""One call that makes a script give the same bits on every CPU."""

import importlib.util
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from trainback import _core
from trainback._base.importing import when_imported
from trainback._core import Error
from trainback._interface import portability

_SPAWN = "multiprocessing.spawn"


def portable() -> None:
    """Puts the framework's CPU operators on trainback's arithmetic, for this whole process.

    Call it before making the model. It takes effect when the framework is imported, if that is
    later, and in the processes that multiprocessing starts.
    """
    process, name = portability.process, portability.framework().name
    if process.open_runs and not process.is_portable:
        raise Error(
            "trainback.portable() comes too late, since a run has begun training; call it at the "
            "top of the script"
        )
    if not sys.modules.get(name) and not importlib.util.find_spec(name):
        raise Error(f"portable mode is for {name}, which is not installed")
    when_imported(name, lambda: portability.rules().install())
    if not process.is_portable:
        _core.replace_math_library()  # At once, since the script may use `math` first.
        when_imported(_SPAWN, _pass_on_to_children)
    process.is_portable = True


class _CallInChild(NamedTuple):
    function: Callable[..., None]
    arguments: tuple[Any, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def _pass_on_to_children() -> None:
    """A child that is not forked unpickles this data first of all, before it imports the script."""
    spawn: Any = sys.modules[_SPAWN]
    plain = spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        data: dict[str, Any] = plain(name)
        find_packages = _CallInChild(spawn.prepare, ({"sys_path": data["sys_path"]},))
        return data | {"trainback portable": [find_packages, _CallInChild(portable)]}

    spawn.get_preparation_data = get_preparation_data
