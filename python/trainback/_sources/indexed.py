"""Data whose batches can be read in any order, so that resuming reads none that was used."""

from typing import Any

from trainback._sources.source import Batch, Source, Surroundings


class Indexed(Source):
    """A pass is a plan, made at its start, and a count of the batches taken from it."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.epoch = 0
        self.taken = 0
        self._mark: Any = None

    def mark(self, around: Surroundings) -> Any:
        """What the next plan depends on, beside the epoch."""

    def rewind(self, mark: Any, around: Surroundings) -> None:
        """Puts that back."""

    def plan(self, around: Surroundings) -> None:
        """Decides the order of the pass."""

    def has(self, number: int) -> bool:
        raise NotImplementedError

    def read(self, number: int) -> Batch:
        raise NotImplementedError

    def start(self, epoch: int, around: Surroundings) -> None:
        self.epoch, self.taken, self._mark = epoch, 0, self.mark(around)
        self.plan(around)

    def position(self) -> Any:
        return {"taken": self.taken, "start": self._mark}

    def resume(self, epoch: int, position: Any, around: Surroundings) -> None:
        self.epoch, self.taken, self._mark = epoch, position["taken"], position["start"]
        self.rewind(self._mark, around)
        self.plan(around)

    def fetch(self) -> Batch | None:
        if not self.has(self.taken):
            return None
        batch = self.read(self.taken)
        self.taken += 1
        return batch

    def skip(self) -> bool:
        self.leave()  # Workers read ahead from the old place.
        found = self.has(self.taken)
        self.taken += found
        return found
