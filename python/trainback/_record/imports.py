"""Rewrites the script's own modules as they are imported, and waits for those of its libraries."""

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import CodeType, ModuleType
from typing import Any

from trainback._base.importing import spec_after
from trainback._base.script import is_library_file
from trainback._interface import registry
from trainback._record.options import Options
from trainback._record.source import rewrite


class _OwnLoader(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Rewritten code never comes from Python's cache, and never goes into it."""
        return compile_own(fullname, self.path, self.get_data(self.path))


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[], object]]] = {}
        self.guarded: frozenset[str] = frozenset()
        self.chosen: tuple[str, int] | None = None
        self.package: str | None = None  # Of `python -m`. It is the script's even if installed.
        self.rewrites = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if (spec := spec_after(self, name, path, target)) is None:
            return None
        is_source = type(spec.loader) is importlib.machinery.SourceFileLoader
        if is_source and spec.origin and self._is_own(name, spec.origin):
            spec.loader = _OwnLoader(name, spec.origin)
        if is_source and name in self.waiting:
            self._call_after(spec.loader, name)
        return spec

    def _is_own(self, name: str, file: str) -> bool:
        package = name.partition(".")[0]
        if not self.rewrites or any(it.name == package for it in registry.frameworks()):
            return False
        return package == self.package or not is_library_file(file)

    def _call_after(self, loader: Any, name: str) -> None:
        plain = loader.exec_module  # A later finder may have wrapped it too.

        def execute(module: ModuleType) -> None:
            del loader.exec_module
            plain(module)
            for callback in self.waiting.pop(name, ()):
                callback()

        loader.exec_module = execute


_finder = _Finder()


def _install() -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def rewrite_own_modules(options: Options, main_module: str | None) -> None:
    _finder.guarded = frozenset(options.route.functions if options.route else ())
    _finder.package = main_module and main_module.partition(".")[0]
    _finder.chosen, _finder.rewrites = options.loop, True
    _install()


def compile_own(name: str, path: str, source: bytes) -> CodeType:
    return rewrite.compile_module(name, path, source, _finder.guarded, _finder.chosen)


def after_import(name: str, callback: Callable[[], object]) -> None:
    """Calls it once the module has been executed, which may be now."""
    if sys.modules.get(name):  # None is how a script hides a library.
        callback()
    else:
        _finder.waiting.setdefault(name, []).append(callback)
        _install()
