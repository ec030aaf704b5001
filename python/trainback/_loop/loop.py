"""The driver of a training loop. Whoever has the loop's control flow calls its phases:

    begin_pass, next_batch ..., end_pass or leave_pass, begin_pass ..., finish

Where the script reads its batches itself, expect_batch, begin_step, add_batch and complete_step
take the place of next_batch.

State t is taken when the loop comes back for another batch after step t - 1. After a resume from
the end of a pass, the code between two passes therefore runs again, unless a bookmark lies past it.
"""

import contextlib
import dataclasses
import enum
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from trainback import _core
from trainback._base.arguments import logged_number
from trainback._base.errors import RankEnded
from trainback._base.messages import note
from trainback._core import Error
from trainback._interface import registry
from trainback._interface.late import Late, value_of, when_ready
from trainback._interface.source import Batch, Source
from trainback._loop import opening
from trainback._loop.debug_feed import DebugFeed
from trainback._loop.late_steps import LateStep
from trainback._loop.launch import Launch, process_group
from trainback._loop.nonfinite import UNSEEN_LOSS, NonFiniteSearch
from trainback._loop.progress import Progress
from trainback._loop.resume import resume_after_epochs, resume_pass
from trainback._loop.rewind import Rewinder
from trainback._loop.session import LoopSession
from trainback._loop.state import HeldState, LoopState
from trainback._loop.step import Boundary, Step, entry_from
from trainback._restart.check import RestartCheck
from trainback._sources.batches import begin_hash
from trainback._sources.late_hash import UnreadEntry, completed
from trainback._state import arrays
from trainback._state.tracked import Tracked

_ROOM_FOR_BREAK = 4  # The budget, in states, that saving the state at a `break` takes.


class Phase(enum.Enum):
    SETUP = enum.auto()  # No pass has begun in this process.
    IN_PASS = enum.auto()  # Between two steps.
    IN_STEP = enum.auto()  # The script has a batch.
    # The script has left a step, by `break` or by an exception. The next pass completes that step.
    LEFT_STEP = enum.auto()
    BETWEEN_PASSES = enum.auto()


