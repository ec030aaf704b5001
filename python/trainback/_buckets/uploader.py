"""Runs a mirror's rounds on a thread, and goes on trying while the bucket fails."""

import threading
import time
from pathlib import Path

from trainback._base.messages import note
from trainback._buckets.claim import Stop
from trainback._buckets.mirror import Mirror
from trainback._buckets.store import Outage, Refused, interrupted
from trainback._core import Error

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_SILENT_SECONDS = 3


class Uploader:
    def __init__(self, mirror: Mirror, url: str, folder: Path) -> None:
        self._mirror, self._url, self._folder = mirror, url, folder
        self._outage = Outage(f"trying again, and meanwhile the run is in {folder / 'run'}")
        self._changed = threading.Condition()
        self._asked = self._served = 0  # Calls of finish().
        self._error: Exception | None = None
        self._has_stopped = False
        threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        start = time.monotonic()
        while not self._has_stopped:
            asked = self._asked
            is_awaited = asked > self._served
            # Requests cost money, so the rounds of a long run are further apart.
            pause = min(max((time.monotonic() - start) / 30, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            try:
                if self._mirror.round(is_awaited):
                    self._outage.note_success()
                    pause = 0 if is_awaited else pause
                else:
                    self._served = asked
            except Exception as error:
                self._fail(error)
                pause = self._outage.pause
            with self._changed:
                self._changed.notify_all()
                if self._asked == asked:
                    self._changed.wait(pause)

    def _fail(self, error: Exception) -> None:
        self._error = error
        if isinstance(error, Stop) or (
            isinstance(error, Refused) and not self._mirror.claim.is_made
        ):
            self._has_stopped = True
            (draft := self._folder / "stopping").write_text(str(error))
            draft.replace(self._folder / "stopped")  # The writer looks for it before each change.
        else:
            self._outage.note_failure(error)

    def stop(self) -> None:
        self._has_stopped = True

    def finish(self, patience: float) -> None:
        """Waits until the bucket is up to date, or has failed for `patience` seconds on end."""
        start, has_told = time.monotonic(), False
        with self._changed:
            self._asked += 1
            self._changed.notify_all()
            while self._served < self._asked:
                if self._has_stopped:
                    raise Error(str(self._error))
                now, failing = time.monotonic(), self._outage.since
                if interrupted.is_set() or (failing and now - max(start, failing) >= patience):
                    raise Error(
                        f"{self._url} lacks the end of the run: "
                        f"{self._error if failing else 'the upload was interrupted'}. The run is "
                        f"in {self._folder / 'run'}, and its next start on this machine uploads it"
                    )
                if not has_told and now - start > _SILENT_SECONDS:
                    has_told = True
                    note(f"waiting for the upload to {self._url}")
                self._changed.wait(0.1)
