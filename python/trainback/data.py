"""The engine's input pipeline as NumPy batches, for any framework.

Its place is a small cursor, restored at the same cost at any step, and a record that it cannot use
is named with its file, index and offset.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainback import _core
from trainback._failures import Blame, blamed
from trainback._reader import Record
from trainback._sources.source import Batch
from trainback._state import arrays

__all__ = ["Pipeline", "RecordError", "from_run_file"]


class RecordError(ValueError):
    """A record is corrupt, lacks a field, or has the wrong shape."""

    records: list[Record]


class Pipeline:
    """Made by from_run_file(). Each iteration gives the (input, target) batches of one epoch, or
    the rest of one that was left unfinished. Validation data always starts from its beginning."""

    def __init__(self, _pipeline: _core.Pipeline, _validation: bool) -> None:
        self._pipeline = _pipeline
        self._fields = self._pipeline.fields()
        self._validation = _validation
        self._last = _core.Records([])

    def __iter__(self) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        if self._validation:
            self._pipeline.rewind()
        ended = False
        while not ended:
            batch = self._load()
            ended = self._pipeline.advance()
            yield batch.value

    @property
    def records(self) -> list[Record]:
        """Where each row of the last batch came from."""
        return [*map(Record._of, self._last.origins())]

    def state_dict(self) -> dict[str, NDArray[Any]]:
        state = self._pipeline.save()
        return {path: arrays.as_numpy(*state.entry(path)) for path in state.paths()}

    def load_state_dict(self, saved: Mapping[str, NDArray[Any]], /) -> None:
        state = _core.State()
        for path, array in saved.items():
            state.lend(path, array.dtype.name, array.shape, np.asarray(array, order="C"), False)
        self._pipeline.restore(state)

    def _load(self) -> Batch:
        columns, self._last, entry, failure = self._pipeline.load()
        if failure:
            raise _record_error(failure, self._last)
        value = tuple(
            np.frombuffer(column, dtype).reshape(len(self._last), *shape)
            for column, (dtype, shape) in zip(columns, self._fields, strict=True)
        )
        return Batch(value, self._last, entry)

    def _example(self) -> tuple[NDArray[Any], ...]:
        return tuple(np.zeros((1, *shape), dtype) for dtype, shape in self._fields)


def _record_error(failure: _core.Failure, batch: _core.Records) -> Exception:
    error = RecordError(f"{failure.where}: {failure.message} ({failure.records[0]})")
    error.records = [*map(Record._of, failure.records)]
    rows = [row for row, it in enumerate(batch.origins()) if Record._of(it) in error.records]
    compared = failure.expected, failure.actual
    return blamed(
        error, Blame(failure.kind, failure.where, failure.message, rows, batch, *compared)
    )


def from_run_file(path: str | os.PathLike[str], *, validation: bool = False) -> Pipeline:
    """The pipeline of a run file: its `seed`, its `[data]`, and `input` and `target` in `[model]`.

    With `validation`, the files of `[validation]`, with nothing shuffled or random.
    """
    return Pipeline(_core.Pipeline(Path(path).absolute(), validation), validation)
