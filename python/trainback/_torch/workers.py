"""Keeps the death of a DataLoader's worker from failing a step that has its batch already.

Workers read ahead, and PyTorch raises from a SIGCHLD handler wherever the main process happens to
be. Here it raises only while a batch is awaited, and each worker shows what it is reading.
"""

import contextlib
import multiprocessing.connection
import signal
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils import signal_handling
from torch.utils.data.dataloader import DataLoader, _MultiProcessingDataLoaderIter


class Reading(NamedTuple):
    """What a worker was at when it died."""

    number: int  # Of the batch in its pass, or -1 between batches.
    ticket: int  # Tells that batch from one of the same number in another pass.
    row: int  # Or -1 if it was not at one sample.


class Board:
    """A Reading for each worker, in memory that outlives it."""

    def __init__(self, workers: int) -> None:
        self._cells = torch.full((workers, len(Reading._fields)), -1, device="cpu").share_memory_()

    def line(self, worker: int) -> Any:
        return memoryview(self._cells.numpy()[worker])

    def reading(self, worker: int) -> Reading:
        return Reading(*self._cells[worker].tolist())


class _Iterator(_MultiProcessingDataLoaderIter):  # type: ignore[misc]
    _worker_pids_set: bool

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        self._heed_deaths(False)
        super()._reset(loader, first_iter)

    def __next__(self) -> Any:
        # Polling alone would wait for ever for the rest of a message that was cut short.
        self._heed_deaths(not self._shutdown)
        try:
            signal_handling._error_if_any_worker_fails()
            return super().__next__()
        finally:
            self._heed_deaths(False)

    def _heed_deaths(self, heed: bool) -> None:
        if heed and not self._worker_pids_set:
            signal_handling._set_worker_pids(id(self), tuple(it.pid for it in self._workers))
        elif self._worker_pids_set and not heed:
            signal_handling._remove_worker_pids(id(self))
        self._worker_pids_set = heed


class PatientLoader(DataLoader):  # type: ignore[misc]
    workers: Any = ()  # The processes that it started last.

    def _get_iterator(self) -> Any:
        if self.num_workers == 0:
            return super()._get_iterator()
        self.check_worker_number_rationality()
        iterator = _Iterator(self)
        self.workers = iterator._workers
        return iterator

    def deaths(self) -> dict[int, str]:
        """Each worker that ended unasked, and how."""
        # The connection to a dying process breaks just before it can be seen to be dead.
        multiprocessing.connection.wait([it.sentinel for it in self.workers], timeout=1)
        for worker in self.workers:
            worker.join(0.05)
        codes = {number: it.exitcode for number, it in enumerate(self.workers)}
        return {number: _described(code) for number, code in codes.items() if code}


def _described(exit_code: int) -> str:
    with contextlib.suppress(ValueError):
        return f"it died of {signal.Signals(-exit_code).name}"
    return f"it exited with code {exit_code}"
