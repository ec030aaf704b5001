"""What is known so far of the step under way."""

from dataclasses import dataclass
from typing import Any

from trainback import _core
from trainback._base.records import NO_RECORDS
from trainback._interface.source import Batch

UNREAD = _core.JournalEntry()  # The entry of a step that has no batch yet.


@dataclass(slots=True)
class Step:
    epoch: int = 0  # Of its pass.
    records: _core.Records = NO_RECORDS  # They may be known before the batch is read.
    batch: Batch | None = None
    entry: _core.JournalEntry = UNREAD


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
