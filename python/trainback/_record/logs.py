"""The files that the script holds open and writes to."""

import contextlib
import io
import os
import sys
from typing import Any

from trainback._script import sites

_WRITTEN = (io.TextIOWrapper, io.BufferedWriter)


def flushed_sizes(values: list[Any]) -> dict[str, int]:
    """Of the files among them that are being written. A kill would lose what is buffered."""
    sizes = {}
    for file in (it for it in (*values, *_streams_of_loggers()) if type(it) in _WRITTEN):
        with contextlib.suppress(OSError, ValueError):
            if file.writable() and type(file.name) is str:
                file.flush()
                sizes[sites.hashed(os.path.realpath(file.name))] = os.fstat(file.fileno()).st_size
    return sizes


def _streams_of_loggers() -> list[Any]:
    logging = sys.modules.get("logging")
    loggers = [logging.root, *logging.root.manager.loggerDict.values()] if logging else []
    return [getattr(it, "stream", None) for each in loggers for it in getattr(each, "handlers", ())]


def stop_buffering(values: list[Any]) -> None:
    for file in (it for it in values if type(it) in _WRITTEN):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            if file.writable() and type(file.name) is str and not file.name.startswith("<"):
                file.flush()
                file.reconfigure(line_buffering=True)
