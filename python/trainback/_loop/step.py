"""What is known so far of the step under way."""

from dataclasses import dataclass
from typing import Any

from trainback import _core
from trainback._base.records import NO_RECORDS
from trainback._interface.source import Batch

_MOST_RECORDS = 1 << 14  # Of a step with many batches.
UNREAD = _core.JournalEntry()  # The entry of a step that has no batch yet.


@dataclass(slots=True)
class Step:
    epoch: int = 0  # Of its pass.
    records: _core.Records = NO_RECORDS  # They may be known before the batch is read.
    batch: Batch | None = None
    entry: _core.JournalEntry = UNREAD
    all_records: _core.Records | None = None  # If it has more batches than that first one.

    def add(self, batch: Batch, hashes: _core.JournalEntry) -> None:
        assert self.batch
        entry, records = _core.JournalEntry(), self.all_records or _core.Records([])
        sums = [_core.mix(*it) for it in zip(self.entry.data, hashes.data, strict=True)]
        entry.data, entry.cursor = (sums[0], sums[1]), _core.mix(self.entry.cursor, hashes.cursor)
        is_full = len(records) >= _MOST_RECORDS
        for each in () if is_full else (batch,) if self.all_records else (self.batch, batch):
            for origin in each.records.origins():
                records.append(origin.file, origin.index, origin.offset)
        self.entry, self.records, self.all_records = entry, records, records

    def clear(self) -> None:
        self.batch, self.entry, self.records, self.all_records = None, UNREAD, NO_RECORDS, None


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
