"""Acts when the script imports a library."""

import contextlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any


def spec_after(
    finder: Any, name: str, path: Sequence[str] | None, target: ModuleType | None
) -> importlib.machinery.ModuleSpec | None:
    """What the finders after this one find, so that each of several can act on the same import."""
    later = sys.meta_path[sys.meta_path.index(finder) + 1 :]
    found = (it.find_spec(name, path, target) for it in later if hasattr(it, "find_spec"))
    return next(filter(None, found), None)


class AroundImport(importlib.abc.MetaPathFinder):
    """For sys.meta_path. Each of the named modules is executed within `around(name)`."""

    def __init__(
        self, names: set[str], around: Callable[[str], contextlib.AbstractContextManager[None]]
    ) -> None:
        self._names, self._around = names, around

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self._names:
            return None
        spec = spec_after(self, name, path, target)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_within(module: ModuleType) -> None:
            if module.__name__ != spec.name:  # One loader may serve many, as for a zip file.
                execute(module)
                return
            with self._around(name):
                execute(module)
                self._names.discard(name)

        spec.loader.exec_module = execute_within  # type: ignore[method-assign]
        return spec


_awaited: set[str] = set()
_acts: dict[str, list[Callable[[], object]]] = {}


@contextlib.contextmanager
def _acting_after(name: str) -> Iterator[None]:
    yield
    for act in _acts.pop(name, ()):
        act()


_finder = AroundImport(_awaited, _acting_after)


def when_imported(name: str, act: Callable[[], object]) -> None:
    """Acts now if the module has been imported, and else just after it is."""
    if sys.modules.get(name):  # None is how a script hides a library.
        act()
        return
    _awaited.add(name)
    _acts.setdefault(name, []).append(act)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
