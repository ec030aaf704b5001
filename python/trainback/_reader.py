"""Reads any run, from Python or from the engine, with no framework."""

import os
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from trainback import _core
from trainback._base.arguments import whole_number
from trainback._base.journal import Journal, journal_of
from trainback._base.locations import location
from trainback._base.records import Record, public_record
from trainback._loop.lookup import SlicesOnDisk, snapshot_at
from trainback._loop.progress import NEWEST
from trainback._state import arrays, tree


@dataclass(frozen=True)
class Failure:
    """What ended a run, and the records to blame."""

    kind: str
    step: int
    where: str
    message: str
    records: list[Record]

    @staticmethod
    def _of(it: _core.Failure) -> "Failure":
        return Failure(it.kind, it.step, it.where, it.message, [*map(public_record, it.records)])


class RunReader:
    """A run or a bundle, from open(). It is never changed, and a run may be read as it trains."""

    def __init__(self, _run: _core.RunFolder | _core.Bundle) -> None:
        self._run = _run

    @property
    def snapshots(self) -> list[int]:
        """The steps whose states are saved, ascending."""
        return self._run.snapshots()

    @property
    def environment(self) -> dict[str, str]:
        return self._run.environment()

    @property
    def failure(self) -> Failure | None:
        return None if (found := self._run.failure()) is None else Failure._of(found[0])

    @property
    def past_failures(self) -> list[Failure]:
        """Those that the run has got past, or that a later one has replaced, the oldest first."""
        return [*map(Failure._of, self._run.past_failures())]

    def journal(self, start: int = 0, stop: int | None = None) -> Journal:
        """The steps from `start` up to but without `stop`."""
        end = NEWEST if stop is None else whole_number("stop", stop)
        return journal_of(_core.journal_columns(self._run, whole_number("start", start), end))

    def tensors(self, step: int | None = None) -> dict[str, NDArray[Any]]:
        """Every entry of a snapshot, the newest by default, as read-only arrays by path."""
        state = self._state(step)
        paths = (path for path in state.paths() if path != tree.STRUCTURE)
        return {path: arrays.as_numpy(*state.entry(path)) for path in paths}

    def digest(self, step: int | None = None) -> str:
        """Equal for equal states, whatever their files look like."""
        return self._state(step, SlicesOnDisk(checks_first=True)).digest()

    def _state(self, step: int | None, slices: SlicesOnDisk | None = None) -> _core.State:
        step = max(self.snapshots, default=0) if step is None else whole_number("step", step)
        return snapshot_at(self._run, step, slices)


def open(folder: str | os.PathLike[str]) -> RunReader:
    """Opens a run's folder, or a bundle, for reading. Either may be in a bucket."""
    path = location(folder)
    return RunReader(_core.Bundle(path) if _core.is_file(path) else _core.RunFolder(path))
