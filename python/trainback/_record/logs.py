"""Gives a restarted script back the logs that it empties as it starts.

Without trainback it would write them all again. A restart writes only what follows its snapshot.
"""

import builtins
import contextlib
import io
import os
import stat
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from trainback._record.source import sites

_LARGEST = 256 << 20


class _KeepingOpen:
    """An object, since a function would become a method where a class holds it."""

    def __init__(self) -> None:
        self.plain: Any = builtins.open
        self.is_keeping = False
        self.kept: dict[str, tuple[bytes, Callable[[], Any]]] = {}  # With the script's file.

    def __call__(self, file: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> Any:
        empties = (
            self.is_keeping and mode in ("w", "wt", "w+") and isinstance(file, str | os.PathLike)
        )
        path = os.path.realpath(file) if empties else ""
        old = self.kept[path][0] if path in self.kept else path and self._contents_of(path)
        opened = self.plain(file, mode, *args, **kwargs)
        if old:
            self.kept[path] = old, weakref.ref(opened)
        return opened

    def _contents_of(self, path: str) -> bytes:
        with contextlib.suppress(OSError):
            facts = os.stat(path)
            if stat.S_ISREG(facts.st_mode) and facts.st_size <= _LARGEST:
                with self.plain(path, "rb") as file:
                    return bytes(file.read())
        return b""


_open: Any = _KeepingOpen()


def keep() -> None:
    _open.is_keeping = True
    builtins.open = io.open = _open


def key_of(path: str) -> str:
    return sites.hashed(os.path.realpath(path))


def put_back(sizes: Mapping[str, int]) -> None:
    """`sizes` are those that some of the files had at the snapshot, by their keys."""
    _open.is_keeping = False
    if isinstance(builtins.open, _KeepingOpen):
        builtins.open = io.open = _open.plain
    while _open.kept:
        path, (old, held) = _open.kept.popitem()
        live = None if (it := held()) is None or it.closed else it
        with contextlib.suppress(OSError), open(path, "r+b") as file:
            if live:
                live.flush()
            new = file.read()
            if key_of(path) in sizes:
                whole = old[: sizes[key_of(path)]]
            elif old.startswith(new):
                whole = old
            elif live:
                whole = old + new
            else:
                continue  # It has been written whole, as settings are.
            file.seek(0)
            file.write(whole)
            file.truncate()
            if live:
                live.seek(0, os.SEEK_END)


def flushed_sizes(values: list[Any]) -> dict[str, int]:
    """Of the text files among them that are being written. A kill would lose what is buffered."""
    sizes = {}
    for file in (it for it in (*values, *_streams_of_loggers()) if type(it) is io.TextIOWrapper):
        with contextlib.suppress(OSError, ValueError):
            if file.writable() and type(file.name) is str:
                file.flush()
                sizes[key_of(file.name)] = os.fstat(file.fileno()).st_size
    return sizes


def _streams_of_loggers() -> list[Any]:
    logging = sys.modules.get("logging")
    loggers = [logging.root, *logging.root.manager.loggerDict.values()] if logging else []
    return [getattr(it, "stream", None) for each in loggers for it in getattr(each, "handlers", ())]


def stop_buffering(values: list[Any]) -> None:
    for file in (it for it in values if type(it) in (io.TextIOWrapper, io.BufferedWriter)):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            if file.writable() and type(file.name) is str and not file.name.startswith("<"):
                file.flush()
                file.reconfigure(line_buffering=True)
