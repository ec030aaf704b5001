"""What is known so far of the step under way."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from trainback import _core
from trainback._base.records import NO_RECORDS
from trainback._interface.late import Late, when_ready
from trainback._interface.source import Batch
from trainback._sources.late_hash import UnreadEntry, completed, whole_of
from trainback._sources.subsets import records_of

_MOST_RECORDS, _MOST_UNNAMED = 1 << 14, 256  # Of a step with many batches.
UNREAD = _core.JournalEntry()  # The entry of a step that has no batch yet.


@dataclass(slots=True)
class Step:
    epoch: int = 0  # Of its pass.
    records: _core.Records = NO_RECORDS  # They may be known before the batch is read.
    batch: Batch | None = None
    entry: _core.JournalEntry = UNREAD
    all_records: _core.Records | None = None  # If it has more batches than that first one.
    late_loss: Late[float] | None = None
    find_flawed: Callable[[], Batch | None] | None = None  # Among its batches, for a NaN.
    late_hashes: tuple[Any, ...] = ()  # Of its batches, once one of them is unread.
    unnamed: tuple[Callable[[], _core.Records], ...] = ()  # Find those of its further batches.
    rewound: int = 0  # The hash of the state before it, once that has been put together.

    def add(self, batch: Batch, hashes: _core.JournalEntry) -> None:
        assert self.batch
        records = self.all_records or _core.Records([])
        parts = *(self.late_hashes or [whole_of(self.entry)]), whole_of(hashes)
        entry = when_ready(parts, functools.partial(functools.reduce, _joined))
        if isinstance(entry, Late):
            self.late_hashes = parts
            entry = UnreadEntry(_core.mix(self.entry.cursor, hashes.cursor), entry)
        is_full = len(records) >= _MOST_RECORDS
        for each in () if is_full else (batch,) if self.all_records else (self.batch, batch):
            for origin in each.records.origins():
                records.append(origin.file, origin.index, origin.offset)
        self.entry, self.records, self.all_records = entry, records, records
        if batch.find_records and len(self.unnamed) < _MOST_UNNAMED:
            self.unnamed += (batch.find_records,)

    def name_records(self) -> None:
        """Adds those of the batches that name them only on demand."""
        if self.batch:
            self.batch.name_records()
            first = self.all_records or self.batch.records
            parts, self.unnamed = (first, *(find() for find in self.unnamed)), ()
            self.records = records_of([it for part in parts for it in part.origins()])
            self.all_records = self.records

    def clear(self) -> None:
        self.batch, self.entry, self.records, self.all_records = None, UNREAD, NO_RECORDS, None
        self.late_loss, self.find_flawed, self.late_hashes, self.unnamed = None, None, (), ()
        self.rewound = 0

    def read_hashes(self) -> None:
        """Waits for those that a device has yet to deliver."""
        loss, self.entry = self.entry.loss, completed(self.entry)
        self.entry.loss = loss
        if self.batch and self.batch.entry:
            self.batch.entry = completed(self.batch.entry)


@dataclass(slots=True)
class Boundary:
    """How the last step, or the start of the pass, has left the generators and the weights."""

    generators: list[tuple[Callable[[], int], int]] = field(default_factory=list)  # Hashed ones.
    rng: int = 0  # Their hash, as in the journal.
    number: int = 0  # Of the next batch.
    # Those of the last step, if it was in this pass.
    batch: Batch | None = None
    update: int | Late[int] | None = None

    def hash_generators(self) -> int:
        return _core.hash_fingerprints(self.generators)

    def has_drawn(self) -> bool:
        return self.hash_generators() != self.rng


def _joined(first: _core.JournalEntry, second: _core.JournalEntry) -> _core.JournalEntry:
    entry = _core.JournalEntry()
    sums = [_core.mix(*it) for it in zip(first.data, second.data, strict=True)]
    entry.data, entry.cursor = (sums[0], sums[1]), _core.mix(first.cursor, second.cursor)
    return entry


def entry_from(
    hashes: _core.JournalEntry,
    rng: int,
    update: int | Late[int],
    loss: float | Late[float] | None,
    metrics: dict[str, float | Late[float]],
) -> _core.JournalEntry | Late[_core.JournalEntry]:
    """Fills in the entry that has the batch's hashes."""

    def fill(values: list[Any]) -> _core.JournalEntry:
        entry: _core.JournalEntry = values[0]
        entry.rng, (entry.update, entry.loss, *numbers) = rng, values[1:]
        entry.metrics = dict(zip(metrics, numbers, strict=True))
        return entry

    return when_ready([whole_of(hashes), update, loss, *metrics.values()], fill)


def facts_of(batch: Batch, entry: _core.JournalEntry, epoch: int) -> dict[str, Any]:
    """What a kept batch needs beside it, to stand in for the data in its step."""
    origins = [(it.file, it.index, it.offset) for it in batch.records.origins()]
    return {
        "epoch": epoch,
        "files": b"\0".join(file for file, _, _ in origins),
        "places": [number for _, *numbers in origins for number in numbers],
        # Not every batch comes back as the same types, and some are hashed as their files were.
        "hashes": [*entry.data, entry.cursor],
    }
