"""Hears of what ends a process: an uncaught exception, SIGTERM, or a plain exit.

Whatever the script had installed for them still runs. In a forked child only that runs.
"""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any


class Hooks:
    def __init__(
        self, on_end: Callable[[BaseException | None], None], on_sigterm: Callable[[], bool]
    ) -> None:
        """`on_sigterm` returns whether it will see to stopping, and to call pass_on_sigterm()."""
        self._on_end, self._on_sigterm = on_end, on_sigterm
        self._process: int | None = os.getpid()
        self._earlier_handler: Any = signal.SIG_DFL
        self._owed = self._calling = False
        self._earlier_hook, sys.excepthook = sys.excepthook, self._on_exception
        atexit.register(self._on_exit)
        self.catch_sigterm()

    @property
    def active(self) -> bool:
        return self._process == os.getpid()

    def catch_sigterm(self) -> None:
        """Call again to get in front of a handler that the script has installed since."""
        present = signal.getsignal(signal.SIGTERM)
        if present not in (self._on_signal, signal.SIG_IGN, None) and _on_main_thread():
            self._earlier_handler = signal.signal(signal.SIGTERM, self._on_signal)

    def pass_on_sigterm(self) -> None:
        owed, self._owed = self._owed, False
        if owed and callable(self._earlier_handler):
            self._call_earlier_handler(sys._getframe())

    def remove(self) -> None:
        self._process = None
        atexit.unregister(self._on_exit)
        if sys.excepthook == self._on_exception:
            sys.excepthook = self._earlier_hook
        if signal.getsignal(signal.SIGTERM) == self._on_signal and _on_main_thread():
            signal.signal(signal.SIGTERM, self._earlier_handler)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.active and self._on_sigterm():
            self._owed = True
        elif self._calling:
            return  # The script's handler calls the one that it replaced, which is this one.
        elif callable(self._earlier_handler):
            self._call_earlier_handler(frame)
        elif self.active:
            raise SystemExit(128 + number)
        else:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _call_earlier_handler(self, frame: FrameType | None) -> None:
        self._calling = True
        try:
            self._earlier_handler(signal.SIGTERM, frame)
        finally:
            self._calling = False

    def _on_exception(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        try:
            if self.active:
                self._on_end(error)
        finally:
            self._earlier_hook(kind, error, trace)

    def _on_exit(self) -> None:
        if self.active:
            self._on_end(None)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
