"""Lets a step that is run again find its files as it has left them itself.

It may remove the checkpoint before, or make a folder for the next, and has done so already.
"""

import contextlib
import functools
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import Any

from trainback._base.script import is_installed, is_library

_CALLS: list[tuple[Any, str, type[OSError]]] = [
    (os, "mkdir", FileExistsError),
    *((os, it, FileNotFoundError) for it in ("remove", "unlink", "rename", "replace")),
    (shutil, "rmtree", FileNotFoundError),
]


def _forgiving(function: Any, harmless: type[OSError], applies: Callable[[], bool]) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except harmless:
            if not (applies() and _is_called_by_script()):
                raise

    return functools.partial(call)  # No class binds that as a method.


def _is_called_by_script() -> bool:
    """Through the standard library at most, since another may count on the error."""
    frame: Any = sys._getframe(2)
    while frame and is_library(frame.f_code) and not is_installed(frame.f_code.co_filename):
        frame = frame.f_back
    return frame is not None and not is_library(frame.f_code)


@contextlib.contextmanager
def forgiven(applies: Callable[[], bool]) -> Iterator[None]:
    plain = [getattr(owner, name) for owner, name, _ in _CALLS]
    for (owner, name, harmless), function in zip(_CALLS, plain, strict=True):
        setattr(owner, name, _forgiving(function, harmless, applies))
    try:
        yield
    finally:
        for (owner, name, _), function in zip(_CALLS, plain, strict=True):
            setattr(owner, name, function)
