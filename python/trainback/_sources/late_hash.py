"""The hash of a batch that has parts on a device. Those are digested there, and read later."""

from collections.abc import Callable
from typing import Any

from trainback import _core
from trainback._interface.late import Late, when_ready
from trainback._state import arrays

_WORD = 2**64


class UnreadEntry(_core.JournalEntry):
    """It has the cursor, and `whole` will have the data too."""

    def __init__(self, cursor: int, whole: Late[_core.JournalEntry]) -> None:
        super().__init__()
        self.data, self.cursor, self.whole = _core.unread_data, cursor, whole


def begin(
    value: Any, records: _core.Records, buffers_of: Callable[[Any], list[Any]]
) -> _core.JournalEntry:
    digests = []

    def on_host(part: Any) -> list[Any]:
        if (reader := arrays.reader_of(part)) is None:
            return buffers_of(part)
        has_rows = tuple(part.shape[:1]) == (len(records),)
        digests.append(reader.digest(part, len(records) if has_rows else 1))
        return []

    entry = _core.hash_batch(value, records, on_host)
    if not digests:
        return entry

    def add(read: list[Any]) -> _core.JournalEntry:
        # Both sums are linear in each record's hash, so a single changed record is still found.
        own = _core.hash_batch(read, records, buffers_of).data
        entry.data = (entry.data[0] + own[0]) % _WORD, (entry.data[1] + own[1]) % _WORD
        return entry

    whole = when_ready(digests, add)
    assert isinstance(whole, Late)
    return UnreadEntry(entry.cursor, whole)


def whole_of(entry: _core.JournalEntry) -> _core.JournalEntry | Late[_core.JournalEntry]:
    return entry.whole if type(entry) is UnreadEntry else entry


def completed(entry: _core.JournalEntry) -> _core.JournalEntry:
    """Waits for the device if need be."""
    return entry.whole.value() if type(entry) is UnreadEntry else entry
