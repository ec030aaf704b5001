"""Messages between two ranks' background threads, apart from their meetings."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainback._interface.group import Transport

SLICE_FILES_TAG, BLOCKS_TAG = 2, 3


class SideChannel:
    """Each call waits until the other rank makes its own, or raises RuntimeError if it is gone."""

    def __init__(self, transport: Transport, rank: int, tag: int) -> None:
        self._transport, self._rank, self._tag = transport, rank, tag

    def send(self, message: dict[str, Any], data: Any = b"") -> None:
        parts = [np.frombuffer(it, np.uint8) for it in (json.dumps(message).encode(), data)]
        sizes = np.array([it.size for it in parts], np.int64).view(np.uint8)
        for part in (sizes, *parts):
            if part.size:
                self._transport.send(part, self._rank, self._tag).wait()

    def receive(self) -> tuple[dict[str, Any], NDArray[np.uint8]]:
        text, data = map(self._take, self._take(16).view(np.int64))
        return json.loads(text.tobytes()), data

    def _take(self, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        if size:
            self._transport.receive(data, self._rank, self._tag).wait()
        return data
