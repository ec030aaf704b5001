"""Keeps the death of a DataLoader's worker from failing a step that has its batch already.

Workers read ahead, and PyTorch raises from a SIGCHLD handler wherever the main process happens to
be. Here it raises only while a batch is awaited, and each worker shows what it is reading.
"""

import contextlib
import multiprocessing.connection
import signal
from typing import Any, NamedTuple

import torch

from trainback._adapters.torch.private_api import QuietLoader


class Reading(NamedTuple):
    """What a worker was reading when it died."""

    number: int  # Of the batch in its pass, or -1 between batches.
    pass_key: int  # Tells that batch from one of the same number in another pass.
    row: int  # Or -1 if it was not at one sample.


class WorkerStatus:
    """A Reading for each worker, in memory that outlives it."""

    def __init__(self, workers: int) -> None:
        self._cells = torch.full((workers, len(Reading._fields)), -1, device="cpu").share_memory_()

    def cells_of(self, worker: int) -> Any:
        return memoryview(self._cells.numpy()[worker])

    def reading(self, worker: int) -> Reading:
        return Reading(*self._cells[worker].tolist())


class SupervisedLoader(QuietLoader):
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
