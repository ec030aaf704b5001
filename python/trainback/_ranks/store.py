"""The job's key-value store, which can be read when a rank is dead or stuck.

Rank 0 may be the store's host, and a stopped host answers nothing, so every wait has a limit.
"""

import functools
import time
from collections.abc import Callable
from typing import Any

from trainback._base.errors import RankEnded
from trainback._interface.group import KeyValueStore
from trainback._ranks.background import BackgroundThreads
from trainback._ranks.deadline import TICK_SECONDS

_STORE_BYTES = 4 << 20  # A TCPStore takes no value over 8 MiB.


class Store:
    """Each call raises a RuntimeError if the store is gone, or is silent for `patience` seconds."""

    def __init__(self, store: KeyValueStore, threads: BackgroundThreads) -> None:
        self._store, self._threads = store, threads
        self._silent = False
        self.patience = 30.0

    def post(self, key: str, text: str) -> None:
        """For each step: it is sent without a wait for the store's answer."""
        if not self._silent:
            self._store.set(key, text)

    def peek(self, key: str) -> bytes | None:
        """What post() has left under the key."""
        return self._ask(self._store.get, key) if self._ask(self._store.check, [key]) else None

    def add(self, key: str, amount: int) -> int:
        return int(self._ask(self._store.add, key, amount))

    def write(self, key: str, data: bytes) -> None:
        for start in range(0, len(data), _STORE_BYTES):
            self._ask(self._store.set, f"{key}/{start}", data[start : start + _STORE_BYTES])
        self._ask(self._store.set, key, str(len(data)))
        self._ask(self._store.check, [key])  # Setting does not wait for the store.

    def read(self, key: str) -> bytes | None:
        """What write() has left under the key."""
        if (size := self.peek(key)) is None:
            return None
        starts = range(0, int(size), _STORE_BYTES)
        return b"".join(self._ask(self._store.get, f"{key}/{start}") for start in starts)

    def _ask(self, method: Callable[..., Any], *arguments: Any) -> Any:
        if not self._silent:
            call, start = (
                self._threads.start(functools.partial(method, *arguments)),
                time.monotonic(),
            )
            while time.monotonic() - start < self.patience:
                if call.wait(TICK_SECONDS):
                    return call.result()
        self._silent = True
        raise RankEnded("the process group's store does not answer")
