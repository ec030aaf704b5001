"""Keeps work that the training could do without to a share of its time."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator


class Allowance:
    def __init__(self, share: float, credit: float, rest: float = 0.0) -> None:
        """Up to `credit` seconds can be saved up. Once they are spent, the work rests for as long
        as it takes to pay for it, and at least for `rest` seconds."""
        self._share, self._saved_up, self._rest = share, credit / share, rest
        self.paid_until = -math.inf

    def is_left(self) -> bool:
        return time.monotonic() >= self.paid_until

    def charge(self, seconds: float) -> None:
        now = time.monotonic()
        self.paid_until = max(self.paid_until, now - self._saved_up) + seconds / self._share
        if self.paid_until > now:
            self.paid_until = max(self.paid_until, now + self._rest)

    @contextlib.contextmanager
    def charged(self, clock: Callable[[], float] = time.thread_time) -> Iterator[None]:
        began = clock()
        try:
            yield
        finally:
            self.charge(clock() - began)
