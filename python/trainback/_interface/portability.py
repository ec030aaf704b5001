"""Whether this process is to give the same bits on every CPU."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType

from trainback._interface import registry


@dataclass
class _Process:
    is_portable: bool = False
    open_runs: int = 0  # Those that have begun training.


process = _Process()


@contextlib.contextmanager
def training() -> Iterator[None]:
    process.open_runs += 1
    try:
        yield
    finally:
        process.open_runs -= 1


def is_asked_by_command() -> bool:
    """The variable stays set, so that it reaches the ranks that the script starts."""
    return os.environ.get("TRAINBACK_PORTABLE") == "1"


def framework() -> registry.Framework:
    """The one that can be made portable."""
    return next(it for it in registry.frameworks() if it.portable)


def rules() -> ModuleType:
    """It has install(), is_installed() and VERSION, and imports the framework."""
    return importlib.import_module(framework().portable)
