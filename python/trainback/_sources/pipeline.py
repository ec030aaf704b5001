"""The engine's input pipeline, as an iterable and as a source."""

import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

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

    _run_edition: ClassVar[int] = _core.latest_edition  # Of the run that was opened last.
    _unattached: ClassVar["weakref.WeakSet[Pipeline]"] = weakref.WeakSet()  # To any run's loop.

    def __init__(self, _path: Path, _validation: bool) -> None:
        self._path, self._validation = _path, _validation
        self._last = _core.Records([])
        self._has_moved = False
        self._refusal: _core.Error | None = None
        self._open(Pipeline._run_edition)
        Pipeline._unattached.add(self)

    def _open(self, edition: int) -> None:
        self._edition, self._refusal = edition, None
        try:
            self._opened = _core.Pipeline(self._path, self._validation, edition)
        except _core.Error as refusal:
            # The script may yet open a run of edition 1, so what only a later one refuses can wait.
            try:
                self._opened = _core.Pipeline(self._path, self._validation, 1)
            except _core.Error:
                raise refusal from None
            self._refusal = refusal
        self._fields = self._opened.fields()

    @property
    def _pipeline(self) -> _core.Pipeline:
        if self._refusal:
            raise self._refusal
        return self._opened

    def __iter__(self) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        if self._validation:
            self._pipeline.rewind()
        ended = False
        while not ended:
            batch = self._load()
            ended, self._has_moved = self._pipeline.advance(), True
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
        self._has_moved = True

    def _load(self) -> Batch:
        columns, self._last, entry, failure = self._pipeline.load()
        if failure:
            raise _record_error(failure, self._last)
        value = tuple(
            np.frombuffer(column, dtype).reshape(len(self._last), *shape)
            for column, (dtype, shape) in zip(columns, self._fields, strict=True)
        )
        return Batch(value, self._last, entry)


def follow_edition(edition: int) -> None:
    """Has pipelines read as the run that is being opened does. A script makes them before or after
    it opens the run, and gives only some of them to it."""
    Pipeline._run_edition = edition
    for pipeline in [it for it in Pipeline._unattached if it._edition != edition]:
        cursor = pipeline.state_dict() if pipeline._has_moved else None
        pipeline._open(edition)
        if cursor:
            pipeline.load_state_dict(cursor)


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
        Pipeline._unattached.discard(self.data)
        self._ended = False

    def position(self) -> Any:
        return {"ended": self._ended, "cursor": self.data.state_dict()}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        Pipeline._unattached.discard(self.data)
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
