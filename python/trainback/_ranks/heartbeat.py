"""Tells a rank 0 that is busy with a snapshot from one whose process is stopped.

The core holds the interpreter's lock while it writes or loads, so no Python thread could give a
heartbeat. The transport's own thread can: rank 0 leaves each rank a stock of one-byte sends, and
that thread delivers one whenever the rank asks for it.
"""

import collections
import time

import numpy as np

from trainback._interface.group import Transfer, Transport
from trainback._ranks.background import BackgroundCall, BackgroundThreads

_TAG = 1
_STOCK = 48  # Lasts for days, since the interval grows with the wait.
_SHORTEST_INTERVAL_SECONDS = 1


class HeartbeatSender:
    """Rank 0's side."""

    def __init__(self, transport: Transport, size: int) -> None:
        self._transport, self._byte = transport, np.zeros(1, np.uint8)
        self._sends = {rank: collections.deque[Transfer](maxlen=_STOCK) for rank in range(1, size)}
        for rank in self._sends:
            self.refill(rank, _STOCK)

    def refill(self, rank: int, count: int) -> None:
        self._sends[rank].extend(self._transport.send(self._byte, rank, _TAG) for _ in range(count))


class HeartbeatListener:
    """Any other rank's side."""

    def __init__(self, transport: Transport, threads: BackgroundThreads) -> None:
        self._transport, self._threads = transport, threads
        self._byte = np.zeros(1, np.uint8)
        self._request: BackgroundCall | None = None
        self._asked = 0.0
        self._used = 0

    def silent_since(self, start: float) -> float | None:
        """When the heartbeat was asked for that has yet to come. Call throughout a wait."""
        if self._request and not self._request.done:
            return self._asked
        if self._request:
            self._request, self._used = None, self._used + 1
        now, last = time.monotonic(), max(self._asked, start)
        if now - last > max(_SHORTEST_INTERVAL_SECONDS, (last - start) / 2):
            self._asked = now
            self._request = self._threads.start(self._transport.receive(self._byte, 0, _TAG).wait)
        return None

    def take_used(self) -> int:
        """How many sends rank 0 has to replace."""
        used, self._used = self._used, 0
        return used
