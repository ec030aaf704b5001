"""Where the rows of a batch came from."""

import contextlib
import copy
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


@dataclass(slots=True)
class Samples:
    """What a batch was collated from, one for each of its records."""

    are_wanted: ClassVar[bool] = False  # Set before workers start, if batches may be narrowed.

    collate: Callable[[list[Any]], Any] | None
    kept: list[Any] | None = None  # From kept_copy().
    dataset: Any = None  # If they can be read again, by `indices`.
    indices: Any = None


def kept_copy(samples: Any) -> list[Any] | None:
    """Call before collating, which may change the samples. None unless they are wanted."""
    if Samples.are_wanted and type(samples) is list:
        with contextlib.suppress(Exception):
            return copy.deepcopy(samples)
    return None
