"""Data whose batches can be read in any order, so that resuming reads none that was used."""

from typing import Any

from trainback._interface.source import Batch, DataContext, Source


class Indexed(Source):
    """A pass is a plan, made at its start, and a count of the batches taken from it."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.epoch = 0
        self.taken = 0
        self._start: Any = None

    def carried_state(self, context: DataContext) -> Any:
        """What the order of the next pass depends on, beside the epoch."""

    def set_carried_state(self, state: Any, context: DataContext) -> None:
        """Takes what carried_state() gave."""

    def plan(self, context: DataContext) -> None:
        """Decides the order of the pass."""

    def has(self, number: int) -> bool:
        raise NotImplementedError

    def read(self, number: int) -> Batch:
        raise NotImplementedError

    def start(self, epoch: int, context: DataContext) -> None:
        self.epoch, self.taken, self._start = epoch, 0, self.carried_state(context)
        self.plan(context)

    def position(self) -> Any:
        return {"taken": self.taken, "start": self._start}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self.epoch, self.taken, self._start = epoch, position["taken"], position["start"]
        self.set_carried_state(self._start, context)
        self.plan(context)

    def fetch(self) -> Batch | None:
        if not self.has(self.taken):
            return None
        batch = self.read(self.taken)
        self.taken += 1
        return batch

    def skip(self) -> bool:
        self.leave()  # Workers read ahead from the old position.
        found = self.has(self.taken)
        self.taken += found
        return found
