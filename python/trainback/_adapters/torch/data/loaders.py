"""Sources for a DataLoader. The script's own loader is read for its settings and left unchanged."""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from trainback import _core
from trainback._adapters.torch import private_api
from trainback._adapters.torch.data.loader_parts import (
    datasets_of,
    generator_holder,
    samplers_of,
    seed_of,
    set_epoch_of,
    settings_of,
    stand_in_for,
)
from trainback._adapters.torch.data.plans import Plan, batches_of
from trainback._adapters.torch.data.reader import BatchReader, Request
from trainback._adapters.torch.data.resharding import Reshard, resharded_batches, samples_a_step
from trainback._adapters.torch.data.stateful_loader import StatefulLoader
from trainback._adapters.torch.data.streams import Passes, numbered
from trainback._base.errors import Blame, blamed
from trainback._base.records import NO_RECORDS
from trainback._interface.source import (
    OTHER_BATCHES,
    Batch,
    DataContext,
    Source,
)
from trainback._sources.attributes import Attributes
from trainback._sources.batches import hash_batch
from trainback._sources.indexed import Indexed
from trainback._sources.iterated import FastForwarded, StatefulIterable
from trainback._sources.keyed_streams import KeyedStreams
from trainback._sources.trail import Verified, keeper_of
from trainback._state.objects import has_state_dict, load_own_state

# A sampler of no known length is read this many batches at a time.
_PLANNED_AHEAD = 256
_LONGEST_PLAN = 1 << 24


def loader_source(loader: Any, keep_streams: bool, is_plain: bool = False) -> Source:
    """`is_plain` vouches that it gives the batches which DataLoader would."""
    is_plain |= type(loader).__iter__ is DataLoader.__iter__
    if is_plain and not isinstance(loader.dataset, IterableDataset):
        return UnchangedLoader(loader) if keep_streams else RandomAccessLoader(loader)
    if keeper_of(loader) is not None and not loader.persistent_workers:
        dataset = loader.dataset
        if not has_state_dict(dataset) or keeper_of(dataset) is dataset:
            return Verified(_LoaderWithStateDict(loader))
    # The generators in workers cannot be restored, so with keep_streams it is read again.
    can_save = is_plain and not (keep_streams and loader.num_workers > 0)
    if can_save and (keeper := keeper_of(loader.dataset)) is not None:
        return Verified(StatefulLoader(loader, keeper))
    return IterableLoader(loader, Passes(loader, None if is_plain else iter))


class _LoaderWithStateDict(StatefulIterable):
    def __init__(self, loader: Any) -> None:
        super().__init__(loader, loader)
        self.owners = [*datasets_of(loader), loader.collate_fn]
        self.sees_training = loader.num_workers == 0
        self._place = 0  # Of the next sample.

    def start(self, epoch: int, context: DataContext) -> None:
        self._place = 0
        super().start(epoch, context)

    def position(self) -> Any:
        return {**super().position(), "place": self._place}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self._place = position.get("place", 0)
        super().resume(epoch, position, context)

    def to_batch(self, item: Any) -> Batch:
        batch = numbered(item, self._place, self.data.batch_size)
        self._place += len(batch.records)
        return batch

    def settings(self) -> dict[str, str]:
        return settings_of(self.data)

    def set_epoch(self, epoch: int) -> None:
        set_epoch_of(self.data, epoch)


class _Requests:
    def __init__(self, make: Callable[[], Iterator[Request]]) -> None:
        self._make = make

    def __iter__(self) -> Iterator[Request]:
        return self._make()


