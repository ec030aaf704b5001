"""A list, a range or an array of batches."""

from typing import Any

import numpy as np

from trainback._frameworks import is_a
from trainback._sources.contents import hash_batch, storable
from trainback._sources.indexed import Indexed
from trainback._sources.source import OTHER_BATCHES, Batch, Source, Surroundings

_MOST_BATCHES_KEPT = 1 << 15
_MOST_BYTES_KEPT = 64 << 20


class Listed(Indexed):
    """A script that draws each epoch's batches, as by `randperm(n).split(size)`, draws other ones
    after a resume, when its generators are not yet restored. Those are saved by value."""

    kind = "a list of batches"

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self._batches = data
        self._sample: list[Any] = []
        self._sample_before: list[Any] = []

    def plan(self, around: Surroundings) -> None:
        self._batches, self.restores_data = self.data, False
        self._sample_before, self._sample = self._sample, self._take_sample()

    def _take_sample(self) -> list[Any]:
        count = len(self._batches)
        places = [0, count // 3, count // 2, count - 1] if count else []
        return [hash_batch(self.read(place)).data for place in places]

    def follow_draws(self, previous: Source) -> None:
        before = self._sample_before if previous is self else getattr(previous, "_sample", None)
        is_new = before != self._sample and len(self.data) <= _MOST_BATCHES_KEPT
        self.restores_data = is_new and storable(self.data, _MOST_BYTES_KEPT) is not None

    def position(self) -> Any:
        batches = self._batches if self.restores_data else None
        return {**super().position(), "batches": batches, "sample": self._sample}

    def resume(self, epoch: int, position: Any, around: Surroundings) -> None:
        super().resume(epoch, position, around)
        compared = 1 if type(self.data) is range else None  # A longer range is just more steps.
        if (batches := position["batches"]) is not None:
            self._batches, self.restores_data, self._sample = batches, True, position["sample"]
            if _can_take(self.data, batches):  # The next epoch may shuffle it further.
                self.data[:] = batches
        elif self._sample[:compared] != position["sample"][:compared]:
            around.changes.append(OTHER_BATCHES)

    def resume_resized(self, epoch: int, position: Any, around: Surroundings) -> None:
        only_counts_steps = type(self.data) is range
        (self.resume if only_counts_steps else super().resume_resized)(epoch, position, around)

    def is_used_up(self) -> bool:
        return not self.has(self.taken)

    def has(self, number: int) -> bool:
        return number < len(self._batches)

    def read(self, number: int) -> Batch:
        return Batch(self._batches[number])


def _can_take(live: Any, saved: Any) -> bool:
    if type(live) is not type(saved):
        return False
    if isinstance(live, np.ndarray):
        return live.flags.writeable and live.shape == saved.shape
    return live.shape == saved.shape if is_a(live, "torch", "Tensor") else type(live) is list
