"""Finds through the store which ranks are missing, where no connection to them can tell."""

import contextlib
import functools
import time

from trainback._base.errors import RankEnded
from trainback._base.messages import note
from trainback._interface.group import KeyValueStore
from trainback._ranks.background import BackgroundThreads
from trainback._ranks.deadline import TICK_SECONDS, Deadline, named

_QUIET_SECONDS = 20  # A longer wait is announced.
_ROLL_CALL_SECONDS = 3


class Rendezvous:
    def __init__(
        self, store: KeyValueStore, rank: int, size: int, threads: BackgroundThreads
    ) -> None:
        self._store, self._rank, self._size, self._threads = store, rank, size, threads

    def wait_for_everyone(self, deadline: Deadline) -> None:
        start, told = time.monotonic(), False
        absent = self._others()
        look = functools.partial(self._check_in, "joined")
        while True:
            call, asked = self._threads.start(look), time.monotonic()
            while not call.wait(TICK_SECONDS):
                deadline.check([0], asked)  # Rank 0 hosts the store, unless a launcher does.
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
            self._threads.start(functools.partial(self._check_in, "stalled")).wait(
                _ROLL_CALL_SECONDS
            )
            while absent and time.monotonic() - start < _ROLL_CALL_SECONDS:
                absent = self._absent("stalled", absent)
                time.sleep(TICK_SECONDS)
        return absent or self._others()

    def _others(self) -> list[int]:
        return [rank for rank in range(self._size) if rank != self._rank]

    def _check_in(self, key: str) -> int:
        self._store.set(f"{key}/{self._rank}", "")
        return int(self._store.add(key, 1))

    def _absent(self, key: str, ranks: list[int]) -> list[int]:
        """Those of `ranks` that are not known to have checked in."""
        store = self._store
        call = self._threads.start(lambda: [it for it in ranks if not store.check([f"{key}/{it}"])])
        return list(call.result()) if call.wait(_ROLL_CALL_SECONDS) else ranks
