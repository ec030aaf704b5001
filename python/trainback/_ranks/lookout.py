"""A thread of rank 0 that acts on another rank's failure, even if the script is stuck."""

import contextlib
import threading
from collections.abc import Callable

from trainback._core import Error
from trainback._ranks import endings
from trainback._ranks.messenger import Messenger


class Lookout:
    def __init__(self, messenger: Messenger, seconds: float, act: Callable[[], bool]) -> None:
        """Once any rank has failed, calls `act` every so many seconds until it returns True."""
        self._stopped = threading.Event()

        def look() -> None:
            with contextlib.suppress(RuntimeError, Error):  # The store or the folder has gone.
                while not self._stopped.wait(seconds):
                    if endings.has_any_failed(messenger) and act():
                        return

        self._thread = threading.Thread(target=look, name="trainback", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """A thread that comes back from native code while Python shuts down aborts the process."""
        self._stopped.set()
        if self._thread is not threading.current_thread():
            self._thread.join(1)
