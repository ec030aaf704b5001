"""The batches of a loader that has no indices. A sample's record is its place in the pass."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import IterableDataset, IterDataPipe

from trainback._adapters.torch import private_api
from trainback._adapters.torch.data.loader_parts import plain_iter, stand_in_for, start_worker
from trainback._adapters.torch.data.reader import Reply, blame_collation
from trainback._base.errors import Blame
from trainback._base.records import Samples, places_in_stream
from trainback._interface.source import Batch, length_of
from trainback._sources.batches import leaves
from trainback._sources.subsets import kept_copy


class StreamReply(Reply):
    def __init__(self) -> None:
        super().__init__(None)
        self.count = 0  # Of its samples. None make no batch.
        self.ended = False

    def batch(self, first: int, collate: Any) -> Batch:
        """`first` is the place of its first sample. Raises the loader's error."""
        records = places_in_stream(first, self.count)
        samples = Samples(collate, self.kept) if self.is_batched else None
        return Batch(self.open(records), records, samples=samples)


class StreamReader(IterableDataset):  # type: ignore[misc]
    """Stands between the workers and the script's dataset, and batches it as PyTorch does."""

    def __init__(self, loader: Any) -> None:
        self.dataset, self._collate = loader.dataset, loader.collate_fn
        self._size, self._drop_last = loader.batch_size, loader.drop_last
        self._start_worker = loader.worker_init_fn

    def start_worker(self, number: int) -> None:
        start_worker(self.dataset, self._start_worker, number)

    def __iter__(self) -> Iterator[Any]:
        return self._replies(iter(self.dataset))

    def _replies(self, samples: Iterator[Any]) -> Iterator[StreamReply]:
        while (reply := self.read(samples)).count:
            yield reply
            if reply.ended:
                return

    def read(self, samples: Iterator[Any]) -> StreamReply:
        reply, size = StreamReply(), self._size or 1
        taken: list[Any] = []
        try:
            while len(taken) < size:
                taken.append(next(samples))
        except StopIteration:
            reply.ended = True
        except Exception as error:
            reply.count = len(taken) + 1
            reply.fail(error, "the dataset", lambda: Blame(rows=[len(taken)]))
            return reply
        if not taken or (reply.ended and self._drop_last):
            return reply
        reply.count, reply.is_batched = len(taken), self._size is not None
        reply.kept = kept_copy(taken) if self._size else None
        try:
            reply.value = self._collate(taken if self._size else taken[0])
        except Exception as error:
            find = functools.partial(blame_collation, taken, self._collate) if self._size else Blame
            reply.fail(error, "the collate function", find, {"collate": self._collate})
        return reply


class NumberedPass:
    def __init__(self, iterator: Any, loader: Any) -> None:
        self.iterator = iterator  # PyTorch's, or the loader's own.
        self.place = 0  # Of the next sample.
        self.has_begun = False
        self.ended = False  # Within a short last batch.
        self._collate, self._size = loader.collate_fn, loader.batch_size

    def __iter__(self) -> "NumberedPass":
        return self

    def __next__(self) -> Batch:
        self.has_begun = True
        item, first = next(self.iterator), self.place
        if type(item) is StreamReply:
            self.place, self.ended = first + item.count, item.ended
            return item.batch(first, self._collate)
        batch = numbered(item, first, self._size)
        self.place += len(batch.records)
        return batch


def numbered(value: Any, first: int, size: int | None) -> Batch:
    """For a loader that does its own batching. There are no records unless its rows show."""
    shapes: list[Any] = [getattr(it, "shape", ()) for _, it in leaves(value)]
    rows = {it[0] for it in shapes if length_of(it)}
    count = rows.pop() if len(rows) == 1 else size if size in rows else 0
    return Batch(value, places_in_stream(first, count or 0))


def is_stream(loader: Any) -> bool:
    """PyTorch seeds and shards a pipe only if it is the loader's own dataset."""
    dataset = loader.dataset
    return isinstance(dataset, IterableDataset) and not isinstance(dataset, IterDataPipe)


class Passes:
    """Opens one pass after another, with the draws that the script's own loader makes."""

    def __init__(self, loader: Any, open_own: Callable[[Any], Iterator[Any]] | None = None) -> None:
        """`open_own` opens a kind of loader that does its own iterating."""
        self.loader, self._open_own = loader, open_own
        self._stand_in: Any = None

    def __iter__(self) -> NumberedPass:
        loader = self.loader
        if self._open_own:
            return NumberedPass(self._open_own(loader), loader)
        if self._stand_in is None or not loader.persistent_workers:
            self._stand_in = _stand_in_for(loader)
        return NumberedPass(plain_iter(self._stand_in), loader)

    def start(self) -> Any:
        """What the first pass began with, beside the attributes and generators of its parts."""

    def rewind(self, start: Any) -> None:
        """Has the next pass be the first again."""
        self.close()

    def close(self) -> None:
        """Ends persistent workers."""
        self._stand_in = None


def _stand_in_for(loader: Any) -> Any:
    if is_stream(loader):
        return stand_in_for(loader, StreamReader(loader), generator=loader.generator)
    own = copy.copy(loader)
    private_api.persistent_iterator.set(own, None)
    own.worker_init_fn = functools.partial(start_worker, None, loader.worker_init_fn)
    return own
