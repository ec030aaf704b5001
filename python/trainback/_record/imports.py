"""Rewrites the script's own modules as they are imported."""

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Sequence
from types import CodeType, ModuleType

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
        self.guarded: frozenset[str] = frozenset()
        self.chosen: tuple[str, int] | None = None
        self.package: str | None = None  # Of `python -m`. It is the script's even if installed.

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if (spec := spec_after(self, name, path, target)) is None:
            return None
        is_source = type(spec.loader) is importlib.machinery.SourceFileLoader
        if is_source and spec.origin and self._is_own(name, spec.origin):
            spec.loader = _OwnLoader(name, spec.origin)
        return spec

    def _is_own(self, name: str, file: str) -> bool:
        package = name.partition(".")[0]
        if any(it.name == package for it in registry.frameworks()):
            return False
        return package == self.package or not is_library_file(file)


_finder = _Finder()


def rewrite_own_modules(options: Options, main_module: str | None) -> None:
    _finder.guarded = frozenset(options.route.functions if options.route else ())
    _finder.package = main_module and main_module.partition(".")[0]
    _finder.chosen = options.loop
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def compile_own(name: str, path: str, source: bytes) -> CodeType:
    return rewrite.compile_module(name, path, source, _finder.guarded, _finder.chosen)
