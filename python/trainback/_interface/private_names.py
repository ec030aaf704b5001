"""Checked access to a framework's private names, for an adapter's private_api.py.

A private name may be gone or mean something else in the next version. Each use is therefore
checked, and a mismatch is an Error that gives the name and the version.
"""

import functools
import importlib
import operator
import sys
from collections.abc import Callable
from typing import Any

from trainback._core import Error

Expected = type | tuple[type, ...] | Any  # Whatever isinstance() takes.


class VersionMismatch(Error):
    """A private name of a framework is not what its adapter takes it for."""


class PrivateNames:
    def __init__(self, framework: str) -> None:
        self._framework = framework

    def mismatch(self, name: str) -> VersionMismatch:
        version = getattr(sys.modules.get(self._framework), "__version__", "of this version")
        return VersionMismatch(
            f"trainback relies on the private name `{name}`, and {self._framework} {version} lacks "
            "it or has changed it; use a version that trainback's docs list as tested"
        )

    def attribute(self, path: str, expected: Expected = object) -> "Attribute":
        """An attribute of the framework's objects. The path may be dotted."""
        return Attribute(self, path, expected)

    def member(self, module: str, path: str, expected: Expected = Callable) -> Callable[[], Any]:
        """A member of one of the framework's modules, which is imported on first use."""

        @functools.cache
        def find() -> Any:
            try:
                return self.attribute(path, expected)(importlib.import_module(module))
            except (ImportError, VersionMismatch):
                raise self.mismatch(f"{module}.{path}") from None

        return find


class Attribute:
    def __init__(self, names: PrivateNames, path: str, expected: Expected) -> None:
        self.path, self.name = path, path.rpartition(".")[2]
        self._names, self._expected, self._get = names, expected, operator.attrgetter(path)

    def __call__(self, owner: Any) -> Any:
        try:
            if isinstance(value := self._get(owner), self._expected):
                return value
        except AttributeError:
            pass
        raise self._names.mismatch(self.path)

    def of_each(self, owners: list[Any]) -> list[Any]:
        """Checks only the first, and so is fast."""
        return [self(owners[0]), *map(self._get, owners[1:])] if owners else []

    def exists(self, owner: Any) -> bool:
        try:
            self(owner)
        except VersionMismatch:
            return False
        return True

    def set(self, owner: Any, value: Any) -> None:
        self(owner)  # Setting a name that the framework no longer reads would do nothing.
        holder, _, name = self.path.rpartition(".")
        setattr(operator.attrgetter(holder)(owner) if holder else owner, name, value)
