"""Decides when to stop waiting for another rank: at the process group's timeout, or after SIGTERM.

A hung rank looks like a slow one. So after SIGTERM a wait goes on for as long as this job's earlier
waits and steps make plausible, and a healthy job still finishes its step and saves.
"""

import time
from collections.abc import Sequence

from trainback._base.errors import RankEnded, RankHung
from trainback._interface.group import ProcessGroup

TICK_SECONDS = 0.1  # How often a wait looks at its deadline.
_PLAUSIBLE_SECONDS = 8  # Any job may have a wait this long.
_AFTER_SIGTERM_SECONDS = 2


class WaitInterrupted(RankEnded):
    """After SIGTERM, a rank has not come in time for the state to be saved."""


class Deadline:
    def __init__(self, group: ProcessGroup) -> None:
        self.occasion = "the first use of this Run, which every rank has to make"
        self.sigterm_at: float | None = None
        self._group = group
        self._longest_wait = self._step_seconds = 0.0

    @property
    def timeout(self) -> float:
        return self._group.timeout()

    def note_sigterm(self) -> None:
        self.sigterm_at = self.sigterm_at or time.monotonic()

    def note_step(self, seconds: float) -> None:
        """How long this rank has just run by itself."""
        self._step_seconds = seconds

    def note_wait(self, since: float) -> None:
        """A rank that was awaited since then has come."""
        self._longest_wait = max(self._longest_wait, time.monotonic() - since)

    def forget_waits(self) -> None:
        """Ranks start up unevenly, which says nothing of their steps."""
        self._longest_wait = 0.0

    def check(self, ranks: Sequence[int], since: float) -> None:
        """Raises if `ranks`, awaited since then, are not to be waited for any longer."""
        self.check_sigterm(ranks, since)
        if time.monotonic() - since > self.timeout:
            raise self.expired(ranks)

    def check_sigterm(self, ranks: Sequence[int], since: float) -> None:
        now = time.monotonic()
        if self.sigterm_at is None or now - self.sigterm_at < _AFTER_SIGTERM_SECONDS:
            return
        if now - since > max(_PLAUSIBLE_SECONDS, 2 * self._longest_wait + self._step_seconds):
            raise self.expired(ranks)

    def expired(self, ranks: Sequence[int]) -> RankEnded:
        absence = f"{named(ranks)} did not come to {self.occasion}"
        if self.sigterm_at is not None:
            return WaitInterrupted(
                f"{absence} after SIGTERM, so the run will go on from its last snapshot"
            )
        return RankHung(
            ranks[0],
            f"{absence} within the process group's timeout of {self.timeout:g} s; if it is slow "
            "and not hung, give the group a longer timeout",
        )


def named(ranks: Sequence[int]) -> str:
    more = f" and {len(ranks) - 8} more" if len(ranks) > 8 else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:8]))}{more}"
