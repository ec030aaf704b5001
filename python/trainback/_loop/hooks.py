"""Handlers for an uncaught exception, a plain exit, SIGTERM and SIGUSR1.

The script's own handlers still run. In a forked child only those run.
"""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, NoReturn

from trainback import _core
from trainback._core import Error


class Hooks:
    def __init__(
        self,
        on_end: Callable[[BaseException | None], None],
        on_sigterm: Callable[[], bool],
        on_sigusr1: Callable[[], None],
        unasked: bool,
    ) -> None:
        """`on_sigterm` returns True if the loop will stop later, and call pass_on_sigterm().

        `unasked`, it takes only a signal that would kill the process. It still dies of SIGTERM.
        """
        self._unasked = unasked
        self._on_end, self._on_sigterm, self._on_sigusr1 = on_end, on_sigterm, on_sigusr1
        self._process: int | None = os.getpid()
        self._earlier: dict[int, Any] = {signal.SIGTERM: signal.SIG_DFL}  # The script's handlers.
        self._calling: set[int] = set()
        self._cause: Exception | None = None  # Of a call of sys.exit.
        self._owed = False  # Whether the script's handler has yet to hear of SIGTERM.
        self._earlier_hook, sys.excepthook = sys.excepthook, self._on_exception
        self._earlier_exit, sys.exit = sys.exit, self._exit
        atexit.register(self._on_exit)
        self.catch_signals()

    @property
    def active(self) -> bool:
        return self._process == os.getpid()

    def catch_signals(self) -> None:
        """Call again to get in front of a handler that the script has installed since."""
        self._cause = None  # The script trains on.
        for number in (signal.SIGTERM, signal.SIGUSR1):
            present = signal.getsignal(number)
            if self._unasked and present != signal.SIG_DFL:
                continue
            if present not in (self._on_signal, signal.SIG_IGN, None) and _on_main_thread():
                self._earlier[number] = signal.signal(number, self._on_signal)

    def pass_on_sigterm(self) -> None:
        owed, self._owed = self._owed, False
        if owed and self._unasked:
            _die_of(signal.SIGTERM)
        elif owed:
            self._call_earlier_handler(signal.SIGTERM, sys._getframe())

    def remove(self) -> None:
        self._process = None
        atexit.unregister(self._on_exit)
        if sys.excepthook == self._on_exception:
            sys.excepthook = self._earlier_hook
        if sys.exit == self._exit:
            sys.exit = self._earlier_exit
        for number, handler in self._earlier.items():
            if signal.getsignal(number) == self._on_signal and _on_main_thread():
                signal.signal(number, handler)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGUSR1:
            if self.active:
                self._on_sigusr1()
            self._call_earlier_handler(number, frame)
        elif self._unasked and self.active and signal.getsignal(number) != self._on_signal:
            self._on_sigusr1()  # The script's handler has called ours, and decides what follows.
        elif self.active and self._on_sigterm():
            self._owed = True
        elif callable(self._earlier[number]):
            self._call_earlier_handler(number, frame)
        elif self.active and not self._unasked:
            raise SystemExit(128 + number)
        else:
            if self.active:
                self._on_end(SystemExit(128 + number))
            _die_of(number)

    def _call_earlier_handler(self, number: int, frame: FrameType | None) -> None:
        # The script's handler may call the one that it replaced, which is ours.
        if callable(self._earlier[number]) and number not in self._calling:
            self._calling.add(number)
            try:
                self._earlier[number](number, frame)
            finally:
                self._calling.remove(number)

    def _on_exception(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        try:
            if self.active:
                self._on_end(error)
        except Error as refusal:  # As when the failure shows that a restart has other data.
            refusal.__context__ = error
            kind, error, trace = Error, refusal.with_traceback(None), None
        finally:
            self._earlier_hook(kind, error, trace)

    def _exit(self, code: Any = None, /) -> NoReturn:
        """Whatever starts ranks or parses arguments for a script may catch its error, and exit."""
        error = sys.exc_info()[1]
        if code and isinstance(error, Exception) and self.active and _on_main_thread():
            self._cause = error
        self._earlier_exit(code)

    def _on_exit(self) -> None:
        try:
            if self.active:
                self._on_end(self._cause)
        except Error:  # Such as that the last snapshot is not on the disk, or not in the bucket.
            _core.fail_at_exit()
            raise


def _die_of(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
