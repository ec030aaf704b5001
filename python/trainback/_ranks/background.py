"""Makes native calls on other threads, so that the caller can stop waiting for them.

No Python signal handler runs inside a wait of the transport's or the store's, and a transport's
wait that times out closes every connection. concurrent.futures will not do, since it joins its
threads at exit.
"""

import queue
import threading
from collections.abc import Callable
from typing import Any


class BackgroundCall:
    def __init__(self, function: Callable[[], Any]) -> None:
        self._function: Callable[[], Any] | None = function
        self._value: Any = None
        self._error: Exception | None = None
        self.done = False
        self._running = threading.Lock()  # An Event costs several times as much.
        self._running.acquire()

    def run(self) -> None:
        function, self._function = self._function, None
        assert function
        try:
            self._value = function()
        except Exception as error:
            self._error = error

    def finish(self) -> None:
        self.done = True
        self._running.release()

    def wait(self, seconds: float) -> bool:
        """Whether it is done."""
        return self.done or self._running.acquire(timeout=seconds)

    def result(self) -> Any:
        if self._error:
            raise self._error
        return self._value


class BackgroundThreads:
    """As many daemon threads as there have been calls under way at once."""

    def __init__(self) -> None:
        self._idle: list[queue.SimpleQueue[BackgroundCall | None]] = []
        self._threads: list[tuple[threading.Thread, queue.SimpleQueue[BackgroundCall | None]]] = []

    @property
    def busy(self) -> bool:
        return len(self._idle) < len(self._threads)

    def start(self, function: Callable[[], Any]) -> BackgroundCall:
        call = BackgroundCall(function)
        try:
            calls = self._idle.pop()  # In one go, since several threads may ask.
        except IndexError:
            calls = self._add_thread()
        calls.put(call)
        return call

    def _add_thread(self) -> "queue.SimpleQueue[BackgroundCall | None]":
        calls: queue.SimpleQueue[BackgroundCall | None] = queue.SimpleQueue()
        thread = threading.Thread(target=self._serve, args=[calls], name="trainback", daemon=True)
        thread.start()
        self._threads.append((thread, calls))
        return calls

    def _serve(self, calls: "queue.SimpleQueue[BackgroundCall | None]") -> None:
        while call := calls.get():
            call.run()
            self._idle.append(calls)
            call.finish()

    def close(self, seconds: float) -> None:
        """Leaves behind any thread whose call takes longer."""
        for thread, calls in self._threads:
            calls.put(None)
            if thread is not threading.current_thread():  # The collector runs on any thread.
                thread.join(seconds)
