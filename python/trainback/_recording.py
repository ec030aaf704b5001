"""The C++ session of one loop, from its first step to whatever ends it."""

import contextlib
import faulthandler
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from trainback import _core, _environment, _failures
from trainback._core import Error
from trainback._hooks import Hooks
from trainback._notes import note
from trainback._sources.contents import storable
from trainback._sources.source import NO_RECORDS, Batch

# While a run is younger than its first timed snapshot, these are saved. A replay of a short run
# then goes through a restore too, and so shows state that is not tracked.
_EARLY_SNAPSHOTS = frozenset({4, 16, 64, 256})
_EARLY_SECONDS = 1.0
_LARGEST_KEPT_BATCH = 256 << 20
_UNREAD = _core.JournalEntry()


class Recording:
    """Records, or under the `trainback` command replays or traces. Once it has ended, a script
    that goes on regardless does so unrecorded."""

    _open: ClassVar[dict[Path, "Recording"]] = {}

    def __init__(
        self,
        folder: Path,
        client: Any,
        every: int,
        exchange: _core.Exchange | None,
        list_untracked: Callable[[], tuple[list[str], list[str]]],
    ) -> None:
        self._folder, self._exchange, self._list_untracked = (
            folder.resolve(),
            exchange,
            list_untracked,
        )
        if exchange and exchange.replayed_run:
            _environment.match_thread_count(_core.RunFolder(exchange.replayed_run).environment())
            if not faulthandler.is_enabled() and sys.__stderr__:
                faulthandler.enable(sys.__stderr__)
        facts = _environment.describe_environment()
        session = _core.Session(folder, client, every, facts, exchange)
        self._session: _core.Session | None = session
        self._early_until = time.monotonic() + _EARLY_SECONDS if every == 0 else 0.0
        self._exit_code = 0
        self._last_entry: Callable[[], _core.JournalEntry | None] = client.last_entry
        self.hooks = Hooks(self.end, self._on_sigterm)
        self.cleanup = contextlib.ExitStack()  # Unwound when the recording ends.
        self._open[self._folder] = self

        self.expected_failure = session.expected_failure()
        self.stepping = False  # Whether a step boundary is coming, at which SIGTERM can be obeyed.
        self.at_boundary = False  # Whether the state is the one last reported, or that is saved.
        self._entry = _UNREAD
        self._records = NO_RECORDS
        self._batch: Batch | None = None
        for change in session.environment_changes():
            note(f"{change}, so the bits may differ from the recording's")

    @classmethod
    def end_any_in(cls, folder: Path) -> None:
        """A notebook that runs a cell again makes a second Run before it lets go of the first."""
        if (earlier := cls._open.get(folder.resolve())) and earlier.hooks.active:
            earlier.end(None)

    @property
    def ended(self) -> bool:
        return self._session is None

    def expect(self, records: _core.Records) -> None:
        """Says that a step begins by reading these records."""
        self._records = records
        if self._session:
            self._session.begin_step(_UNREAD, records)

    def begin(self, entry: _core.JournalEntry, batch: Batch) -> None:
        self._entry, self._records, self._batch = entry, batch.records, batch
        self.at_boundary = False
        if self._session:
            self._session.begin_step(entry, batch.records)

    def complete(self, entry: _core.JournalEntry, reached: int) -> None:
        """Raises SystemExit if the script is to go no further."""
        self._entry, self._records, self._batch = _UNREAD, NO_RECORDS, None
        if self._session:
            if reached in _EARLY_SNAPSHOTS and time.monotonic() < self._early_until:
                self._session.request_snapshot()
            if self._session.report(entry):
                return
        self.exit_if_stopped()

    def exit_if_stopped(self) -> None:
        """Call at a boundary."""
        if self._session and not self._session.running():
            self.at_boundary = True
            self.exit_if_signalled()
        if self._exchange and not self._session:
            raise SystemExit(self._exit_code)  # The script caught the failure that was replayed.

    def save(self) -> None:
        if self._session:
            self._session.save_now()
            self.at_boundary = True

    def exit_if_signalled(self) -> None:
        """Obeys a SIGTERM that came too late for the last boundary."""
        if self._session and not self._session.running():
            self.end(None)
            self.hooks.pass_on_sigterm()
            raise SystemExit(self._exit_code)

    def _on_sigterm(self) -> bool:
        if self._session:
            self._session.request_stop(signal.SIGTERM)
        return self.stepping

    def end(self, error: BaseException | None) -> None:
        """Makes everything durable and unlocks the run. `error` is what ended the loop."""
        session, self._session = self._session, None
        if session is None:
            return
        try:
            self._end(session, error)
        finally:
            session.release()
            self.hooks.remove()
            self.cleanup.close()
            self._open.pop(self._folder, None)
            self._batch = None

    def _end(self, session: _core.Session, error: BaseException | None) -> None:
        if isinstance(error, Error) and self._exchange:
            self._exchange.refuse(str(error))
            return
        failed = isinstance(error, Exception) and not isinstance(error, Error)
        if isinstance(error, KeyboardInterrupt):
            session.request_stop(signal.SIGINT)
        if error and failed:
            self._report_failure(session, error)
        elif not error and (entry := self._last_entry()):
            session.request_snapshot()
            session.report(entry)
        elif error or not self.at_boundary:
            session.abandon_state()
        try:
            self._exit_code = session.finish(
                *self._list_untracked() if self._exchange else ([], [])
            )
        except Error:
            if not isinstance(error, Error):  # Else it is the same one again, such as a full disk.
                raise
        if error and failed and self._exchange and self._exchange.debug:
            _failures.debug(error)

    def _report_failure(self, session: _core.Session, error: BaseException) -> None:
        failure = _failures.failure_of(error, self._records)
        session.report(self._entry, failure)
        if self._exchange:
            return
        blamed = f" on {failure.records[0]}" if len(failure.records) == 1 else ""
        note(
            f"step {session.step} failed{blamed}, and the recording ends here. To see it again: "
            f"trainback replay {self._folder} -- python {sys.argv[0]}"
        )
        if self._batch is not None and (state := storable(self._batch.value, _LARGEST_KEPT_BATCH)):
            session.keep_failing_batch(state)
