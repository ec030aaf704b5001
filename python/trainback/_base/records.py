"""Where the rows of a batch came from."""

import operator
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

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
