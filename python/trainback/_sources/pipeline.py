"""The engine's input pipeline, as an iterable and as a source."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainback import _core
from trainback._base.errors import Blame, blamed
from trainback._base.records import Record, public_record
from trainback._interface.source import Batch, DataContext, Source
from trainback._state import arrays


class RecordError(ValueError):
    """A record is corrupt, lacks a field, or has the wrong shape."""

    __module__ = "trainback.data"

    records: list[Record]


class Pipeline:
    """Made by from_run_file(). Each iteration gives the (input, target) batches of one epoch, or
    the rest of one that was left unfinished. Validation data always starts from its beginning."""

    __module__ = "trainback.data"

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
        return [*map(public_record, self._last.origins())]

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


def example_batch(pipeline: Pipeline) -> tuple[NDArray[Any], ...]:
    """One row of zeros, with the pipeline's shapes and types."""
    return tuple(np.zeros((1, *shape), dtype) for dtype, shape in pipeline._fields)


def _record_error(failure: _core.Failure, batch: _core.Records) -> Exception:
    error = RecordError(f"{failure.where}: {failure.message} ({failure.records[0]})")
    error.records = [*map(public_record, failure.records)]
    rows = [row for row, it in enumerate(batch.origins()) if public_record(it) in error.records]
    compared = failure.expected, failure.actual
    return blamed(
        error, Blame(failure.kind, failure.where, failure.message, rows, batch, *compared)
    )


class PipelineSource(Source):
    kind = "a trainback.data pipeline"
    data: Pipeline

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        self._ended = False  # The cursor is already at the start of the next epoch.

    def start(self, epoch: int, context: DataContext) -> None:
        self._ended = False

    def position(self) -> Any:
        return {"ended": self._ended, "cursor": self.data.state_dict()}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self.data.load_state_dict(position["cursor"])
        self._ended = position["ended"]

    def fetch(self) -> Batch | None:
        if self._ended:
            return None
        batch = self.data._load()
        self._ended = self.data._pipeline.advance()
        return batch

    def skip(self) -> bool:
        if self._ended:
            return False
        self._ended = self.data._pipeline.advance()
        return True
