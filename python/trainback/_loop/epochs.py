"""run.epochs: a loop over epochs that starts where the run is, and bookmarks each epoch's end."""

import copy
from collections.abc import Callable, Generator
from types import FrameType

from trainback._base.messages import note
from trainback._base.script import script_frames
from trainback._core import Error
from trainback._interface.source import Source
from trainback._loop.calls import Calls
from trainback._loop.enumeration import ResumedIterator
from trainback._loop.loop import Loop
from trainback._loop.resume import other_kind_of_data
from trainback._restart import repeated_code, syntax


class EpochLoops:
    """A script may have several, one after another. Each counts from 0."""

    def __init__(self, loop: Loop, calls: Calls) -> None:
        self._loop, self._calls = loop, calls
        self.last_pass_is_whole = True  # Not if `until` has cut it short.
        self._started = 0
        self._was_read_ahead = False
        self._has_ended_epoch = False  # Since the last bookmark in a pass.
        # After a restart from the end of a finished loop: its number, and the kind of its data.
        self._resumed: tuple[int, str] | None = None

    def iterate(
        self, count: int, iterator: Callable[[], ResumedIterator | None]
    ) -> Generator[int, None, None]:
        """`iterator` is what the script holds of this generator."""
        loop, calls = self._loop, self._calls
        self._note_end_of_loop()  # The script may still hold the last loop's generator.
        number, self._started, self._was_read_ahead = self._started, self._started + 1, False
        before = calls.count, copy.copy(loop.progress.notes), self._has_ended_epoch
        turn = self._first_turn(number, count) if loop.state.saved else 0
        if turn >= count:
            return
        if turn > 0:
            self._skip_in_companions(iterator(), turn)
        calls.in_epochs, first_call = True, calls.count
        try:
            while turn < count:
                notes = loop.progress.notes
                notes.loop, notes.turn, notes.turn_call = number, turn, calls.count
                notes.loop_ended = False
                yield turn
                if self._started != number + 1:
                    raise Error("a later call of epochs() has taken over; they cannot be nested")
                self._was_read_ahead |= bool(loop.state.saved)
                self._has_ended_epoch, turn = True, turn + 1
        finally:
            if self._started == number + 1:
                self._note_end_of_loop()
                if calls.count == first_call and not self._resumed:  # No epoch has had steps.
                    calls.count, loop.progress.notes, self._has_ended_epoch = before
                    self._started = number
        source, notes = loop.state.source, loop.progress.notes
        if self._started == number or calls.count == first_call:
            self._was_read_ahead = True
        elif source and self.last_pass_is_whole and not loop.has_open_step:
            notes.turn, notes.data_carries_state = turn, source.carries_state()
            loop.save_bookmark()

    def require_not_read_ahead(self) -> None:
        """Call at each call of steps()."""
        if self._was_read_ahead:
            self._stop(
                "run.epochs was read past an epoch before that epoch's call of steps(), as list() "
                "does, so it cannot tell which epoch is under way. Loop over run.epochs(n) itself; "
                "for a progress bar, write tqdm(run.epochs(n), initial=run.epoch, total=n)"
            )

    def _skip_in_companions(self, iterator: ResumedIterator | None, finished: int) -> None:
        """An enumerate can be moved past the finished epochs. What else goes with them cannot."""
        is_moved = iterator is not None and iterator.advance_enumerate(finished)
        frame = next(iter(script_frames()), None)
        statement = frame and syntax.loop_at(frame)
        if statement and syntax.is_paired(statement, but_for_enumerate=is_moved):
            self._stop(
                f"the loop in line {statement.lineno} pairs run.epochs with something that would "
                f"start anew in epoch {finished}. Write `for epoch in run.epochs(n)`, and work the "
                "rest out from `epoch`, as in rates[epoch]"
            )

    def begin_pass(self, source: Source, epoch: int, site: object, is_empty: bool) -> None:
        """Begins a pass, and bookmarks the epoch before it: only now has the data a position that
        it can resume from. `is_empty` says that `until` will allow the pass no step."""
        loop, changes = self._loop, self._changes_since_last_epoch(source)
        # A step that `break` has left open gets its state only now, so a plain snapshot will do.
        save = loop.save if loop.has_open_step else loop.save_bookmark
        loop.begin_pass(source, epoch, site)
        if changes is not None:
            loop.check_start(changes)
        if self._has_ended_epoch and not is_empty:
            self._has_ended_epoch = False
            save()

    def _changes_since_last_epoch(self, source: Source) -> list[str] | None:
        """For the first pass after a restart from the end of a finished loop, and else None."""
        loop, resumed, self._resumed = self._loop, self._resumed, None
        if resumed is None:
            return None
        number, kind = resumed
        is_same_loop = self._calls.in_epochs and self._started == number + 1
        other_kind, check = (
            other_kind_of_data(kind, source, loop.launch.keep_streams),
            loop.state.check,
        )
        if not other_kind and loop.progress.notes.data_carries_state and not loop.launch.accepts:
            self._stop(
                "the data keeps state from one pass to the next, and the run's loop over epochs "
                f"has ended without it. Remove {loop.launch.folder}/bookmark.tbs and start again; "
                "the code after the last epoch then runs once more"
            )
        if not is_same_loop or check.notes.is_new_data:
            return []
        if other_kind:
            return [other_kind]
        return check.data_changes(source, [], has_proof=loop.launch.rank > 0)

    def _note_end_of_loop(self) -> None:
        if self._calls.in_epochs and not self._loop.state.saved:
            notes = self._loop.progress.notes
            notes.turn_call, notes.loop_ended = self._calls.count, True
        self._calls.in_epochs = False

    def _first_turn(self, number: int, count: int) -> int:
        """For a loop that begins before the saved state has been reached. It also moves the count
        of the calls of steps() past the finished epochs."""
        loop, calls, notes = self._loop, self._calls, self._loop.progress.notes
        frame = next(iter(script_frames()), None)
        if notes.loop < number:
            return self._first_turn_by_calls(frame, count)
        if notes.loop > number or notes.loop_ended:  # The run is in a later phase.
            calls.count = notes.turn_call if notes.loop == number else calls.count
            harm = frame and loop.launch.task != "replay" and repeated_code.harm_after(frame)
            loop.stop_for([harm] if harm else [])
            return count
        assert loop.state.saved
        data = loop.state.saved.read("@data")["kind"]
        if not self._needs_last_epoch(frame, count) and loop.resume_after_epochs(count):
            notes, self._has_ended_epoch, self._resumed = loop.progress.notes, True, (number, data)
        elif notes.turn >= count:
            loop.say_finished(notes.turn + 1)
        calls.count = notes.turn_call
        return notes.turn

    def _needs_last_epoch(self, frame: FrameType | None, count: int) -> bool:
        """Whether the code after the loop uses variables that only the loop's body sets."""
        loop = self._loop
        if not loop.has_finished_epochs or count != loop.progress.notes.turn + 1:
            return False
        if not frame or not (statement := syntax.loop_at(frame)):
            return False
        names = syntax.results_used_after(statement, frame)
        if names and loop.launch.rank == 0:
            note(f"`{names[0]}` is used after the loop, so the code of its last epoch runs again")
        return bool(names)

    def _first_turn_by_calls(self, frame: FrameType | None, count: int) -> int:
        """For a snapshot from before the script used run.epochs, which has only counted calls."""
        progress, calls = self._loop.progress, self._calls
        per_turn: int | None = 1  # As in run.fit, which has the loop itself.
        if frame and (statement := syntax.loop_at(frame)):
            per_turn = syntax.steps_calls_per_turn(statement)
        if per_turn is None and not progress.notes.counters and progress.call > calls.count:
            self._stop(
                "the run was recorded without run.epochs, and its epochs may differ in their calls "
                "of steps(), so there is no telling which one it is in. Finish it with the loop "
                "that it had"
            )
        turn = min((progress.call - calls.count) // (per_turn or 1), count)
        calls.count += turn * (per_turn or 1)
        if turn == count:
            self._loop.stop_for([])
        # The saved call may have made several passes, as steps(data, epochs=n) does.
        return turn + progress.epoch - progress.first_epoch if progress.call == 0 else turn

    def _stop(self, cause: str) -> None:
        with self._loop.finishing_on_errors():
            raise Error(f"cannot go on from step {self._loop.progress.step}: {cause}")
