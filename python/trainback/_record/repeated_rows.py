"""Keeps a step that is run again from adding its rows to a log that has them already.

That is a log which the script opens for each row. It is never cut, since others may append to it
too. Instead, the repeated writes are dropped.
"""

import builtins
import contextlib
import functools
import io
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from trainback._base.shadowing import shadowed
from trainback._record.own_files import OwnFiles

_TAIL = 1 << 20  # Bytes.


def _version_of(path: str) -> tuple[int, int, int] | None:
    try:
        facts = os.stat(path)
    except OSError:
        return None
    return facts.st_ino, facts.st_size, facts.st_mtime_ns


@dataclass
class _Log:
    path: str
    version: tuple[int, int, int] | None  # As the earlier start left it, or None for a new file.
    dropped: bytes = b""  # The last rows that were not written again.

    def has(self, rows: bytes, is_repeat: bool) -> bool:
        if self.version is None or _version_of(self.path) != self.version:
            return False
        if is_repeat:
            self.dropped = rows
        elif self.dropped and self._after_dropped().startswith(rows):
            self.dropped += rows  # The step that was cut off had come this far.
        else:
            return False
        return True

    def _after_dropped(self) -> bytes:
        with contextlib.suppress(OSError), open(self.path, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL))
            _, found, rest = file.read().rpartition(self.dropped)
            return rest if found else b""
        return b""


class RepeatedRows:
    def __init__(self, files: OwnFiles, is_repeat: Callable[[], bool]) -> None:
        """`is_repeat` tells whether the earlier start has completed the step under way."""
        self._files, self._is_repeat = files, is_repeat
        self._logs: dict[str, _Log] = {}
        self._opened: weakref.WeakSet[io.FileIO] = weakref.WeakSet()  # In the step under way.
        self._owner: tuple[int, int] | None = None  # The process and the thread.

    @contextlib.contextmanager
    def dropping(self) -> Iterator[None]:
        self._logs = {it: _Log(it, _version_of(it)) for it in self._files.whole}
        self._owner = os.getpid(), threading.get_ident()
        try:
            with contextlib.ExitStack() as stack:
                for module in (builtins, io):
                    watched = functools.partial(self._open, module.open)  # No class binds it.
                    stack.enter_context(shadowed(module, {"open": watched}))
                yield
        finally:
            self._owner = None
            self.end_step()

    def end_step(self) -> None:
        """A file that stays open may have had its rows in a buffer, which a kill loses."""
        while self._opened:
            vars(self._opened.pop()).pop("write", None)

    def _open(self, plain: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        file = plain(*args, **named)
        buffer = file.buffer if type(file) is io.TextIOWrapper else file
        raw = buffer.raw if type(buffer) is io.BufferedWriter else None
        if type(raw) is not io.FileIO or raw.mode != "ab" or isinstance(raw.name, int):
            return file
        if self._owner == (os.getpid(), threading.get_ident()):
            if (path := os.path.realpath(os.fsdecode(raw.name))) not in self._logs:
                is_old = self._files.is_of_training(path)
                self._logs[path] = _Log(path, _version_of(path) if is_old else None)
            # Not the file itself, which has to close when the script lets go of it.
            vars(raw)["write"] = functools.partial(self._write, self._logs[path], raw.fileno())
            self._opened.add(raw)
        return file

    def _write(self, log: _Log, descriptor: int, data: Any) -> int:
        rows = bytes(data)
        return (
            len(rows) if rows and log.has(rows, self._is_repeat()) else os.write(descriptor, rows)
        )
