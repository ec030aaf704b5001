"""A script's own pass over a map-style dataset. Resuming runs only the sampler again."""

import abc
from collections.abc import Callable, Iterator
from typing import Any

from trainback import _core
from trainback._adapters.torch import private_api
from trainback._adapters.torch.data.batch_order import BatchOrder
from trainback._adapters.torch.data.loader_parts import (
    changed_settings,
    pass_settings,
    stand_in_for,
)
from trainback._adapters.torch.data.reader import BatchReader, Reply, Request
from trainback._adapters.torch.data.worker_pool import WorkerPool
from trainback._base.records import NO_RECORDS
from trainback._interface.passes import LoaderPass
from trainback._interface.source import Batch

Mark = Callable[[], Any]


class TorchPass(LoaderPass):
    """With what the script's iterator shows of it."""

    @property
    @abc.abstractmethod
    def taken(self) -> int: ...

    @property
    @abc.abstractmethod
    def iterator(self) -> Any:
        """PyTorch's own, if there is one."""

    @abc.abstractmethod
    def mark(self) -> Mark:
        """Cheap enough for every batch. It gives the present position, also after one more read."""


class _IndexedPass(TorchPass):
    def __init__(self, loader: Any, reader: BatchReader) -> None:
        self.loader, self._reader = loader, reader
        self._upcoming: tuple[Any, _core.Records] = None, NO_RECORDS  # Indices, as records.

    @property
    @abc.abstractmethod
    def _order(self) -> BatchOrder: ...

    @property
    def taken(self) -> int:
        return self._order.taken

    def position(self, before_last: bool = False) -> Any:
        return {"settings": pass_settings(self.loader), "order": self._order.position(before_last)}

    def mark(self) -> Mark:
        taken = self.taken
        return lambda: self.position(before_last=self.taken > taken)

    def _resume_order(self, order: BatchOrder, position: Any) -> list[str]:
        differences, settings = order.resume(position["order"]), dict(position["settings"])
        self.is_dealt_anew = order.is_dealt_anew
        if self.is_dealt_anew:
            settings.pop("the batch size", None)  # It often follows the number of processes.
        return changed_settings(settings, self.loader) or differences

    def upcoming(self) -> _core.Records:
        if not (ahead := self._order.ahead):
            return NO_RECORDS
        self._upcoming = ahead[0], self._reader.records(ahead[0])
        return self._upcoming[1]

    def _opened(self, reply: Reply) -> Batch:
        known, records = self._upcoming
        return self._reader.open(reply, records if known is reply.indices else None)

    def remaining(self) -> int | None:
        length = self._order.length()
        return None if length is None else max(0, length - self._order.taken)


class _Opener:
    def __init__(self, order: BatchOrder) -> None:
        self._order = order

    def __iter__(self) -> Iterator[Any]:
        self._order.open()
        return iter(())


class DirectPass(_IndexedPass):
    """Without workers."""

    _order: BatchOrder = None  # type: ignore[assignment]
    iterator: Any = None

    def __init__(self, loader: Any) -> None:
        super().__init__(loader, BatchReader(loader))
        self._order = BatchOrder(loader)
        # It draws a seed and warns as the script's own iterator would.
        opener = _Opener(self._order)
        self.iterator = iter(
            stand_in_for(loader, self._reader, sampler=opener, generator=loader.generator)
        )
        self._pins = loader.pin_memory and private_api.pins_memory(self.iterator)
        self._held_back: list[Exception] = []  # What the sampler has raised to upcoming().

    def resume(self, position: Any) -> list[str]:
        self._held_back = []
        return self._resume_order(self._order, position)

    def upcoming(self) -> _core.Records:
        if not self._order.ahead and not self._held_back:
            try:
                self._order.draw()
            except Exception as error:
                is_end = type(error) is StopIteration  # Its traceback would make a cycle.
                self._held_back.append(StopIteration() if is_end else error)
        return super().upcoming()

    def _take(self) -> Any:
        if self._held_back:
            raise self._held_back.pop()
        if not self._order.ahead:
            self._order.draw()
        return self._order.take()

    def read(self) -> Batch:
        reply = self._reader[Request(self._take(), None)]
        if self._pins:
            reply.pin_memory()
        return self._opened(reply)

    def skip(self) -> None:
        self._take()


class WorkerPass(_IndexedPass):
    """As in PyTorch, the older iterators of persistent workers give the newest pass's batches."""

    def __init__(self, loader: Any, pool: WorkerPool) -> None:
        super().__init__(loader, pool.reader)
        self._pool, self._own_order = pool, BatchOrder(loader)
        pool.begin(self._own_order)

    @property
    def _order(self) -> BatchOrder:
        return self._pool.order or self._own_order

    @property
    def iterator(self) -> Any:
        return self._pool.iterator

    def position(self, before_last: bool = False) -> Any:
        workers = self._pool.capture(before_last=before_last)
        return {**super().position(before_last), "workers": workers}

    def resume(self, position: Any) -> list[str]:
        pool, order = self._pool, self._own_order
        changes = self._resume_order(order, position)
        pool.restore(position.get("workers") or pool.capture(), order)
        if self.loader.persistent_workers:
            private_api.persistent_iterator.set(self.loader, pool)
        return changes

    def read(self) -> Batch:
        return self._opened(self._pool.next_reply())

    def skip(self) -> None:
        self._pool.next_reply()
