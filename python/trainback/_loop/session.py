"""The C++ session of one loop, from its first step to whatever ends it."""

import atexit
import contextlib
import faulthandler
import functools
import gc
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any, ClassVar

from trainback import _core
from trainback._base.errors import FailureReport, NonFiniteError, RankEnded, RankHung
from trainback._base.messages import note
from trainback._core import Error
from trainback._interface import portability, registry
from trainback._loop import portable_run
from trainback._loop.debug_feed import DebugFeed
from trainback._loop.environment import describe_process, keep_arithmetic
from trainback._loop.failures import FailureLog, keep_batch, open_debugger
from trainback._loop.hooks import Hooks
from trainback._loop.late_steps import LateSteps
from trainback._loop.launch import Launch, python_run
from trainback._loop.operators import OperatorWatch
from trainback._loop.printing import Printer
from trainback._loop.progress import NEWEST
from trainback._loop.rank_duties import RankDuties
from trainback._loop.rewind import Rewinder
from trainback._loop.state import LoopState
from trainback._loop.step import Step
from trainback._ranks.endings import on_rank

# While a run is younger than its first timed snapshot, these are saved. A replay of a short run
# then goes through a restore too, and so shows state that is not tracked.
_EARLY_SNAPSHOTS = frozenset({4, 16, 64, 256})
_EARLY_SECONDS = 1.0

_NOT_DETERMINISTIC = (
    "the GPU's kernels are not deterministic, so a restart or a replay may round differently. For "
    "equal bits, call trainback.seed or turn on the framework's deterministic mode"
)


