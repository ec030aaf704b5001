"""Sources that cut another's batches into other passes or into other steps, or read ahead of it."""

import copy
from typing import Any

from trainback import _core
from trainback._interface.source import Batch, DataContext, Source


class FixedLengthPasses(Source):
    """Passes of a fixed number of batches, each going on where the last one stopped."""

    def __init__(self, inner: Source, length: int) -> None:
        super().__init__(inner.data)
        self.kind = f"{inner.kind} with steps_per_epoch"
        self._inner, self._length = inner, length
        self._inner_epoch = -1
        self._taken = 0
        self._context: DataContext

    def start(self, epoch: int, context: DataContext) -> None:
        self._context, self._taken = context, 0
        if self._inner_epoch < 0:
            self._start_inner()

    def _start_inner(self) -> None:
        self._inner_epoch += 1
        self._inner.start(self._inner_epoch, self._context)

    def position(self) -> Any:
        return {"taken": self._taken, "epoch": self._inner_epoch, "inner": self._inner.position()}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self._context, self._taken, self._inner_epoch = (
            context,
            position["taken"],
            position["epoch"],
        )
        self._inner.resume(self._inner_epoch, position["inner"], context)

    def fetch(self) -> Batch | None:
        if self._taken == self._length:
            return None
        batch = self._inner.fetch()
        if batch is None and self._taken == 0:
            self._start_inner()
            batch = self._inner.fetch()
        self._taken += batch is not None
        return batch

    def length(self) -> int:
        return self._length

    def settings(self) -> dict[str, str]:
        return {**self._inner.settings(), "steps_per_epoch": str(self._length)}


class Accumulated(Source):
    """Each batch is a list of `size` batches, or of those that are left."""

    def __init__(self, inner: Source, size: int, skipped: int = 0) -> None:
        """A pass leaves out its first `skipped` batches."""
        super().__init__(inner.data)
        self.kind = f"{inner.kind} in groups"
        self._inner, self._size, self._skipped = inner, size, skipped
        self.wanted = size  # Fewer, if the caller knows that the next are the last.

    def start(self, epoch: int, context: DataContext) -> None:
        self._inner.start(epoch, context)
        for _ in range(self._skipped):
            self._inner.skip()

    def position(self) -> Any:
        return self._inner.position()

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self._inner.resume(epoch, position, context)

    def fetch(self) -> Batch | None:
        parts: list[Batch] = []
        while len(parts) < self.wanted and (part := self._inner.fetch()) is not None:
            parts.append(part)
        if not parts:
            return None
        records = _core.Records([])
        for origin in (it for part in parts for it in part.records.origins()):
            records.append(origin.file, origin.index, origin.offset)
        return Batch([part.value for part in parts], records, parts=tuple(parts))

    def length(self) -> int | None:
        inner = self._inner.length()
        return None if inner is None else -((self._skipped - inner) // self._size)

    def settings(self) -> dict[str, str]:
        return {**self._inner.settings(), "the batches in an update": str(self._size)}

    def set_epoch(self, epoch: int) -> None:
        self._inner.set_epoch(epoch)

    def collate_function(self) -> Any:
        return self._inner.collate_function()

    def leave(self) -> None:
        self._inner.leave()


class Lookahead(Source):
    """Reads one batch ahead, to know which is the last. Its position is from before that."""

    def __init__(self, inner: Source) -> None:
        super().__init__(inner.data)
        self.kind = inner.kind
        self._inner = inner
        self._position: Any = None
        self._next: Batch | Exception | None = None

    @property
    def at_end(self) -> bool:
        return self._next is None

    def start(self, epoch: int, context: DataContext) -> None:
        self._inner.start(epoch, context)
        self._look_ahead()

    def position(self) -> Any:
        return self._position

    def settings(self) -> dict[str, str]:
        return self._inner.settings()

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self._inner.resume(epoch, position, context)
        self._look_ahead()

    def _look_ahead(self) -> None:
        self._position = copy.deepcopy(self._inner.position())
        try:
            self._next = self._inner.fetch()
        except Exception as error:  # It belongs to the step that would have had the batch.
            self._next = error

    def fetch(self) -> Batch | None:
        if isinstance(batch := self._next, Exception):
            raise batch
        if batch is not None:
            self._look_ahead()
        return batch

    def collate_function(self) -> Any:
        return self._inner.collate_function()

    def leave(self) -> None:
        self._inner.leave()
