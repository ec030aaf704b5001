"""The C++ session of one loop, from its first step to whatever ends it."""

import contextlib
import faulthandler
import functools
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from trainback import _core, _environment, _failures
from trainback._core import Error
from trainback._examiner import Examiner, facts_of
from trainback._failures import Fault, RankEnded, RankHung
from trainback._frameworks import loaded
from trainback._hooks import Hooks
from trainback._notes import command_line, note
from trainback._place import NEWEST
from trainback._restart.start import NO_TURNS
from trainback._sources.contents import storable
from trainback._sources.source import NO_RECORDS, Batch

if TYPE_CHECKING:
    from trainback._loop import Loop

# While a run is younger than its first timed snapshot, these are saved. A replay of a short run
# then goes through a restore too, and so shows state that is not tracked.
_EARLY_SNAPSHOTS = frozenset({4, 16, 64, 256})
_EARLY_SECONDS = 1.0
_FAILURES_TOLD = 10
_LARGEST_KEPT_BATCH = 256 << 20
_UNREAD = _core.JournalEntry()


class Recording:
    """Records, or under the `trainback` command replays or traces."""

    _open: ClassVar[dict[Path, "Recording"]] = {}

    def __init__(self, loop: "Loop") -> None:
        self._loop, self._folder = loop, loop.folder.resolve()
        self._exchange, self._team = loop.exchange, loop.team
        if loop.assigned and not faulthandler.is_enabled() and sys.__stderr__:
            faulthandler.enable(sys.__stderr__)
        if self._team:
            self._team.open(loop, self._make_session)
        session: Any = self._team or self._make_session(loop)
        self._session: _core.Session | None = session
        is_chosen = loop.cadence.every or loop.cadence.seconds
        self._early_until = 0.0 if is_chosen else time.monotonic() + _EARLY_SECONDS
        self._exit_code = 0
        self._signalled_at, self._signalled_late = NEWEST, False
        self._resumed_at = loop.place.step if loop.saved else None
        self._failure: Exception | None = None  # Raised to the script, which has not gone on yet.
        self._failures_caught = 0
        self._refusal: Error | None = None
        self.hooks = Hooks(self.end, self._on_sigterm, self._on_sigusr1)
        self.cleanup = contextlib.ExitStack()  # Unwound when the recording ends.
        self._open[self._folder] = self

        examined = not self._team and session.is_examined()
        self.examiner = Examiner(session, loop.tracked) if examined else None
        self.epoch = 0  # Of the pass under way.
        self.expected_failure = session.expected_failure()
        self.stepping = False  # Whether a step boundary is coming, at which SIGTERM can be obeyed.
        self.at_boundary = False  # Whether the state is the one last reported, or that is saved.
        self._entry = _UNREAD
        self._records = NO_RECORDS
        self._batch: Batch | None = None
        for change in session.environment_changes():
            note(f"{change}, so the bits may differ from the recording's")

    def _make_session(self, client: Any) -> _core.Session:
        loop, exchange = self._loop, self._exchange
        if exchange and (recorded := exchange.recorded_environment()):
            _environment.match_thread_count(recorded)
        startup = _environment.describe_process()
        startup.settings, startup.snapshot = loop.tracked.settings(), loop.earlier_start
        startup.accept = loop.accepts
        return _core.Session(loop.folder, client, loop.cadence, startup, exchange)

    @classmethod
    def end_any_in(cls, folder: Path) -> None:
        """A notebook that runs a cell again makes a second Run before it lets go of the first."""
        if (earlier := cls._open.get(folder.resolve())) and earlier.hooks.active:
            earlier.end(None)

    @property
    def ended(self) -> bool:
        return self._session is None

    def repeating(self) -> bool:
        return bool(self._session and self._session.repeating())

    def may_save_break(self) -> bool:
        """A step that `break` has left half done must not be compared with a whole one."""
        return not self.ended and not self._failure and not self.repeating()

    def check_start(self, objections: list[str], suspects: list[str]) -> None:
        """Raises Error if the run is to stop."""
        assert self._session
        self._session.check_start(objections, suspects)

    def note_epoch(self) -> None:
        if self._session and self._loop.assigned and self._loop.rank == 0:
            self._session.note_epoch()

    def expect(self, records: _core.Records) -> None:
        """Says that a step begins by reading these records."""
        self._records = records
        if self._failure:
            self._go_past_failure()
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
        if self._failure:
            self._go_past_failure()
        if self.examiner:
            self.examiner.end_step()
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
        if self._loop.assigned and not self._session:
            raise SystemExit(self._exit_code)  # The script caught the failure that was replayed.
        if self._refusal:
            raise self._refusal  # The script caught that, and would train on unrecorded.

    def note_failure(self, error: Exception, step: int) -> None:
        """Records an error that is on its way to the script, which may catch it and train on."""
        self.at_boundary = False
        if self._is_winding_down() or (
            self.expected_failure and self.expected_failure.step == step
        ):
            self.end(error)
        elif self._session:
            self._failure = error
            if self._loop.assigned or not (fault := self._fault_of(error)):
                return
            try:
                if self._team:
                    self._team.note_fault(fault)
                elif self._session.note_failure(fault.entry, fault.failure):
                    self._keep_batch(self._session, fault)
            except Error as refusal:
                self.end(refusal)
                raise

    def _is_winding_down(self) -> bool:
        """Whether SIGTERM has had its snapshot. It may have killed the script's helpers too, so a
        failure now is not the run's: a restart meets a real one again."""
        return not self._team and self._loop.place.step > self._signalled_at

    def _go_past_failure(self) -> None:
        self._failure, self._failures_caught = None, self._failures_caught + 1
        if self._session and not self._loop.assigned and self._failures_caught <= _FAILURES_TOLD:
            step = self._session.step
            replay = command_line("replay", self._folder, self._loop.processes, f"--to={step + 1}")
            note(f"step {step} failed, and the script trains on; to see it again: {replay}")

    def save(self, wanted: bool) -> None:
        if self._session and (self._team.all_say(wanted) if self._team else wanted):
            self._session.save_now()
            self.at_boundary = True

    def exit_if_signalled(self) -> None:
        """Call where no step follows, and so none that a restart could compare."""
        if self._session and (self._session.stop_requested() or not self._session.running()):
            self.end(None)
            self.hooks.pass_on_sigterm()
            raise SystemExit(self._exit_code)

    def _on_sigterm(self) -> bool:
        if self._session is None:  # It is ending, and torchrun ends all ranks when one has failed.
            self._signalled_late = True
            if self._team:
                self._team.channel.deadline.note_sigterm()
            return True
        self._session.request_stop(signal.SIGTERM)
        self._signalled_at = min(self._signalled_at, self._loop.place.step)
        return self.stepping

    def _on_sigusr1(self) -> None:
        if self._session:
            self._session.request_snapshot()

    def end(self, error: BaseException | None) -> None:
        """Makes everything durable and unlocks the run. `error` is what ended the loop."""
        session, self._session, self.examiner = self._session, None, None
        if session is None:
            return
        error, self._failure = error or self._failure, None
        is_cut_off = (
            self._is_winding_down()
            and isinstance(error, Exception)
            and not isinstance(error, Error)
        )
        if is_cut_off:
            error, self.at_boundary = None, False
        self._refusal = error if isinstance(error, Error) else None
        try:
            ended = self._end(session, error)
        finally:
            session.release()
            self.hooks.remove()
            self.cleanup.close()
            self._open.pop(self._folder, None)
            self._batch = None
        if self._signalled_late and error is None and self._exit_code == 0:
            signal.raise_signal(signal.SIGTERM)
        if is_cut_off or (self._team and self._team.stops_for_sigterm(ended)):
            self.hooks.pass_on_sigterm()
            raise SystemExit(128 + signal.SIGTERM)
        if ended is not error and isinstance(ended, RankHung):
            raise ended

    def _end(self, session: _core.Session, error: BaseException | None) -> BaseException | None:
        """Returns `error`, or the RankEnded that has come up in its place."""
        if error is None and (entry := self._loop.last_entry()):
            try:
                session.request_snapshot()
                session.report(entry)
                self.at_boundary = True
            except RankEnded as ended:
                error = ended
        if isinstance(error, KeyboardInterrupt):
            session.request_stop(signal.SIGINT)
        own = self._fault_of(error)
        fault = self._team.settle(error, own) if self._team else own
        refused = not fault and bool(own or isinstance(error, Error))
        if self._exchange and refused and self._loop.assigned:
            self._exchange.refuse(str(error))
            return error
        ends_well = error is None or (isinstance(error, SystemExit) and not error.code)
        has_finished = ends_well and session.running() and not session.stop_requested()
        if has_finished:
            self._note_end(session)
        if fault:
            self._record(session, fault)
        elif error or not self.at_boundary:
            session.abandon_state()
        try:
            is_traced = self._loop.guard.task == "trace" and ends_well
            self._exit_code = session.finish(self._loop.guard.untracked() if is_traced else None)
        except Error:
            if not isinstance(error, Error):  # Else it is the same one again, such as a full disk.
                raise
        if self._exchange and refused:
            self._exchange.refuse(str(error))
        if self._loop.debugging and error and own:
            if self._team:
                self._team.debug(functools.partial(_failures.debug, error))
            else:
                _failures.debug(error)
        return error

    def _note_end(self, session: _core.Session) -> None:
        loop = self._loop
        if loop.rank == 0 and loop.assigned:
            session.note_end(not self._team)
        elif loop.rank == 0 and loop.place.step == self._resumed_at and not loop.in_step:
            note(
                f"{loop.folder.name} is finished: it had taken its {loop.place.step} steps already"
            )

    def _fault_of(self, error: BaseException | None) -> Fault | None:
        if not isinstance(error, Exception) or isinstance(error, Error):
            return None
        kept = None
        if not self._loop.assigned and (batch := self._batch):
            facts = facts_of(batch, self._entry, self.epoch)
            # After an error on a device, every read from it raises.
            with contextlib.suppress(Exception):
                kept = storable(batch.value, _LARGEST_KEPT_BATCH, facts=facts)
        return Fault(_failures.failure_of(error, self._records), self._entry, kept)

    def _record(self, session: _core.Session, fault: Fault) -> None:
        session.report(fault.entry, fault.failure)
        if self._loop.assigned:
            return
        records, processes = fault.failure.records, self._loop.processes
        blamed = f" on {records[0]}" if len(records) == 1 else ""
        note(f"step {session.step} failed{blamed}, and the recording ends here")
        if session.step == self._resumed_at and fault.failure.message.startswith(NO_TURNS):
            note("this epoch had no steps left to take; the next start goes back a snapshot")
        elif not loaded("ipykernel"):  # A notebook is no script to run again.
            bundle = command_line("bundle", self._folder, processes, "-o", "failure.tbk")
            note(f"to see it again: {command_line('replay', self._folder, processes)}")
            note(f"to report it: {bundle}")
        self._keep_batch(session, fault)

    @staticmethod
    def _keep_batch(session: _core.Session, fault: Fault) -> None:
        if loaded("ipykernel"):
            note(f"to look into it: run.batch({session.step}), and run.restore(an earlier step)")
        if fault.batch:
            session.keep_failing_batch(fault.batch)