class LoopSession:
    """Records, or under the `trainback` command replays or traces."""

    _open: ClassVar[dict[Path, "LoopSession"]] = {}

    def __init__(self, launch: Launch, state: LoopState, step: Step, rewinder: Rewinder) -> None:
        self._launch, self._state, self._step, self._rewinder = launch, state, step, rewinder
        if launch.serves_command and not faulthandler.is_enabled() and sys.__stderr__:
            faulthandler.enable(sys.__stderr__)
        if os.environ.get("TRAINBACK_ISOLATED"):  # Then no file that is left open matters.
            atexit.register(gc.freeze)  # Collecting a framework's objects at exit takes seconds.
        if portability.process.is_portable:
            portable_run.require_portable_framework(state.tracked.objects)
        if launch.team:
            launch.team.open(state, self._make_core, launch.serves_command, launch.debugging)
        core: Any = launch.team or self._make_core(state)
        self._core: _core.Session | None = core  # Until the end.
        self.late = LateSteps(core, has_ranks=bool(launch.team))
        state.before_capture = self.late.read_all
        is_chosen = launch.cadence.every or launch.cadence.seconds
        self._early_until = 0.0 if is_chosen else time.monotonic() + _EARLY_SECONDS
        self._resumed_at = state.progress.step if state.saved else None
        self._at_boundary = False  # Whether the state is the one last reported, or that is saved.
        self._signalled_at = NEWEST  # The step in which SIGTERM came.
        self._exit_code = 0
        self._refusal: Error | None = None
        self._failures = FailureLog(launch, step)
        self._hooks = Hooks(self.end, self._on_sigterm, self.request_snapshot, launch.unasked)
        self._cleanup = contextlib.ExitStack()
        self._open[launch.folder.resolve()] = self
        self._cleanup.callback(self._open.pop, launch.folder.resolve(), None)
        self._cleanup.callback(self._hooks.remove)
        self._cleanup.enter_context(portability.training())

        self.feed: DebugFeed | None = None
        self._ranks: RankDuties | None = None
        self._ending = threading.RLock()  # In a replay, a thread may end it for a stuck script.
        self.expected_failure = core.expected_failure()
        self.stepping = False  # Whether a step boundary is coming, at which SIGTERM can be obeyed.
        if launch.stands_in_for is not None:
            note(f"this process stands in for rank {launch.stands_in_for}, without the others")
        for change in core.environment_changes():
            if launch.stands_in_for is None or not change.startswith("processes "):
                note(f"{change}, so the bits may differ from the recording's")
        self.printer: Printer | None = None
        self._operators: OperatorWatch | None = None
        try:
            if launch.team:
                self._ranks = RankDuties(launch, self.end)
                self.feed = self._ranks.make_feed(state.tracked)
            elif core.needs_debug_feed():
                self.feed = launch.feed_class(core, state.tracked)
            if launch.channel and launch.task == "replay" and core.expressions_to_print():
                self.printer = Printer(core, state.capture)
            self._operators = OperatorWatch.if_asked(launch, core, state.tracked)
            for adapter in registry.adapters():
                self._cleanup.enter_context(adapter.while_recording(launch.keep_streams))
            if not launch.team and core.rewinds():
                self._cleanup.enter_context(rewinder.serving(core, not launch.serves_command))
        except (Error, RankEnded) as error:
            self.end(error)
            raise

    def _make_core(self, client: Any) -> _core.Session:
        launch = self._launch
        if launch.channel and (recorded := launch.channel.recorded_environment()):
            for adapter in registry.adapters():
                adapter.imitate(recorded)
        elif self._state.saved and not (launch.serves_command or launch.accepts or launch.team):
            keep_arithmetic(python_run(launch.folder))
        startup = describe_process(launch.processes, launch.entropy)
        startup.settings, startup.snapshot = self._state.tracked.settings(), launch.earlier_start
        startup.accept = launch.accepts
        if launch.rank == 0 and not startup.deterministic:
            note(_NOT_DETERMINISTIC)
        if self._state.saved and not launch.team:
            startup.loaded = self._state.progress.step
        return _core.Session(launch.folder, client, launch.cadence, startup, launch.channel)

    @classmethod
    def end_any_in(cls, folder: Path) -> None:
        """A notebook that runs a cell again makes a second Run before it lets go of the first."""
        if (earlier := cls._open.get(folder.resolve())) and earlier._hooks.active:
            earlier.end(None)

    @property
    def has_ended(self) -> bool:
        return self._core is None

    def repeating(self) -> bool:
        return bool(self._core and self._core.repeating())

    def may_save_break(self) -> bool:
        """A step that `break` has left half done must not be compared with a whole one."""
        return bool(self._core) and not self._failures.pending and not self.repeating()

    def check_start(self, objections: list[str], suspects: list[str]) -> None:
        """Raises Error if the run is to stop."""
        assert self._core
        self._core.check_start(objections, suspects)

    def all_agree(self, yes: bool) -> bool:
        return self._launch.team.all_agree(yes) if self._launch.team else yes

    def begin_pass(self) -> None:
        self.stepping = True
        if self._core:
            self._hooks.catch_signals()

    def note_epoch(self) -> None:
        if self._core and self._launch.serves_command and self._launch.rank == 0:
            self._core.note_epoch()

    def expect_batch(self) -> None:
        """Notes the step's records before they are read, in case reading them crashes."""
        if self._core:
            if self._failures.pending:
                self._failures.note_caught(self._core.step)
            self._note_step(self._core)

    def begin_step(self) -> None:
        self._at_boundary = False
        if self._core:
            self._note_step(self._core)
            if self._operators:
                self._operators.begin_step(self._state.progress.step)

    def leave_step(self) -> None:
        """The script's own part of the step is over."""
        if self._operators:
            self._operators.end_step()

    def _note_step(self, core: _core.Session) -> None:
        if self._ranks:
            self._ranks.begin_step(self._step)
        core.begin_step(self._step.entry, self._step.records)

    def complete_step(self, entry: _core.JournalEntry, reached: int) -> None:
        """Raises SystemExit if the script is to go no further."""
        if core := self._core:
            if self._failures.pending:
                self._failures.note_caught(core.step)
            if portability.process.is_portable:
                portable_run.require_cpu({})
            if self.feed:
                self.feed.end_step()
            if reached in _EARLY_SNAPSHOTS and time.monotonic() < self._early_until:
                core.request_snapshot()
            try:
                if self._ranks.report(entry) if self._ranks else core.report(entry):
                    return
            except NonFiniteError as error:  # Of a step that was read for a snapshot.
                self.end_at_nonfinite(error)
        self.exit_if_stopped()

    def read_late(self, only_ready: bool = False) -> None:
        try:
            (self.late.read_ready if only_ready else self.late.read_all)()
        except NonFiniteError as error:
            self.end_at_nonfinite(error)

    def end_at_nonfinite(self, error: Exception) -> None:
        """For a loss that the script has trained on. Raises the error, unless the script knows
        nothing of trainback."""
        if self._launch.unasked and not self._launch.serves_command:
            note(f"{error}. It corrupts the weights, so the script continues unrecorded")
        self.end(error)
        if not self._launch.unasked:
            raise error

    def save(self, wanted: bool) -> None:
        self.read_late()
        if self._core and self.all_agree(wanted):
            self._core.save_now()
            self._at_boundary = True

    def save_bookmark(self) -> None:
        self.read_late()
        if self._core:
            self._core.save_bookmark()

    def note_failure(self, error: Exception) -> None:
        """Records an error that is on its way to the script, which may catch it and train on."""
        self._at_boundary = False
        self.late.read_at_end(error)
        if self._core and self.late.failed:
            if isinstance(earlier := self.late.failed[1], NonFiniteError):
                self.end_at_nonfinite(earlier)
            else:
                self.end(earlier)
            return
        self._rewinder.keep()
        expected = self.expected_failure
        if self._is_winding_down() or (expected and expected.step == self._state.progress.step):
            self.end(error)
        elif self._core:
            self._failures.pending = error
            if self._launch.serves_command or not (report := self._report_of(error)):
                return
            try:
                if self._ranks:
                    self._ranks.note_caught(report, self._step)
                elif self._core.note_failure(report.entry, report.failure):
                    keep_batch(self._core, report)
            except Error as refusal:
                self.end(refusal)
                raise

    def _report_of(self, error: BaseException | None) -> FailureReport | None:
        step, number = self._step, self._state.progress.step
        if self.late.failed and self.late.failed[1] is error:
            step, number = self.late.failed[0].step, self.late.failed[0].number
        # Any other error may mean that the device is stuck in a collective.
        if isinstance(error, NonFiniteError) or (error and not self._launch.team):
            with contextlib.suppress(RuntimeError):
                step.read_hashes()
        if report := FailureLog(self._launch, step).report_of(error):
            report.failure.step = number
        rank = self._launch.stands_in_for
        return report if report is None or rank is None else on_rank(rank, report)

    def exit_if_stopped(self) -> None:
        """Call between two steps."""
        if self._core and not self._core.running():
            self._at_boundary = True
            self.exit_if_signalled()
        if self._launch.serves_command and not self._core:
            raise SystemExit(self._exit_code)  # The script caught the failure that was replayed.
        if self._refusal:
            raise self._refusal  # The script caught that, and would train on unrecorded.

    def exit_if_signalled(self) -> None:
        """Call where no step follows, and so none that a restart could compare."""
        if self._core and (self._core.stop_requested() or not self._core.running()):
            self.end(None)
            self._hooks.pass_on_sigterm()
            raise SystemExit(self._exit_code)

    def _is_winding_down(self) -> bool:
        """Whether SIGTERM has had its snapshot. It may have killed the script's helpers too, so a
        failure now is not the run's: a restart meets a real one again."""
        return not self._launch.team and self._state.progress.step > self._signalled_at

    def _on_sigterm(self) -> bool:
        self._signalled_at = min(self._signalled_at, self._state.progress.step)
        if self._core:
            self._core.request_stop(signal.SIGTERM)
            return self.stepping
        if self._launch.team:  # A launcher ends all ranks when one has failed.
            self._launch.team.messenger.deadline.note_sigterm()
        return True  # The session is ending, and obeys afterwards.

    def request_snapshot(self) -> None:
        if self._core:
            self._core.request_snapshot()

    def end(self, error: BaseException | None) -> None:
        """Makes everything durable and unlocks the run. `error` is what ended the loop."""
        with self._ending:
            self._end_once(error)

    def _end_once(self, error: BaseException | None) -> None:
        self.leave_step()
        is_winding_down = self._is_winding_down()
        if (core := self._core) is None:
            return
        self._signalled_at, self._core, self.feed, self.printer = NEWEST, None, None, None
        error, self._failures.pending = error or self._failures.pending, None
        self.late.read_at_end(error)
        is_stopped = isinstance(error, Error | KeyboardInterrupt)
        if self.late.failed and not is_stopped and not (self._launch.team and error):
            error = self.late.failed[1]  # Whatever came after it may only follow from it.
        is_cut_off = is_winding_down and isinstance(error, Exception)
        if is_cut_off := is_cut_off and not isinstance(error, Error):
            error, self._at_boundary = None, False
        self._refusal = error if isinstance(error, Error) else None
        try:
            ended = self._end(core, error)
        finally:
            if self._ranks:
                self._ranks.close()
            core.release()
            self._launch.working_copy = None
            self._cleanup.close()
        if self._signalled_at != NEWEST and error is None and self._exit_code == 0:
            signal.raise_signal(signal.SIGTERM)  # It came while the session was ending.
        team = self._launch.team
        if is_cut_off or (team and team.stops_for_sigterm(ended)):
            self._hooks.pass_on_sigterm()
            raise SystemExit(128 + signal.SIGTERM)
        if ended is not error and isinstance(ended, RankHung):
            raise ended

    def _end(self, core: _core.Session, error: BaseException | None) -> BaseException | None:
        """Returns `error`, or the RankEnded that has come up in its place."""
        launch, team = self._launch, self._launch.team
        if error is None and self._state.held:
            try:
                core.request_snapshot()
                core.report(self._state.held.entry)
                self._at_boundary = True
            except RankEnded as ended:
                error = ended
        if isinstance(error, KeyboardInterrupt):
            core.request_stop(signal.SIGINT)
        if isinstance(error, Exception) and not isinstance(error, Error) and not self.late.failed:
            self._rewinder.keep()
        own = self._report_of(error)
        if self._ranks:
            report = self._ranks.settle(error, own, self._step)
        else:
            report = team.settle(error, own) if team else own
        refused = not report and bool(own or isinstance(error, Error))
        if launch.channel and refused and launch.serves_command:
            launch.channel.refuse(str(error))
            return error
        ends_well = error is None or (isinstance(error, SystemExit) and not error.code)
        if ends_well and core.running() and not core.stop_requested():
            self._note_end(core)
        if report and (report.failure.kind == "nonfinite" or self.late.failed):
            core.take_back(report.failure.step)
        if report:
            self._failures.record(core, report, is_first_step=core.step == self._resumed_at)
        elif error or not self._at_boundary:
            core.abandon_state()
        try:
            is_traced = launch.task == "trace" and ends_well
            self._exit_code = core.finish(self._state.check.untracked() if is_traced else None)
        except Error:
            if not isinstance(error, Error):  # Else it is the same one again, such as a full disk.
                raise
        if launch.channel and refused:
            launch.channel.refuse(str(error))
        if self._ranks:
            self._ranks.finish()
        if launch.debugging and error and own and (team or not core.is_to_be_repeated):
            if team:
                team.debug(functools.partial(open_debugger, error))
            else:
                open_debugger(error)
        return error

    def _note_end(self, core: _core.Session) -> None:
        launch, step = self._launch, self._state.progress.step
        if launch.rank == 0 and launch.serves_command:
            core.note_end(not launch.team)
        elif launch.rank == 0 and step == self._resumed_at and self._step.batch is None:
            note(f"{launch.folder.name} is finished: it had taken its {step} steps already")
