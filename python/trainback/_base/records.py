"""Where the rows of a batch came from."""

import operator
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from trainback import _core

NO_RECORDS = _core.Records([])


@dataclass(frozen=True)
class Record:
    """Where a row of a batch came from."""

    file: str  # Empty for a sample that has only an index.
    index: int
    offset: int  # In bytes, or -1 if unknown.


def public_record(origin: _core.RecordOrigin) -> Record:
    return Record(os.fsdecode(origin.file), origin.index, origin.offset)


def records_at(indices: Iterable[Any]) -> _core.Records:
    """No records if the indices are not integers, as a dataset's keys need not be."""
    try:
        if type(indices) is list and indices and type(indices[0]) is int:
            return _core.Records(indices)
        return _core.Records([operator.index(index) for index in indices])
    except TypeError:
        return NO_RECORDS


def places_in_stream(first: int, count: int) -> _core.Records:
    """For samples that have no index. They are counted from the start of their pass."""
    records = _core.Records([])
    for place in range(first, first + count):
        records.append(b"stream", place, -1)
    return records


@dataclass(slots=True)
class Samples:
    """What a batch was collated from, one for each of its records."""

    are_wanted: ClassVar[bool] = False  # Set before workers start, if batches may be narrowed.

    collate: Callable[[list[Any]], Any] | None
    kept: list[Any] | None = None  # Copies from before they were collated.
    dataset: Any = None  # If they can be read again, by `indices`.
    indices: Any = None