class RandomAccessLoader(Indexed):
    """A map-style dataset. Each batch has its own seed, so it does not matter who reads it or
    what was read before."""

    kind = "a DataLoader"

    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self._samplers = samplers_of(loader)
        self._attributes = Attributes([generator_holder(loader), *self._samplers])
        self._reader = BatchReader(loader)
        self._workers = stand_in_for(
            loader, self._reader, sampler=_Requests(self._requests), generator=torch.Generator()
        )
        self._direct = loader.num_workers == 0 and not loader.pin_memory
        self._replies: Any = None
        self._seed = self._rank = 0
        self._reshard: Reshard | None = None  # If other processes began this pass.
        self._plan = Plan(iter(()))
        self._upcoming = -1, NO_RECORDS  # A batch's number, and its records.
        self._first = 0  # A hash of the pass's first indices, to notice another order.
        self._fatal: dict[int, Exception] = {}  # Batches of this pass on which a worker died.

    def carried_state(self, context: DataContext) -> Any:
        own = [copy.deepcopy(it.state_dict()) for it in self._samplers if has_state_dict(it)]
        attributes = self._attributes.capture()
        return {"tracked": context.tracked_generators.get(), "attributes": attributes, "own": own}

    def set_carried_state(self, state: Any, context: DataContext) -> None:
        context.tracked_generators.set(state["tracked"])
        self._attributes.restore(state["attributes"])
        for sampler, own in zip(filter(has_state_dict, self._samplers), state["own"], strict=False):
            load_own_state(sampler, copy.deepcopy(own))

    def carries_state(self) -> bool:
        return any(map(has_state_dict, self._samplers)) or any(self._attributes.capture())

    def settings(self) -> dict[str, str]:
        return settings_of(self.data)

    def start(self, epoch: int, context: DataContext) -> None:
        self._reshard = None
        super().start(epoch, context)

    def plan(self, context: DataContext) -> None:
        self.leave()
        self._rank, self._upcoming = context.rank, (-1, NO_RECORDS)
        if self.data.num_workers == 0:
            self._reader.tracked = [it for it, _ in context.tracked_generators.found]
        self._seed = _core.mix(seed_of(self.data, context), self.epoch)
        # The debugger cannot open a frame in a worker.
        self._direct |= context.debugging and self.data.worker_init_fn is None
        self._plan, self._fatal = Plan(iter(())), {}  # The last pass's takes no memory meanwhile.
        if self._reshard:
            batches = resharded_batches(self._samplers, self._reshard.used)
            self._plan, self._first = Plan(iter(batches), self._reshard.batch), 0
            self._plan.extend(len(batches) + 1)
            return
        with KeyedStreams({"torch": 0}).at(self._seed, -1):
            self._plan = Plan(batches_of(self._samplers[0]))
        length = self.length()
        self._plan_more(length + 1 if length and length <= _LONGEST_PLAN else _PLANNED_AHEAD)
        first = self._plan[0] if self._plan.count else []
        self._first = hash_batch(Batch([], self._reader.records(first))).cursor

    def position(self) -> Any:
        reshard, each = self._reshard or Reshard(0, 0), samples_a_step(self._samplers)
        ended = self._plan.is_complete and self.taken >= self._plan.count
        known = each is not None and reshard.used is not None
        used = (reshard.used or 0) + (self.taken - reshard.batch) * (each or 0) if known else None
        progress = {"deal": self._reshard and tuple(self._reshard), "used": used, "ended": ended}
        return {**super().position(), "first": self._first, **progress}

    def length(self) -> int | None:
        return self._plan.count if self._reshard else super().length()

    def resume_resized(self, epoch: int, position: Any, context: DataContext) -> None:
        if position["ended"]:
            self._reshard = Reshard(position["taken"], None)
        elif position["used"] is not None and samples_a_step(self._samplers):
            self._reshard = Reshard(position["taken"], position["used"])
        elif position["taken"] > 0:
            super().resume_resized(epoch, position, context)
        super().resume(epoch, position, context)

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self._reshard = position["deal"] and Reshard(*position["deal"])
        super().resume(epoch, position, context)
        if self._first != position["first"] and position["start"]["own"]:
            # A sampler's state_dict may tell how far the last pass got, and not what this one is.
            super().resume(epoch, position | {"start": position["start"] | {"own": []}}, context)
        if self._first != position["first"]:
            context.changes.append(OTHER_BATCHES)

    def _plan_more(self, count: int) -> None:
        self._plan.forget_before(self.taken)
        with KeyedStreams({"torch": 0}).at(self._seed, -2, self._plan.count):
            self._plan.extend(count)

    def has(self, number: int) -> bool:
        while number >= self._plan.count and not self._plan.is_complete:
            self._plan_more(_PLANNED_AHEAD)
        return number < self._plan.count

    def _request(self, number: int) -> Request:
        return Request(self._plan[number], _core.mix(self._seed, number, self._rank), number)

    def _requests(self) -> Iterator[Request]:
        numbers = itertools.takewhile(self.has, itertools.count(self.taken))
        return map(self._request, itertools.takewhile(lambda it: it not in self._fatal, numbers))

    def upcoming(self) -> _core.Records:
        if not self.has(self.taken):
            return NO_RECORDS
        self._upcoming = self.taken, self._reader.records(self._plan[self.taken])
        return self._upcoming[1]

    def read(self, number: int) -> Batch:
        reply = self._reader[self._request(number)] if self._direct else self._await(number)
        known = self._upcoming[0] == number
        return self._reader.open(reply, self._upcoming[1] if known else None)

    def _await(self, number: int) -> Any:
        """A worker that dies takes finished batches with it. New workers read those again."""
        while number not in self._fatal:
            try:
                if self._replies is None:
                    self._replies = iter(self._workers)
                return next(self._replies)
            except Exception as error:
                if not (deaths := self._workers.deaths()):
                    raise
                for worker, how in deaths.items():
                    self._note_death(worker, how, error)
                for iterator in (self._replies, private_api.persistent_iterator(self._workers)):
                    if iterator is not None:
                        private_api.shut_down_workers(iterator)()
                self.close()
        raise self._fatal[number]

    def _note_death(self, worker: int, how: str, cause: Exception) -> None:
        assert self._reader.status
        number, pass_key, row = self._reader.status.reading(worker)
        if number < 0:  # It died between batches, and new workers might die for ever, so give up.
            number, row = self.taken, -1
        elif number not in self._plan or pass_key != self._request(number).pass_key:
            return  # It read ahead in a pass that the script has left.
        error = RuntimeError(f"DataLoader worker {worker} ended in batch {number}: {how}")
        error.__cause__ = cause
        blame = Blame("signal", "a DataLoader worker", how, [row] if row >= 0 else None)
        self._fatal[number] = blamed(error, blame)

    def set_epoch(self, epoch: int) -> None:
        set_epoch_of(self.data, epoch)

    def leave(self) -> None:
        self._replies = None

    def close(self) -> None:
        self._replies = None
        private_api.persistent_iterator.set(self._workers, None)


