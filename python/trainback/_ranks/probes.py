"""Tells a rank 0 that is busy with a snapshot from one whose process is stopped.

The core holds the interpreter's lock while it writes or loads, so no Python thread could give a
heartbeat. gloo's own thread can: rank 0 leaves each rank a stock of one-byte sends, and that thread
delivers one whenever the rank asks for it.
"""

import collections
import time
from typing import Any

import torch

from trainback._ranks.workers import Call, Workers

_TAG = 1
_STOCK = 48  # Lasts for days, since the interval grows with the wait.
_SHORTEST_INTERVAL_SECONDS = 1


class ProbeStock:
    """Rank 0's side."""

    def __init__(self, group: Any, size: int) -> None:
        self._group, self._byte = group, new_byte()
        self._sends = {rank: collections.deque[Any](maxlen=_STOCK) for rank in range(1, size)}
        for rank in self._sends:
            self.refill(rank, _STOCK)

    def refill(self, rank: int, count: int) -> None:
        self._sends[rank].extend(self._group.send([self._byte], rank, _TAG) for _ in range(count))


class Prober:
    """Any other rank's side."""

    def __init__(self, group: Any, workers: Workers) -> None:
        self._group, self._workers = group, workers
        self._probe: Call | None = None
        self._asked = 0.0
        self._used = 0

    def silent_since(self, start: float) -> float | None:
        """When the probe was sent that rank 0 has yet to answer. Call throughout a wait."""
        if self._probe and not self._probe.done:
            return self._asked
        if self._probe:
            self._probe, self._used = None, self._used + 1
        now, last = time.monotonic(), max(self._asked, start)
        if now - last > max(_SHORTEST_INTERVAL_SECONDS, (last - start) / 2):
            self._asked = now
            self._probe = self._workers.start(self._group.recv([new_byte()], 0, _TAG).wait)
        return None

    def take_used(self) -> int:
        """How many rank 0 has to replace."""
        used, self._used = self._used, 0
        return used


def new_byte() -> Any:
    return torch.zeros(1, dtype=torch.uint8, device="cpu")
