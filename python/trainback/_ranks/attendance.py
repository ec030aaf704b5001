"""Finds which ranks have not come, where no connection to them can tell: as in joining."""

import contextlib
import functools
import time
from typing import Any

from trainback._failures import RankEnded
from trainback._notes import note
from trainback._ranks.deadline import TICK_SECONDS, Deadline, named
from trainback._ranks.workers import Workers

_QUIET_SECONDS = 20  # A longer wait is announced.
_ROLL_CALL_SECONDS = 3


class Attendance:
    def __init__(self, store: Any, rank: int, size: int, workers: Workers) -> None:
        self._store, self._rank, self._size, self._workers = store, rank, size, workers

    def wait_for_everyone(self, deadline: Deadline) -> None:
        start, told = time.monotonic(), False
        absent = self._others()
        look = functools.partial(self._sign, "joined")
        while True:
            call, asked = self._workers.start(look), time.monotonic()
            while not call.wait(TICK_SECONDS):
                deadline.check([0], asked)  # Rank 0 hosts the store, unless torchrun does.
            try:
                if call.result() >= self._size:
                    return
                absent = self._absent("joined", absent) if asked - start > 0.5 else absent
            except RuntimeError as error:
                raise RankEnded(
                    f"the process group's store has gone, and {named(absent)} did not come to "
                    f"{deadline.occasion}"
                ) from error
            if absent:
                deadline.check(absent, start)
            if absent and asked - start > _QUIET_SECONDS and not told:
                note(f"waiting for {named(absent)} to make this Run too")
                told = True
            time.sleep(min(0.002 + (asked - start) / 20, 1))
            look = functools.partial(self._store.add, "joined", 0)

    def roll_call(self) -> list[int]:
        """For when all ranks give up a collective. Those that do not answer have held it up."""
        absent, start = self._others(), time.monotonic()
        with contextlib.suppress(RuntimeError):
            self._workers.start(functools.partial(self._sign, "stalled")).wait(_ROLL_CALL_SECONDS)
            while absent and time.monotonic() - start < _ROLL_CALL_SECONDS:
                absent = self._absent("stalled", absent)
                time.sleep(TICK_SECONDS)
        return absent or self._others()

    def _others(self) -> list[int]:
        return [rank for rank in range(self._size) if rank != self._rank]

    def _sign(self, sheet: str) -> int:
        self._store.set(f"{sheet}/{self._rank}", "")
        return int(self._store.add(sheet, 1))

    def _absent(self, sheet: str, ranks: list[int]) -> list[int]:
        """Those of `ranks` that are not known to have signed."""
        store = self._store
        call = self._workers.start(
            lambda: [it for it in ranks if not store.check([f"{sheet}/{it}"])]
        )
        return list(call.result()) if call.wait(_ROLL_CALL_SECONDS) else ranks