class _ForwardedLoader(FastForwarded):
    def __init__(self, loader: Any, items: Any, owners: list[Any]) -> None:
        owners = [generator_holder(loader), *samplers_of(loader), *owners]
        super().__init__(loader, owners, [loader.dataset, loader.collate_fn])
        self.items, self.remembers_passes = items, loader.persistent_workers

    def settings(self) -> dict[str, str]:
        return settings_of(self.data)

    def set_epoch(self, epoch: int) -> None:
        set_epoch_of(self.data, epoch)


class UnchangedLoader(_ForwardedLoader):
    """A map-style dataset, read with the same draws from the same generators as ever."""

    kind = "a DataLoader"

    def __init__(self, loader: Any) -> None:
        self._reader = BatchReader(loader)
        sampler = samplers_of(loader)[0]
        requests = _Requests(lambda: (Request(indices, None) for indices in sampler))
        stand_in = stand_in_for(loader, self._reader, sampler=requests, generator=loader.generator)
        super().__init__(loader, stand_in, [])

    def to_batch(self, item: Any) -> Batch:
        return self._reader.open(item)

    def close(self) -> None:
        private_api.persistent_iterator.set(self.items, None)


class IterableLoader(_ForwardedLoader):
    """An iterable dataset, or a kind of DataLoader that does its own iterating."""

    kind = "an iterating DataLoader"

    def __init__(self, loader: Any, passes: Passes, owners: Sequence[Any] = ()) -> None:
        super().__init__(loader, passes, [loader.dataset, *owners])
        self._opener = passes

    def position(self) -> Any:
        return {**super().position(), "start": self._opener.start()}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self._opener.rewind(position.get("start"))
        super().resume(epoch, position, context)

    def close(self) -> None:
        self._opener.close()

    def to_batch(self, item: Batch) -> Batch:
        return item

    def seeds(self, context: DataContext) -> dict[str, int] | None:
        if context.keep_streams:
            return None
        return dict.fromkeys(("python", "numpy", "torch"), seed_of(self.data, context))
