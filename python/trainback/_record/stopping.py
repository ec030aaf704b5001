"""Stops a restart that cannot go on."""

import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from trainback._core import Error
from trainback._record.own_files import OwnFiles

SHOWS_OWN_FRAMES = "TRAINBACK_OWN_FRAMES"


def exit_with(error: Error, files: OwnFiles) -> NoReturn:
    """It runs no `finally` or `except` of the script's, which might save a half-restored model."""
    files.put_back({})
    sys.stdout.flush()
    if SHOWS_OWN_FRAMES in os.environ:
        sys.excepthook(Error, error, error.__traceback__)
    print(f"trainback.Error: {error}", file=sys.stderr, flush=True)
    multiprocessing = sys.modules.get("multiprocessing")
    for worker in multiprocessing.active_children() if multiprocessing else ():
        worker.kill()
    os._exit(1)


class Stopping:
    """Stands for an object whose methods the script calls, and keeps their Errors from it."""

    def __init__(self, inner: Any, stop: Callable[[Error], Any]) -> None:
        self._inner, self._stop = inner, stop

    def __getattr__(self, name: str) -> Any:
        def call(*arguments: Any) -> Any:
            try:
                return getattr(self._inner, name)(*arguments)
            except Error as error:
                return self._stop(error)

        return call
