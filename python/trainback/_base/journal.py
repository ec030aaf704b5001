"""A run's steps, held as arrays and shown as entries."""

import bisect
import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from trainback._core import Error

_MADE_AT_ONCE = 4096
_MOST_SHOWN = 8


@dataclass(frozen=True)
class JournalEntry:
    """One step. Two runs that took it alike have equal entries."""

    step: int
    loss: float | None
    metrics: dict[str, float]
    data: int  # Hashes of the batch, of the generators, and of a sample of the weights.
    rng: int
    update: int


class _Columns:
    """Each step has the number of a list of names, and as many of the values as that has names."""

    def __init__(self, arrays: tuple[Any, ...]) -> None:
        self.steps, self.losses, self.has_loss, hashes, self.lists, self.values, names = arrays
        self.hashes = hashes.reshape(-1, 3)
        self.names: list[list[str]] = names
        self.starts = np.zeros(len(self.steps) + 1, np.int64)  # Of each step's values.
        np.cumsum(np.array([*map(len, names)], np.int32)[self.lists], out=self.starts[1:])

    def entries(self, rows: slice) -> Iterator[JournalEntry]:
        columns = self.steps, self.losses, self.has_loss, self.hashes, self.lists, self.starts[:-1]
        for step, loss, has_loss, hashes, number, start in zip(
            *(it[rows].tolist() for it in columns), strict=True
        ):
            names = self.names[number]
            metrics = zip(names, self.values[start : start + len(names)].tolist(), strict=True)
            yield JournalEntry(step, loss if has_loss else None, dict(metrics), *hashes)


class Journal(Sequence[JournalEntry]):
    """A JournalEntry for each step, made when it is asked for, and the same numbers as arrays."""

    __module__ = "trainback"

    def __init__(self, _columns: _Columns, _rows: range) -> None:
        self._columns, self._rows = _columns, _rows

    @property
    def steps(self) -> NDArray[np.int64]:
        return np.asarray(self._columns.steps[_slice_of(self._rows)])

    @property
    def losses(self) -> NDArray[np.float64]:
        """NaN for a step that logged none."""
        return np.asarray(self._columns.losses[_slice_of(self._rows)])

    @property
    def names(self) -> list[str]:
        """Those of the other values that these steps have logged."""
        numbers = np.unique(self._columns.lists[_slice_of(self._rows)])
        return sorted({name for it in numbers for name in self._columns.names[it]})

    def metric(self, name: str) -> NDArray[np.float64]:
        """That value at each step, and NaN where it was not logged."""
        columns, rows = self._columns, _slice_of(self._rows)
        places = np.array([_place_in(it, name) for it in columns.names], np.int32)
        if not (places >= 0).any():
            logged = ", ".join(self.names) or "no other value"
            raise Error(f"the journal has no {name!r}; beside the losses it has {logged}")
        places = places[columns.lists[rows]]
        found = columns.values.take(columns.starts[:-1][rows] + places, mode="clip")
        found[places < 0] = np.nan
        return np.asarray(found)

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> JournalEntry: ...
    @overload
    def __getitem__(self, index: slice) -> "Journal": ...
    def __getitem__(self, index: int | slice) -> "JournalEntry | Journal":
        if isinstance(index, slice):
            return Journal(self._columns, self._rows[index])
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"the journal has {len(self)} entries, and so none at {index}")
        return next(self._columns.entries(slice(row := self._rows[index], row + 1)))

    def __iter__(self) -> Iterator[JournalEntry]:
        for start in range(0, len(self), _MADE_AT_ONCE):
            yield from self._columns.entries(_slice_of(self._rows[start : start + _MADE_AT_ONCE]))

    def __reversed__(self) -> Iterator[JournalEntry]:
        return iter(self[::-1])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Journal | list):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __add__(self, other: Sequence[JournalEntry]) -> list[JournalEntry]:
        return [*self, *other]

    def __radd__(self, other: Sequence[JournalEntry]) -> list[JournalEntry]:
        return [*other, *self]

    def __repr__(self) -> str:
        more = [f"and {len(self) - _MOST_SHOWN} more"] if len(self) > _MOST_SHOWN else []
        return f"[{', '.join([*map(repr, itertools.islice(self, _MOST_SHOWN)), *more])}]"


def journal_of(arrays: tuple[Any, ...]) -> Journal:
    """From what _core.journal_columns() gives."""
    return Journal(columns := _Columns(arrays), range(len(columns.steps)))


def _slice_of(rows: range) -> slice:
    return slice(rows.start, None if rows.stop < 0 else rows.stop, rows.step) if rows else slice(0)


def _place_in(names: list[str], name: str) -> int:
    """They are sorted."""
    at = bisect.bisect_left(names, name)
    return at if names[at : at + 1] == [name] else -1
