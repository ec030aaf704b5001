"""Reads any run, from Python or from the engine, with no framework."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from trainback import _core
from trainback._lookup import snapshot_at
from trainback._place import NEWEST
from trainback._state import arrays, tree


@dataclass(frozen=True)
class Record:
    file: str  # Empty for a sample that has only an index.
    index: int
    offset: int  # In bytes, or -1 if unknown.

    @staticmethod
    def _of(origin: _core.RecordOrigin) -> "Record":
        return Record(os.fsdecode(origin.file), origin.index, origin.offset)


@dataclass(frozen=True)
class Failure:
    kind: str
    step: int
    where: str
    message: str
    records: list[Record]


@dataclass(frozen=True)
class JournalEntry:
    step: int
    loss: float | None
    metrics: dict[str, float]
    data: int  # These three are hashes.
    rng: int
    update: int


class RunReader:
    """A run on disk. It may be read while it is recorded, and nothing here changes it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._run = _core.RunFolder(Path(folder).absolute())

    @property
    def snapshots(self) -> list[int]:
        """The steps whose states are saved, ascending."""
        return self._run.snapshots()

    @property
    def environment(self) -> dict[str, str]:
        return self._run.environment()

    @property
    def failure(self) -> Failure | None:
        if (found := self._run.failure()) is None:
            return None
        it = found[0]
        return Failure(it.kind, it.step, it.where, it.message, [*map(Record._of, it.records)])

    def journal(self, start: int = 0, stop: int | None = None) -> list[JournalEntry]:
        steps = self._run.journal(max(start, 0), NEWEST if stop is None else stop)
        return [
            JournalEntry(step, it.loss, it.metrics, it.data[0], it.rng, it.update)
            for step, it in steps.items()
        ]

    def tensors(self, step: int | None = None) -> dict[str, NDArray[Any]]:
        """Every entry of a snapshot, the newest by default, as read-only arrays by path."""
        state = self._state(step)
        paths = (path for path in state.paths() if path != tree.STRUCTURE)
        return {path: arrays.as_numpy(*state.entry(path)) for path in paths}

    def digest(self, step: int | None = None) -> str:
        return self._state(step).digest()

    def _state(self, step: int | None) -> _core.State:
        return snapshot_at(self._run, max(self.snapshots, default=0) if step is None else step)


def open(folder: str | os.PathLike[str]) -> RunReader:
    """Opens a run for reading."""
    return RunReader(folder)
