"""A list, a range or an array of batches."""

from typing import Any

from trainback._core import Error
from trainback._interface.source import OTHER_BATCHES, Batch, DataContext, Source
from trainback._sources.batches import hash_batch
from trainback._sources.indexed import Indexed
from trainback._state import arrays, tree


class Listed(Indexed):
    """A script that draws each epoch's batches, as by `randperm(n).split(size)`, draws other ones
    after a resume, when its generators are not yet restored. Those are saved by value."""

    kind = "a list of batches"

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self._batches = data
        self._sample: list[Any] = []
        self._sample_before: list[Any] = []

    def plan(self, context: DataContext) -> None:
        self._batches, self.restores_data = self.data, False
        self._sample_before, self._sample = self._sample, self._take_sample()

    def _take_sample(self) -> list[Any]:
        count = len(self._batches)
        places = [0, count // 3, count // 2, count - 1] if count else []
        return [hash_batch(self.read(place)).data for place in places]

    def follow_draws(self, previous: Source | None) -> None:
        before = self._sample_before if previous is self else getattr(previous, "_sample", None)
        self.restores_data = before != self._sample and _can_be_stored(self.data)

    def position(self) -> Any:
        batches = self._batches if self.restores_data else None
        return {**super().position(), "batches": batches, "sample": self._sample}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        super().resume(epoch, position, context)
        compared = 1 if type(self.data) is range else None  # A longer range is just more steps.
        if (batches := position["batches"]) is not None:
            self._batches, self.restores_data, self._sample = batches, True, position["sample"]
            # Into the script's own object too, which the next epoch may shuffle further.
            if type(self.data) is type(batches) is list:
                self.data[:] = batches
            else:
                arrays.assign(self.data, batches)
        elif self._sample[:compared] != position["sample"][:compared]:
            context.changes.append(OTHER_BATCHES)

    def resume_resized(self, epoch: int, position: Any, context: DataContext) -> None:
        only_counts_steps = type(self.data) is range
        (self.resume if only_counts_steps else super().resume_resized)(epoch, position, context)

    def carries_state(self) -> bool:
        """A list that the script shuffles in place does. That shows only from its second pass."""
        if type(self.data) in (range, tuple):
            return False
        samples = (self._sample_before or self._sample, self._take_sample())
        return self.epoch == 0 or any(it != self._sample for it in samples)

    def is_used_up(self) -> bool:
        return not self.has(self.taken)

    def has(self, number: int) -> bool:
        return number < len(self._batches)

    def read(self, number: int) -> Batch:
        return Batch(self._batches[number])


def _can_be_stored(batches: Any) -> bool:
    try:
        tree.encode({"batches": batches})
    except Error:
        return False
    return True
