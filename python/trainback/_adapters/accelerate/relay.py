"""Runs a prepared loader's own iteration over batches that trainback reads for it.

That iteration moves each batch to the device, and reads one ahead to tell `accumulate` which is the
last. It can begin anywhere in a pass: it is given a placeholder as its first batch, and then holds
the next one just as it did there.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from accelerate.data_loader import DataLoaderDispatcher, DataLoaderShard

from trainback._base.shadowing import shadowed
from trainback._core import Error
from trainback._interface.source import Batch
from trainback._sources.batches import begin_hash

OWN_ITERS = {it: it.__iter__ for it in (DataLoaderShard, DataLoaderDispatcher)}


def can_relay(loader: Any) -> bool:
    """Not if one process reads for all."""
    kind = type(loader)
    return kind is DataLoaderShard or (kind in OWN_ITERS and loader.state.num_processes == 1)


class Base(NamedTuple):
    """An open pass over the loader within."""

    fetch: Callable[[], Batch | None]
    mark: Callable[[], Any]  # Called before each read.
    holds_errors: bool = False  # Until their batch is due. Accelerate raises them a batch early.


class _Feed:
    """It does not know the Relay, so that the workers end as soon as that is dropped."""

    def __init__(self) -> None:
        self.ahead: Batch | Exception | None = None
        self.mark: Any = None

    def values(self, base: Base, placeholders: int) -> Iterator[Any]:
        self._read(base)
        placeholder = torch.zeros(1)
        yield from [placeholder] * placeholders
        while self.ahead is not None:
            yield self.ahead.value if isinstance(self.ahead, Batch) else placeholder
            self._read(base)

    def _read(self, base: Base) -> None:
        self.mark = base.mark()
        try:
            self.ahead = base.fetch()
        except Exception as error:
            self.ahead = error if base.holds_errors else None
            if not base.holds_errors:
                raise
        if isinstance(self.ahead, Batch):
            self.ahead.entry = begin_hash(self.ahead)  # Before it goes to the device.


class Relay:
    def __init__(self, loader: Any, open_base: Callable[[], Base], is_resumed: bool) -> None:
        """`open_base` is called where Accelerate would open the loader within."""
        self._feed = feed = _Feed()
        self._batches = OWN_ITERS[type(loader)](loader)
        self.has_ended = False

        def open_feed() -> Iterator[Any]:
            base = open_base()
            for _ in range(0 if is_resumed else loader.skip_batches):
                base.fetch()
            return feed.values(base, loader.skip_batches + 1)

        with (
            shadowed(loader.base_dataloader, {"__iter__": open_feed}),
            shadowed(loader, {"slice_fn": lambda batch, *_, **__: batch}),
        ):
            next(self._batches, None)
        if feed.mark is None:
            raise Error(
                "this version of accelerate opens a prepared loader in a way that trainback cannot "
                "follow; use a version that trainback's docs list as tested"
            )

    @property
    def ahead(self) -> Batch | Exception | None:
        return self._feed.ahead

    @property
    def mark(self) -> Any:
        """From before the batch ahead was read."""
        return self._feed.mark

    def fetch(self) -> Batch | None:
        if isinstance(batch := self.ahead, Exception):
            raise batch
        value = self.advance()
        return batch and dataclasses.replace(batch, value=value)

    def advance(self) -> Any:
        self.has_ended = self.ahead is None
        return next(self._batches, None)
