"""A sampler's batches, read ahead or passed over without an object for each of them."""

import array
import bisect
import copy
import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch.utils.data import BatchSampler, RandomSampler, SequentialSampler

_AT_ONCE = 1 << 16
_LIST = type(iter([0]))


def copy_of(indices: Any) -> Any:
    """A sampler may fill one list again and again."""
    return indices[:] if type(indices) is list else copy.copy(indices)


class Batches:
    """Gives what iterating over a BatchSampler does, with the same draws at the same moments."""

    def __init__(self, batches: Any) -> None:
        self.batches = batches
        self._later: list[memoryview] = []  # See _shuffling.

    @functools.cached_property
    def indices(self) -> Iterator[Any]:
        sampler = self.batches.sampler
        if _is_shuffle(sampler):
            return _shuffling(sampler, self._later)
        return iter(cast(Iterable[Any], sampler))

    @functools.cached_property
    def _full_size(self) -> int | None:
        """Only without drop_last does a BatchSampler follow a change of its size within a pass."""
        return int(self.batches.batch_size) if self.batches.drop_last else None

    @property
    def size(self) -> int:
        return self._full_size or int(self.batches.batch_size)

    def __iter__(self) -> "Batches":
        return self

    def __next__(self) -> list[Any]:
        try:
            batch = [*itertools.islice(self.indices, self.size)]
            if not self.count_in(len(batch)):
                raise StopIteration
        except BaseException:
            self.indices, self._later = iter(()), []  # As a generator ends.
            raise
        return batch

    def count_in(self, indices: int) -> int:
        return indices // self.size if self._full_size else -(-indices // self.size)

    def skip_batches(self, count: int) -> int:
        """Returns how many it had, if fewer."""
        wanted, found = count * self.size, 0
        while self._later and wanted - found >= 2 * _AT_ONCE:  # The piece in use is read below.
            found += len(self._later.pop())
        while more := len([*itertools.islice(self.indices, min(wanted - found, _AT_ONCE))]):
            found += more
        return self.count_in(found)


def batches_of(sampler: Any) -> Iterator[Any]:
    """In place of iter(sampler)."""
    is_plain = getattr(type(sampler), "__iter__", None) is BatchSampler.__iter__
    # A BatchSampler asks twice for the end, and the script's own iterator may then start again.
    if is_plain and not hasattr(sampler.sampler, "__next__"):
        return Batches(sampler)
    return iter(cast(Iterable[Any], sampler))


class _Part:
    """Some batches: their indices one after the other, and where each batch starts."""

    def __init__(self, indices: Sequence[Any], starts: Sequence[int] | None) -> None:
        """Without `starts`, each item is a batch as the sampler gave it."""
        self._indices, self._starts = indices, starts

    def __len__(self) -> int:
        return len(self._indices) if self._starts is None else len(self._starts) - 1

    def __getitem__(self, number: int) -> Any:
        if self._starts is None:
            return self._indices[number]
        return [*self._indices[self._starts[number] : self._starts[number + 1]]]


def _packed(indices: list[Any]) -> Sequence[Any]:
    """The dataset has to get each index in the type that the sampler gave."""
    kinds = set(map(type, indices))
    if kinds == {int}:
        try:
            return array.array("q", indices)
        except OverflowError:
            return indices
    is_numpys = len(kinds) == 1 and issubclass(kinds.pop(), np.integer)
    return np.array(indices) if is_numpys else indices  # type: ignore[return-value]


def _part_of(batches: list[Any]) -> _Part:
    if set(map(type, batches)) != {list}:
        return _Part(_packed(batches), None)
    starts = array.array("q", itertools.accumulate(map(len, batches), initial=0))
    return _Part(_packed([*itertools.chain.from_iterable(batches)]), starts)


