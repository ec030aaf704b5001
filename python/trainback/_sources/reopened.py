"""Any iterable as a trainer's source, read with the draws that the trainer makes by itself."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from trainback._interface.source import Batch, DataContext, Source
from trainback._sources.iterated import FastForwarded


class _Passes:
    """Opens the data only when a batch is asked for, unless the trainer has opened it."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self.adopted: Iterator[Any] | None = None
        self._has_begun = False

    def open(self) -> None:
        if self.adopted is None and not self._has_begun:
            self.adopted = iter(self._data)

    def __iter__(self) -> Iterator[Any]:
        self._has_begun = False
        return self._batches()

    def _batches(self) -> Iterator[Any]:
        adopted, self.adopted, self._has_begun = self.adopted, None, True
        yield from self._data if adopted is None else adopted


class Reopened(Source):
    """Resumes by reading the pass again."""

    kind = "an iterable with the script's own draws"

    def __init__(self, data: Any, reads_ahead: bool, owners: Sequence[Any]) -> None:
        super().__init__(data)
        self.reads_ahead = reads_ahead
        self._passes = _Passes(data)
        self._inner = FastForwarded(self._passes, owners)
        self._ahead: tuple[Any, Batch | None] | None = None  # With the position before it.

    def adopt(self, iterator: Iterator[Any], read: list[Any]) -> None:
        """The next pass is one that the trainer has opened, and has read these batches of."""
        self._passes.adopted = itertools.chain(read, iterator)

    @property
    def at_end(self) -> bool:
        return self._ahead is not None and self._ahead[1] is None

    def start(self, epoch: int, context: DataContext) -> None:
        self._ahead = None
        self._inner.start(epoch, context)

    def open(self) -> None:
        self._passes.open()

    def position(self) -> Any:
        ahead = self._ahead
        return {"inner": ahead[0] if ahead else self._inner.position(), "ahead": bool(ahead)}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self._ahead = None
        self._inner.resume(epoch, position["inner"], context)
        if position["ahead"]:
            self._read_ahead()

    def _read_ahead(self) -> Batch | None:
        self._ahead = self._inner.position(), self._inner.fetch()
        return self._ahead[1]

    def fetch(self) -> Batch | None:
        if not self.reads_ahead:
            return self._inner.fetch()
        batch = self._ahead[1] if self._ahead else self._read_ahead()
        if batch is not None:
            self._read_ahead()
        return batch

    def leave(self) -> None:
        self._inner.leave()