class Loop:
    def __init__(
        self,
        launch: Launch,
        tracked: Tracked,
        check: RestartCheck | None = None,
        make_rewinder: Callable[[LoopState, Step, Boundary], Rewinder] = Rewinder,
    ) -> None:
        self.launch, self.state = launch, LoopState(launch, tracked, check or RestartCheck(tracked))
        self.phase = Phase.SETUP
        self.nonfinite = NonFiniteSearch(tracked)
        # The objects among which a loss that is not finite may have spoiled weights.
        self.find_objects: Callable[[], Mapping[str, Any]] = lambda: tracked.objects
        self._session: LoopSession | None = None
        self._after_epochs: _core.State | None = None  # See Start.
        self._step, self._boundary = Step(), Boundary()
        self.rewinder = make_rewinder(self.state, self._step, self._boundary)
        self._steps_taken = 0  # By this process.

    @property
    def progress(self) -> Progress:
        return self.state.progress

    @property
    def begun(self) -> bool:
        return self.phase is not Phase.SETUP

    @property
    def in_pass(self) -> bool:
        return self.phase is Phase.IN_STEP or self.phase is Phase.IN_PASS

    @property
    def has_open_step(self) -> bool:
        return self._step.batch is not None

    @property
    def batch(self) -> Batch | None:
        return self._step.batch

    @property
    def feed(self) -> DebugFeed | None:
        return self._session.feed if self._session else None

    @property
    def has_ended(self) -> bool:
        return self._session is not None and self._session.has_ended

    def is_not_to_fail(self) -> bool:
        """False in the step whose failure a replay is to bring back."""
        expected = self._session and self._session.expected_failure
        return not expected or expected.step != self.progress.step

    def request_snapshot(self) -> None:
        """For the end of the step under way."""
        if self._session:
            self._session.request_snapshot()

    @property
    def is_repeating(self) -> bool:
        return self._session is not None and self._session.repeating()

    @property
    def has_finished_epochs(self) -> bool:
        """Whether the state to go on from is that of a loop over run.epochs that has ended."""
        return self._after_epochs is not None

    @contextlib.contextmanager
    def finishing_on_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.finish(error)
            raise

    def open(self) -> None:
        self._after_epochs = opening.open_run(self.launch, self.state)

    def join_new_group(self) -> None:
        """For a trainer that starts its processes' group only after the run is opened."""
        if self.launch.group is None and not self.begun and (group := process_group()):
            self._after_epochs = opening.join_group(
                self.launch, self.state, group, self._after_epochs
            )

    def _start_session(self) -> LoopSession | None:
        launch, state = self.launch, self.state
        if self._session is None and launch.recorded:
            expected = state.saved is None, state.progress.step
            LoopSession.end_any_in(launch.folder)
            launch.join_team()
            self._session = LoopSession(launch, state, self._step, self.rewinder)
            if (state.saved is None, state.progress.step) != expected:
                raise Error(f"{launch.folder} has moved on since this script read it; start again")
        return self._session

    def _leave_setup(self) -> None:
        group, was = process_group(), self.launch.group
        if (group and (group.rank, group.size)) != (was and (was.rank, was.size)):
            raise Error("start the process group before the Run is first used, as by track()")
        self.state.find_ambient_parts()

    def stop_for(self, objections: list[str]) -> None:
        """For a script that has yet to reach the saved pass, and may never. Raises Error if there
        are objections or changed settings, unless they are accepted."""
        launch, state = self.launch, self.state
        state.check.collect(objections)
        if not state.saved or not launch.recorded or launch.accepts or launch.serves_command:
            return
        if state.tracked.recorded_settings:
            objections = objections + state.check.other_settings()
        if objections:
            self.check_start(objections)

    def check_start(self, objections: list[str]) -> None:
        """Raises Error if there are any, unless they are accepted. Every rank has to call it."""
        with self.finishing_on_errors():
            if session := self._start_session():
                session.check_start(objections, [])

    def say_finished(self, epochs: int) -> None:
        """For a script that asks for fewer epochs than the run has had."""
        self.stop_for([])
        note(f"{self.launch.folder.name} is finished, and has had {epochs} epochs")

    def resume_after_epochs(self, count: int) -> bool:
        """Goes on from the end of the run's loop over epochs, if it has ended and that is exact."""
        after_epochs, self._after_epochs = self._after_epochs, None
        if after_epochs is None:
            return False
        with self.finishing_on_errors():
            self._leave_setup()
            session = self._start_session()
            assert session
            if resume_after_epochs(self.launch, self.state, session, after_epochs, count):
                self.phase = Phase.BETWEEN_PASSES
        return self.begun

    def begin_pass(self, source: Source, epoch: int, site: object = None) -> None:
        """Begins a pass, or takes up the one that the snapshot is in. `site` tells the script's
        loops apart."""
        state, previous, boundary = self.state, self.state.source, self._boundary
        with self.finishing_on_errors():
            has_drawn = self.begun and (not previous or boundary.has_drawn())
            if not self.begun:
                self._leave_setup()
            self.phase, state.held, self._after_epochs = Phase.IN_PASS, None, None
            session = self._start_session() if state.saved else self._session
            state.source = session.feed.source_for(source) if session and session.feed else source
            if state.saved:
                resume_pass(self.launch, state, session, site)
            else:
                state.progress.epoch, state.progress.batch = epoch, 0
                state.tracked.find_hashed_parts()
                state.source.start(epoch, state.context)
                if has_drawn:
                    state.source.follow_draws(previous)
                state.check.begin_pass(source, site)
                session = self._start_session()  # A new run saves state 0 now.
        boundary.generators = [
            *state.global_generators.watched(),
            *state.tracked.generators.watched(),
        ]
        boundary.rng, boundary.number = boundary.hash_generators(), state.progress.batch
        self._step.epoch = state.progress.epoch
        if session:
            session.begin_pass()
        if self.has_open_step:
            self.complete_step()
        elif session:
            session.exit_if_stopped()
        self.rewinder.leave_pass()
        if session:
            session.note_epoch()

    def next_batch(self) -> Batch | None:
        """Completes the step under way and begins the next. None at the end of the pass."""
        step, session, state = self._step, self._session, self.state
        if step.batch is not None:
            self.complete_step()
        source = state.source
        assert source
        try:
            if session is None:
                batch = source.fetch()
            else:
                self.rewinder.begin_step()
                step.records = source.upcoming()
                session.expect_batch()
                feed = session.feed
                batch = (
                    feed.fetch(source, state.progress, state.context) if feed else source.fetch()
                )
            if batch is None:
                self.rewinder.leave_pass()
                return None
            batch.entry = begin_hash(batch)
        except Exception as error:
            self._note_failure(error)
            raise
        self.begin_step(batch)
        return batch

    def expect_batch(self, records: _core.Records) -> None:
        """Call before reading a batch, in case that fails."""
        self._step.records = records
        if self._session:
            self._session.expect_batch()

    def begin_step(self, batch: Batch) -> None:
        """It may be called again in the same step, with a batch that says more."""
        step, session, progress = self._step, self._session, self.state.progress
        progress.batch += step.batch is None
        step.batch, step.entry, step.records = batch, self._hashes_of(batch), batch.records
        self.phase = Phase.IN_STEP
        if session:
            session.begin_step()
            if session.expected_failure:
                self.nonfinite.begin_step(session.expected_failure, progress.step, batch)

    def add_batch(self, batch: Batch) -> None:
        """For a step that trains on more than one."""
        self._step.add(batch, self._hashes_of(batch))
        self.nonfinite.add_batch(self.progress.step, batch)
        if self._session:
            self._session.begin_step()

    def _hashes_of(self, batch: Batch) -> _core.JournalEntry:
        entry = batch.entry = batch.entry or begin_hash(batch)
        if type(entry) is UnreadEntry and not self._reads_late():
            entry = batch.entry = completed(entry)
        return entry

    def _reads_late(self) -> bool:
        """A step that is compared with a recorded one has to be read at once."""
        is_new = not self.launch.serves_command and not self.is_repeating
        return is_new and self._session is not None and not self.has_ended

    def drop_step(self) -> None:
        """The pass has ended although a step seemed to begin."""
        self.progress.batch -= self.has_open_step
        self._step.clear()

    def note_losses(self, losses: Sequence[Any], find_flawed: Callable[[], Batch | None]) -> None:
        """The step's loss is their sum."""
        self._step.find_flawed = find_flawed
        if losses[0] is UNSEEN_LOSS:
            self._set_loss(UNSEEN_LOSS)
        else:
            self._set_loss(when_ready([self._number_of("loss", it) for it in losses], sum))

    def log(self, values: Mapping[str, Any]) -> None:
        state, numbers = self.state, {}
        for name, value in values.items():
            numbers[name] = value if type(value) is float else self._number_of(name, value)
        if state.saved:
            return  # The script is passing through epochs that are done.
        state.latest.update(numbers)
        if self._step.batch is not None and "loss" in numbers:
            self._set_loss(numbers.pop("loss"))
        state.logged.update(numbers)

    def _number_of(self, name: str, value: Any) -> float | Late[float]:
        reader = arrays.reader_of(value)
        if reader and math.prod(value.shape) == 1 and self._reads_late():
            return reader.number(value)
        return logged_number(name, value)

    def _set_loss(self, loss: float | Late[float]) -> None:
        step, self.state.latest["loss"] = self._step, loss
        if isinstance(loss, Late):
            step.late_loss = loss
            return
        step.entry.loss, step.late_loss = loss, None
        if math.isfinite(loss) or not (error := self._error_for(step, self.progress.step, loss)):
            return
        try:
            raise error
        except FloatingPointError:
            if not self.launch.unasked:
                self._note_failure(error)  # Recorded now, as the script may catch it.
                raise
            assert self._session
            self._session.end_at_nonfinite(error)
        self._session.exit_if_stopped()

    def _error_for(self, step: Step, number: int, loss: float) -> Exception | None:
        """For a loss that is not finite. In a script that has not asked to be stopped by one, it is
        a failure only if it has spoiled the weights."""
        if self.launch.unasked:
            if self._session is None or (self.has_ended and not self._session.late.unread):
                return None
            objects = self.find_objects()
            if not any(it.is_spoiled(objects) for it in registry.adapters()):
                return None
        batch = (step.find_flawed and step.find_flawed()) or step.batch
        assert batch
        return self.nonfinite.error_for(loss, number, batch)

    def _note_failure(self, error: Exception) -> None:
        if self._session and not isinstance(error, Error | RankEnded):
            self._session.note_failure(error)
        else:
            self.finish(error)

    def complete_step(self) -> None:
        session, step, state = self._session, self._step, self.state
        if session:
            session.leave_step()
            if session.printer:
                session.printer.after_step()
        entry, progress, boundary = step.entry, state.progress, self._boundary
        rng = _core.hash_fingerprints(boundary.generators)
        update = state.tracked.begin_weights_hash(progress.step)
        if session and session.late.unread:
            session.read_late(only_ready=True)
        is_plain = step.late_loss is None and type(entry) is not UnreadEntry
        if is_plain and type(update) is int and not state.logged:
            entry.rng, entry.update = rng, update
        else:
            entry = self._entry_to_report(rng, update)
        boundary.batch, boundary.update = step.batch, update
        step.clear()
        self.phase = Phase.IN_PASS
        progress.step += 1
        boundary.rng, boundary.number = rng, progress.batch
        self._steps_taken = taken = self._steps_taken + 1
        if session:
            try:
                # At powers of two, to stop a faulty script early. A look may wait for a device.
                if taken & (taken - 1) == 0 and not session.late.unread:
                    state.check.look()
                session.complete_step(entry, progress.step)
            except (Error, RankEnded) as error:
                self.finish(error)
                raise

    def _entry_to_report(self, rng: int, update: int | Late[int]) -> _core.JournalEntry:
        step, state, number = self._step, self.state, self.progress.step
        whole = entry_from(step.entry, rng, update, step.late_loss or step.entry.loss, state.logged)
        state.logged = {}
        if not isinstance(whole, Late) or not self._reads_late():
            return value_of(whole)
        assert self._session
        kept = dataclasses.replace(step)
        judge = functools.partial(self._error_for, kept, number) if step.late_loss else None
        self._session.late.unread.append(LateStep(number, kept, whole, judge))
        entry = _core.JournalEntry()
        entry.data, entry.cursor, entry.rng = _core.unread_data, step.entry.cursor, rng
        return entry

    def save(self, wanted: bool = True) -> None:
        """Makes the state durable, unless looking for another batch has moved it: a replay compares
        the state from before that."""
        state = self.state
        assert state.source
        tracks_data = any(state.source.keeper is it for it in state.tracked.objects.values())
        moved = (
            tracks_data
            or self._boundary.has_drawn()
            or self._boundary.number != state.progress.batch
        )
        if self._session:
            with self.finishing_on_errors():
                self._session.save(wanted=wanted and not moved)

    def save_bookmark(self) -> None:
        """Saves the state that the code after a pass has left, so that no restart runs it again."""
        if self._session and not self.launch.serves_command:
            with self.finishing_on_errors():
                self._session.save_bookmark()

    def end_pass(self, is_whole: bool = False, saves: bool = True) -> None:
        """The loop has come to its end, and another may follow. `is_whole` counts the epoch."""
        self.rewinder.leave_pass()
        self.save(saves)
        self._let_go_of_data()
        self.progress.epoch += is_whole
        if self._session:
            self._session.exit_if_signalled()

    def leave_pass(self, by_break: bool = False) -> None:
        """The script has left the pass before its end. The pass counts as an epoch."""
        if self.in_pass:
            if by_break:
                self.rewinder.leave_pass()
                self.hold_state()
            self._let_go_of_data()
            self.progress.epoch += 1

    def _let_go_of_data(self) -> None:
        if self.state.source:
            self.state.source.leave()
        self.phase = Phase.LEFT_STEP if self.has_open_step else Phase.BETWEEN_PASSES
        if self._session:
            self._session.stepping = False
            self._session.leave_step()

    def hold_state(self) -> None:
        """Copies the state at a `break`. It is saved if no other pass follows."""
        if not self.has_open_step or not self._session or not self._session.may_save_break():
            return
        state, cadence, step = self.state, self.launch.cadence, self._step
        metrics = {**state.logged, "@break": 1}  # So that a whole step starts a new history.
        after = dataclasses.replace(state.progress, step=state.progress.step + 1, broke=1)
        try:
            rng = self._boundary.hash_generators()
            update = state.tracked.hash_weights(state.progress.step)
            loss = step.late_loss.value() if step.late_loss else step.entry.loss
            if step.late_loss and not math.isfinite(step.late_loss.value()):
                raise FloatingPointError(f"the loss of step {state.progress.step} is {loss}")
            read, entry = completed(step.entry), _core.JournalEntry()
            entry.data, entry.cursor = read.data, read.cursor
            entry = value_of(entry_from(entry, rng, update, loss, metrics))
            copy = state.draft_at(after).copy()
        except Exception as error:  # A generator that is being closed cannot raise.
            note(f"the state at `break` is not saved: {error}")
            return
        # The copy must not push out the snapshot that a restart goes on from.
        size = self.launch.processes * sum(copy.outline(path)[1] for path in copy.state.paths())
        if cadence.keep != 1 and not 0 < cadence.budget < _ROOM_FOR_BREAK * size:
            state.held = HeldState(copy, entry)

    def finish(self, error: BaseException | None) -> None:
        """Makes everything durable and unlocks the run. `error` is what ended the loop."""
        if self._session:
            self._session.end(error)
        elif self.launch.channel and isinstance(error, Error):
            self.launch.channel.refuse(str(error))
