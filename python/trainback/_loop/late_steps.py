"""Steps whose hashes and loss a device has yet to deliver.

Such a step is reported at once as unread, and its entry is amended later. Every step is read before
a snapshot is taken, so none lies beyond a step that proves to have failed.
"""

import collections
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from trainback import _core
from trainback._interface.late import Late
from trainback._loop.step import Step

_MOST_UNREAD = 8  # A device's own queue seldom lets the host get that far ahead.
_SECONDS_AFTER_ERROR = 5.0  # The device may be stuck in a collective that a rank has left.
_POLL_SECONDS = 0.001


class LateStep(NamedTuple):
    number: int
    step: Step
    entry: Late[_core.JournalEntry]
    # From a loss that is not finite to the error that fails the step, if it does.
    judge: Callable[[float], Exception | None] | None


class LateSteps:
    def __init__(self, session: _core.Session, has_ranks: bool) -> None:
        self._session, self._has_ranks = session, has_ranks
        self.unread: collections.deque[LateStep] = collections.deque()
        self.failed: tuple[LateStep, Exception] | None = None

    def read_ready(self) -> None:
        """Call when the device has been given the whole of the next step, so that it stays busy.

        Ranks read each step at the same moment. A NaN reaches all of them one step after it has
        come up on one, and that one has to tell first.
        """
        most = 0 if self._has_ranks else _MOST_UNREAD - 1
        while self.unread and (len(self.unread) > most or self.unread[0].entry.is_ready()):
            self._read_oldest()

    def read_all(self) -> None:
        while self.unread:
            self._read_oldest()

    def read_at_end(self, error: BaseException | None) -> None:
        """Raises nothing. If a kernel has failed, it is in the first step that has not arrived."""
        deadline = time.monotonic() + (_SECONDS_AFTER_ERROR if error else math.inf)
        try:
            while self.unread and not self.failed and time.monotonic() < deadline:
                if error and not self.unread[0].entry.is_ready():
                    time.sleep(_POLL_SECONDS)
                else:
                    self._read_oldest()
        except FloatingPointError:
            pass
        except RuntimeError as fault:
            if not self._has_ranks:
                self.failed = self.unread[0], error if isinstance(error, RuntimeError) else fault
        self.unread.clear()

    def _read_oldest(self) -> None:
        late = self.unread[0]
        entry = late.entry.value()
        is_suspect = entry.loss is not None and not math.isfinite(entry.loss)
        if is_suspect and late.judge and (error := late.judge(entry.loss or 0)):
            late.step.entry.loss, self.failed = entry.loss, (late, error)
            raise error
        self._session.amend(late.number, entry)
        self.unread.popleft()
