"""A DataLoader over an iterable dataset that has state_dict and load_state_dict.

Each worker has a copy of the dataset, and reads ahead. So each batch brings along the state that
its copy had after it, and the last such state of every worker is the position.
"""

import contextlib
import copy
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from trainback._adapters.torch import loader_parts
from trainback._base.messages import note
from trainback._base.values import type_name
from trainback._core import Error, mix
from trainback._interface.source import Batch, DataContext, Source
from trainback._sources.keyed_streams import KeyedStreams
from trainback._state.objects import load_own_state

_FRESH: dict[str, Any] = {"own": None, "taken": 0, "ended": False}


class _Turn(loader_parts.WorkerResult):
    """A worker's turn. It may bring a batch, a new position, both, or neither."""

    def __init__(self, worker: int, position: Any = None, batches: Any = ()) -> None:
        self.worker, self.position, self.value = worker, position, list(batches)


class _Reader(torch.utils.data.IterableDataset):  # type: ignore[misc]
    def __init__(self, loader: Any) -> None:
        self.dataset, self._collate = loader.dataset, loader.collate_fn
        self._size, self._drop_last = loader.batch_size, loader.drop_last
        self._start_worker = loader.worker_init_fn
        self.positions = [_FRESH] * max(1, loader.num_workers)
        self.turn = 0  # The worker whose batch comes next.
        self.seed: int | None = None

    def start_worker(self, number: int) -> None:
        loader_parts.start_worker(self.dataset, self._start_worker, number)

    def streams_at(self, *address: int) -> Any:
        if self.seed is None:
            return contextlib.nullcontext()
        return KeyedStreams({"torch": 0}).at(self.seed, *address)

    def __iter__(self) -> Iterator[_Turn]:
        info = torch.utils.data.get_worker_info()
        worker = info.id if info else 0
        position = self.positions[worker]
        if info and position["own"] is not None:
            self.dataset.load_state_dict(position["own"])
        if info and worker < self.turn:
            yield _Turn(worker)  # DataLoader always asks worker 0 first.
        if position["ended"]:
            return
        with self.streams_at(worker, -1):
            samples = iter(self.dataset)
        for taken in itertools.count(position["taken"]):
            with self.streams_at(worker, taken):
                batches, ended = self._next_batch(samples)
            # In the main process the dataset itself can be asked, when a snapshot is due.
            own = copy.deepcopy(self.dataset.state_dict()) if info else None
            yield _Turn(worker, {"own": own, "taken": taken + 1, "ended": ended}, batches)
            if ended:
                return

    def _next_batch(self, samples: Iterator[Any]) -> tuple[list[Any], bool]:
        taken = list(itertools.islice(samples, self._size or 1))
        ended = len(taken) < (self._size or 1)
        if not taken or (ended and self._drop_last):
            return [], ended
        return [self._collate(taken if self._size else taken[0])], ended


class StatefulLoader(Source):
    kind = "an iterating DataLoader with state_dict"

    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self.keeper = loader.dataset
        self._reader = _Reader(loader)
        self._turns: Iterator[_Turn] = iter(())

    def start(self, epoch: int, context: DataContext) -> None:
        # Workers are always started anew. For persistent ones, their states carry over.
        carried = self.data.persistent_workers
        positions = [
            {**_FRESH, "own": it["own"] if carried else None} for it in self._reader.positions
        ]
        self._open(epoch, positions, 0, context)

    def position(self) -> Any:
        own = self.keeper.state_dict() if self.data.num_workers == 0 else None
        return {"own": own, "workers": self._reader.positions, "turn": self._reader.turn}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        workers = len(position["workers"]) if position["own"] is None else 0
        if workers != self.data.num_workers:
            raise Error(
                f"the run read its iterable dataset with {workers} workers, each at its own "
                f"position, and this script has {self.data.num_workers}; set num_workers as it was"
            )
        note(f"the {type_name(self.keeper)} goes on from its own state_dict")
        if workers == 0:
            load_own_state(self.keeper, position["own"])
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
            if turn.value:
                return Batch(turn.value[0])
        return None

    def settings(self) -> dict[str, str]:
        return loader_parts.settings_of(self.data)

    def set_epoch(self, epoch: int) -> None:
        loader_parts.set_epoch_of(self.data, epoch)

    def leave(self) -> None:
        self._turns = iter(())
