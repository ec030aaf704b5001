"""How the ranks talk: JSON and raw bytes, never a pickle.

It is a gloo group of trainback's own, so nothing here can be taken for one of the script's
collectives, and it outlasts destroy_process_group(). The group's store serves as a notice board,
which can still be read when a rank is dead or stuck.
"""

import contextlib
import datetime
import itertools
import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from trainback import _core
from trainback._core import Error
from trainback._failures import RankEnded
from trainback._notes import note

Message = dict[str, Any]

_FRAME = 2048  # A message's length and its start. Any rest follows.
_LONGEST_WAIT = datetime.timedelta(days=1)  # A dead peer is noticed at once, by its connection.
_PATIENT_SECONDS, _JOINING_SECONDS = 20, 1800
_STORE_BYTES = 4 << 20  # A TCPStore takes no value over 8 MiB.
_made = itertools.count()


class Channel:
    def __init__(self) -> None:
        """Every rank has to make one, and in the same order."""
        self.rank: int = dist.get_rank()
        self.size: int = dist.get_world_size()
        prefix = f"trainback/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '')}/{next(_made)}"
        self.board = dist.PrefixStore(prefix, dist.distributed_c10d._get_default_store())
        self._wait_for_everyone()
        self._group = dist.ProcessGroupGloo(self.board, self.rank, self.size, _LONGEST_WAIT)
        self._unsent: list[Any] = []

    def _wait_for_everyone(self) -> None:
        self.board.add("joined", 1)
        start, told = time.monotonic(), False
        while (count := self.board.add("joined", 0)) < self.size:
            waited = time.monotonic() - start
            state = f"{count} of {self.size} ranks have made this Run, and all of them have to"
            if waited > _JOINING_SECONDS:
                raise Error(state)
            if waited > _PATIENT_SECONDS and not told:
                note(f"waiting: {state}")
                told = True
            time.sleep(min(0.002 + waited / 20, 1))

    def post(self, rank: int, message: Message, buffers: Iterable[Any] = ()) -> None:
        """Returns at once. flush() waits until it has been taken."""
        text = json.dumps(message).encode()
        data = bytearray((len(text).to_bytes(8, "little") + text).ljust(_FRAME))
        view = np.frombuffer(data, np.uint8)
        with _talking_to(rank):
            for part in (view[:_FRAME], view[_FRAME:], *buffers):
                if part.size:
                    self._unsent.append(self._group.send([_tensor(part)], rank, 0))

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        with _talking_to(None):
            for work in unsent:
                work.wait()

    def take(self, rank: int) -> Message:
        data = self.take_bytes(rank, _FRAME).tobytes()
        end = 8 + int.from_bytes(data[:8], "little")
        data += self.take_bytes(rank, max(end - _FRAME, 0)).tobytes()
        message: Message = json.loads(data[8:end])
        return message

    def take_bytes(self, rank: int, size: int) -> Any:
        data = np.empty(size, np.uint8)
        if size:
            with _talking_to(rank):
                self._group.recv([_tensor(data)], rank, 0).wait()
        return data

    def spread(self, data: Any) -> Any:
        """Fills every rank's array with rank 0's."""
        if data.size:
            with _talking_to(None):
                self._group.broadcast(_tensor(data), 0).wait()
        return data

    def pin(self, key: str, data: bytes) -> None:
        starts = range(0, len(data), _STORE_BYTES)
        for start in starts:
            self.board.set(f"{key}/{start}", data[start : start + _STORE_BYTES])
        self.board.set(key, str(len(data)))

    def read(self, key: str) -> bytes | None:
        if not self.board.check([key]):
            return None
        starts = range(0, int(self.board.get(key)), _STORE_BYTES)
        return b"".join(self.board.get(f"{key}/{start}") for start in starts)


def _tensor(data: Any) -> Any:
    return torch.from_numpy(data if data.flags.writeable else data.copy())


@contextlib.contextmanager
def _talking_to(rank: int | None) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankEnded("a rank is gone" if rank is None else f"rank {rank} is gone") from error


def packed(state: _core.State, paths: Sequence[str]) -> tuple[list[Any], list[Any]]:
    """A description for a message, and the bytes that go with it."""
    entries = [(path, *state.entry(path)) for path in paths]
    listing = [[path, *kind, data.size, state.is_incidental(path)] for path, *kind, data in entries]
    return listing, [entry[-1] for entry in entries]


def unpacked(listing: list[Any], read: Any) -> _core.State:
    """`read(size)` gives the bytes of one entry after another."""
    state = _core.State()
    for path, dtype, shape, size, incidental in listing:
        state.lend(path, dtype, shape, read(size), incidental)
    return state