class Plan:
    """The batches of a pass that the sampler has given so far."""

    def __init__(self, order: Iterator[Any], first: int = 0) -> None:
        """`first` is the number of its first batch."""
        self._order: Iterator[Any] | None = order
        self._parts: list[_Part] = []
        self._firsts: list[int] = []
        self.count = first

    @property
    def is_complete(self) -> bool:
        return self._order is None

    def __contains__(self, number: int) -> bool:
        return bool(self._firsts) and self._firsts[0] <= number < self.count

    def __getitem__(self, number: int) -> Any:
        at = bisect.bisect_right(self._firsts, number) - 1
        return self._parts[at][number - self._firsts[at]]

    def forget_before(self, number: int) -> None:
        spent = max(0, bisect.bisect_right(self._firsts, number) - 1)
        del self._parts[:spent], self._firsts[:spent]

    def extend(self, count: int) -> None:
        """Reads that many more from the sampler, if it has them. One that draws on no generator
        after its first batch may be read to its end."""
        order, end = self._order, self.count + count
        assert order is not None
        if type(order) is Batches and not self._parts:
            whole = _whole_order(order, count * order.size)
            if whole is not None:
                self._add_rows(order, whole)
                self._order = None
                return
        while self.count < end and self._order is not None:
            before, size = self.count, order.size if type(order) is Batches else 16
            wanted = min(end - before, math.ceil(_AT_ONCE / size))
            if type(order) is Batches:
                self._add_rows(order, _packed([*itertools.islice(order.indices, wanted * size)]))
            else:
                self._add(_part_of([*map(copy_of, itertools.islice(order, wanted))]))
            if self.count - before < wanted:
                self._order = None

    def _add_rows(self, order: Batches, indices: Sequence[Any]) -> None:
        end = order.count_in(len(indices)) * order.size
        self._add(_Part(indices, range(0, end + 1, order.size)))

    def _add(self, part: _Part) -> None:
        if len(part):
            self._parts.append(part)
            self._firsts.append(self.count)
            self.count += len(part)


def _whole_order(batches: Batches, wanted: int) -> Sequence[int] | None:
    """All of the sampler's indices, where there is a faster way than asking for each."""
    sampler = batches.batches.sampler
    if type(sampler) is SequentialSampler:
        return range(len(sampler.data_source))
    if _is_shuffle(sampler) and (sampler.generator is None or len(sampler) < wanted):
        return _shuffled(len(sampler), sampler.generator)
    # Such as a DistributedSampler's.
    if type(batches.indices) is _LIST and operator.length_hint(batches.indices) < wanted:
        return [*batches.indices]
    return None


def _is_shuffle(sampler: Any) -> bool:
    is_random = type(sampler) is RandomSampler and not sampler.replacement
    return is_random and 0 < len(sampler) == len(sampler.data_source) and _shuffles_as_known()


def _generator_for_pass(own: Any) -> Any:
    return own or torch.Generator().manual_seed(int(torch.empty((), dtype=torch.int64).random_()))


def _shuffled(count: int, own: Any) -> Sequence[int]:
    """A RandomSampler makes a list of its order, and then a second order of which it uses none."""
    order = torch.randperm(count, generator=_generator_for_pass(own))
    if own is not None:
        torch.randperm(count, generator=own)
    return order.numpy().data  # type: ignore[no-any-return]


def _shuffling(sampler: Any, later: list[memoryview]) -> Iterator[int]:
    """As iter(sampler), with the same draws at the same moments, but it makes no list. `later` has
    the pieces of the order that it has yet to begin, the next one last."""
    count, own = len(sampler), sampler.generator
    generator = _generator_for_pass(own)
    order = torch.randperm(count, generator=generator).numpy().data
    later += (order[at : at + _AT_ONCE] for at in reversed(range(0, count, _AT_ONCE)))
    while later:
        yield from later.pop()
    if (rest := len(sampler) % count) or own is not None:  # The dataset may have grown.
        yield from torch.randperm(count, generator=generator)[:rest].tolist()


@functools.cache
def _shuffles_as_known() -> bool:
    """Whether this version's RandomSampler draws as _shuffled() and _shuffling() do."""

    def trial(shuffle: Any, has_own: bool) -> Any:
        own = torch.Generator().manual_seed(1) if has_own else None
        with torch.random.fork_rng(devices=()):
            return [*shuffle(own)], torch.rand(1, generator=own).item(), torch.rand(1).item()

    try:
        return all(
            trial(lambda own: RandomSampler(range(50), generator=own), has_own)
            == trial(lambda own: _shuffling(RandomSampler(range(50), generator=own), []), has_own)
            == trial(lambda own: _shuffled(50, own), has_own)
            for has_own in (False, True)
        )
    except (RuntimeError, TypeError):  # Such as with a GPU as the default device.
        return False
