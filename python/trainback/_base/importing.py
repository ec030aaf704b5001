"""Acts when the script imports a library."""

import contextlib
import importlib.abc
import importlib.machinery
from collections.abc import Callable, Sequence
from types import ModuleType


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
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_within(module: ModuleType) -> None:
            with self._around(name):
                execute(module)
                self._names.discard(name)

        spec.loader.exec_module = execute_within  # type: ignore[method-assign]
        return spec
