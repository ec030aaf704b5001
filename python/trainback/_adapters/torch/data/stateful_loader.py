"""A DataLoader over an iterable dataset that has state_dict and load_state_dict.

Each worker has a copy of the dataset, and reads ahead. So each batch brings along the state that
its copy had after it, and the last such state of every worker is the position.
"""

import contextlib
import copy
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from trainback._adapters.torch.data import loader_parts
from trainback._adapters.torch.data.streams import StreamReader, StreamReply
from trainback._core import Error, mix
from trainback._interface.source import Batch, DataContext
from trainback._sources.keyed_streams import KeyedStreams
from trainback._sources.trail import Positioned
from trainback._state.objects import load_own_state

_FRESH: dict[str, Any] = {"own": None, "taken": 0, "ended": False}


class _Turn(NamedTuple):
    """A worker's turn. It may bring a batch, a new position, both, or neither."""

    worker: int
    position: Any
    reply: StreamReply


class _Reader(StreamReader):
    def __init__(self, loader: Any, keeper: Any) -> None:
        super().__init__(loader)
        self._keeper = keeper
        self.positions = [_FRESH] * max(1, loader.num_workers)
        self.turn = 0  # The worker whose batch comes next.
        self.seed: int | None = None

    def streams_at(self, *address: int) -> Any:
        if self.seed is None:
            return contextlib.nullcontext()
        return KeyedStreams({"torch": 0}).at(self.seed, *address)

    def __iter__(self) -> Iterator[_Turn]:
        info = torch.utils.data.get_worker_info()
        worker = info.id if info else 0
        position = self.positions[worker]
        if info and position["own"] is not None:
            self._keeper.load_state_dict(position["own"])
        if info and worker < self.turn:
            yield _Turn(worker, None, StreamReply())  # DataLoader always asks worker 0 first.
        if position["ended"]:
            return
        with self.streams_at(worker, -1):
            samples = iter(self._keeper)
        for taken in itertools.count(position["taken"]):
            with self.streams_at(worker, taken):
                reply = self.read(samples)
            # In the main process the dataset itself can be asked, when a snapshot is due.
            own = copy.deepcopy(self._keeper.state_dict()) if info else None
            yield _Turn(worker, {"own": own, "taken": taken + 1, "ended": reply.ended}, reply)
            if reply.ended:
                return


class StatefulLoader(Positioned):
    kind = "an iterating DataLoader with state_dict"

    def __init__(self, loader: Any, keeper: Any) -> None:
        super().__init__(loader)
        self.keeper, self._keeper = loader.dataset, keeper
        self.owners = [*loader_parts.datasets_of(loader), loader.collate_fn]
        self.sees_training = loader.num_workers == 0
        self._reader = _Reader(loader, keeper)
        self._turns: Iterator[_Turn] = iter(())
        self._place = 0  # Of the next sample.

    def start(self, epoch: int, context: DataContext) -> None:
        # Workers are always started anew. For persistent ones, the dataset's own states carry over.
        carried = self.data.persistent_workers and self._keeper is self.keeper
        positions = [
            {**_FRESH, "own": it["own"] if carried else None} for it in self._reader.positions
        ]
        self._place = 0
        self._open(epoch, positions, 0, context)

    def position(self) -> Any:
        reader, own = self._reader, None if self.data.num_workers else self._keeper.state_dict()
        counts = {"count": self.data.num_workers, "turn": reader.turn, "place": self._place}
        return {"own": own, "workers": reader.positions[:], **counts}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        workers = position.get("count", len(position["workers"]) * (position["own"] is None))
        if workers != self.data.num_workers:
            raise Error(
                f"the run read its iterable dataset with {workers} workers, each at its own "
                f"position, and this script has {self.data.num_workers}; set num_workers as it was"
            )
        self.leave()
        self._place = position.get("place", 0)
        if workers == 0:
            load_own_state(self._keeper, position["own"])
        self._open(epoch, position["workers"], position["turn"], context)

    def _open(self, epoch: int, positions: list[Any], turn: int, context: DataContext) -> None:
        reader = self._reader
        reader.positions, reader.turn = positions, turn
        reader.seed = (
            None if context.keep_streams else mix(loader_parts.seed_of(self.data, context), epoch)
        )
        generator = self.data.generator if context.keep_streams else None
        loader = loader_parts.stand_in_for(
            self.data, reader, persistent_workers=False, generator=generator
        )
        with reader.streams_at(-1):
            self._turns = iter(loader)

    def fetch(self) -> Batch | None:
        for turn in self._turns:
            if turn.position is not None:
                self._reader.positions[turn.worker] = turn.position
                self._reader.turn = (turn.worker + 1) % len(self._reader.positions)
            if count := turn.reply.count:
                self._place += count
                return turn.reply.batch(self._place - count, self.data.collate_fn)
        return None

    def settings(self) -> dict[str, str]:
        return loader_parts.settings_of(self.data)

    def set_epoch(self, epoch: int) -> None:
        loader_parts.set_epoch_of(self.data, epoch)

    def leave(self) -> None:
        self._turns = iter(())
