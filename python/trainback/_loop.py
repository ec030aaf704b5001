"""Where a training loop is, and what its state is there. Every integration drives one of these.

State t is taken when the loop comes back for another batch after step t - 1. Code between two
passes therefore runs again after a resume from the end of the first.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainback import _core, _failures
from trainback._core import Error
from trainback._examiner import Examiner
from trainback._frameworks import loaded, rank_and_size
from trainback._notes import note
from trainback._overflow import OverflowWatch
from trainback._place import Place, kind_of_data, other_kind_of_data, python_run, resume_source
from trainback._recording import Recording
from trainback._restart import notes
from trainback._restart.guard import Guard
from trainback._restart.start import starting_snapshot
from trainback._sources.contents import hash_batch
from trainback._sources.source import Batch, Source, Surroundings
from trainback._state import shares, tree
from trainback._state.ambient import Ambient
from trainback._state.tracked import Tracked

if TYPE_CHECKING:
    from trainback._ranks.replicas import Replica
    from trainback._ranks.team import Follower, Leader

_WATCHED_STEPS = 16
_ROOM_FOR_BREAK = 4  # In states.


class Loop:
    """The client of a session, which uses capture(), restore(), notify(), metrics and
    last_entry()."""

    notify = staticmethod(note)

    def __init__(
        self, folder: Path, cadence: _core.Cadence, keep_streams: bool, tracked: Tracked
    ) -> None:
        self.folder, self.cadence, self.keep_streams = folder, cadence, keep_streams
        self.tracked = tracked
        self.place = Place()
        self.metrics: dict[str, float] = {}
        # To go on from, once the script reaches its pass.
        self.saved: tree.SavedState | None = None
        self.earlier_start: int | None = None  # The step of `saved`, if later snapshots exist.
        self.accepts = tracked.accepts  # Whether to go on although the run has changed.
        self.guard = Guard(tracked)
        self.recorded = True
        self.make_watcher: Callable[[], _failures.Watcher | None] = self._watch_modules
        self.exchange: _core.Exchange | None = None  # On rank 0 only.
        self.debugging = False
        self.rank, self.processes = rank_and_size()
        self.team: Leader | Follower | None = None
        self._saved_processes = self.processes
        self._restored: _core.State | None = None  # With every rank's share.
        self._replicas: list[Replica] = []
        self._recording: Recording | None = None
        self._around: Surroundings | None = None
        self._source: Source  # Once the loop has begun.
        self._in_pass = False
        self._skipped = False  # Whether a fork has passed over the last batches of the pass.
        self._data_failed = False  # In this pass.
        self._batch: Batch | None = None  # Of the step under way.
        self._entry = _core.JournalEntry()
        self._logged: dict[str, float] = {}
        self._generators: list[tuple[Callable[[], int], int]] = []
        self._last_rng = 0
        self._held: tuple[_core.State, _core.JournalEntry] | None = None  # Since a `break`.
        self._watcher: _failures.Watcher | None = None
        self._overflows = OverflowWatch(folder, self.processes)
        self._left_out: set[str] = set()
        self._steps_taken = 0  # By this process.
        self._has_failed = False  # Whether the run had a failure when this process opened it.

    @property
    def assigned(self) -> bool:
        """Whether the `trainback` command has it replay or trace, in place of recording."""
        return self.guard.task != "record"

    @property
    def begun(self) -> bool:
        return self._around is not None

    @property
    def in_step(self) -> bool:
        return self._batch is not None

    @property
    def in_pass(self) -> bool:
        return self._in_pass

    def look_for_snapshot(self) -> None:
        """Finds the state to go on from, without taking the run's lock."""
        Recording.end_any_in(self.folder)
        team = self._join_team()
        if self.rank == 0:
            self._find_snapshot()
        if team:
            own = [self.guard.task, self.debugging, self.accepts, self.tracked.accepts]
            state, facts = team.share(self._restored, own)
            self.guard.task, self.debugging, self.accepts, self.tracked.accepts = facts
            if state and self.rank > 0:
                self.restore(state)

    def _join_team(self) -> "Leader | Follower | None":
        if self.team is None and self.processes > 1:
            from trainback._ranks.team import join

            self.team = join()
        return self.team

    def _find_snapshot(self) -> None:
        self.exchange = _core.Exchange.claim(self.folder)
        self.folder = _core.Exchange.recording_folder(self.folder, self.exchange)
        if self.exchange:
            self.guard.task, self.debugging = self.exchange.task, self.exchange.debug
        if self.exchange and self.assigned:
            self.accepts = self.tracked.accepts = False
            if self.exchange.restores:
                startup = _core.Startup()
                _core.Session(self.folder, self, self.cadence, startup, self.exchange).release()
        elif _core.RunFolder.holds_run(self.folder):
            run = python_run(self.folder)
            state, self.earlier_start = starting_snapshot(run)
            if state:
                self.restore(state)
            self._has_failed = run.has_failure()
            if run.is_unstarted_fork():
                self.accepts = True
                self.tracked.accepts |= self.tracked.recorded_settings is not None

    def capture(self) -> _core.State:
        return self._held[0] if self._held else self._capture_at(self.place)

    def _capture_at(self, place: Place) -> _core.State:
        assert self._around
        kind = kind_of_data(self._source, self.keep_streams)
        position = examiner.position if (examiner := self._detached()) else self._source.position()
        names = self.tracked.collections(self._source.data)
        own: dict[str, Any] = {
            "@loop": place.capture(),
            "@random": self._around.ambient.capture(),
            "@data": tree.Incidental({"kind": kind, "position": position, "collections": names}),
            "@metrics": tree.Incidental(self.metrics),
            notes.NAME: self.guard.capture(),
        }
        if self._replicas:
            own["@replicas"] = [it.capture() for it in self._replicas]
        captured = self.tracked.capture()
        if not self.assigned and self.rank == 0:
            self._overflows.look_at(self.tracked.objects, captured, place.step)
        return tree.encode({**captured, **own}, self._leave_out)

    def _leave_out(self, path: str, error: Error) -> None:
        if path not in self._left_out:
            self._left_out.add(path)
            note(f"{error}. Snapshots are saved without it, and a restart from one will stop")

    def _detached(self) -> Examiner | None:
        """What stands in for the data, if a bundle holds every batch."""
        examiner = self._recording and self._recording.examiner
        return examiner if examiner and examiner.detached else None

    def restore(self, state: _core.State) -> None:
        self._restored, self._saved_processes = state, shares.process_count(state)
        self.saved = tree.SavedState(shares.share_of(state, self.rank))
        self.place, self.metrics = Place.of(self.saved), self.saved.read("@metrics")
        self.guard.go_on_from(notes.ScriptNotes.of(self.saved))

    @contextlib.contextmanager
    def ending_on_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.end(error)
            raise

    def check_passing_over(self, is_repeat: bool) -> None:
        """For a call of steps() that the run has had. The script may never get to its own pass, and
        with `is_repeat` it runs the code around a finished one again."""
        if not self.saved or not self.recorded or self.accepts or self.guard.task == "replay":
            return
        changes = self.guard.harm_in_finished_epochs() if is_repeat else []
        changes += self.guard.other_settings() if self.tracked.recorded_settings else []
        if changes and not self.assigned:
            with self.ending_on_errors():
                self._start_recording()
                assert self._recording
                self._recording.check_start(changes, [])

    def start_pass(self, source: Source, epoch: int, site: object = None) -> None:
        """Begins a pass, or takes up the one that the snapshot is in. A step that the last pass
        left under way, by `break`, is completed here. `site` tells the script's loops apart."""
        with self.ending_on_errors():
            drew_after = self._source if self.begun and self._generators_moved() else None
            if self._around is None:
                self._around = self._survey()
            self._source, self._in_pass, self._held = source, True, None
            self._data_failed = False
            if self.saved:
                self._resume(self.saved, self._around, site)
            else:
                self.place.epoch, self.place.batch = epoch, 0
                self.tracked.survey()
                if not self._detached():
                    source.start(epoch, self._around)
                    if drew_after:
                        source.follow_draws(drew_after)
                self.guard.begin_pass(source, site)
                self._start_recording()
        self._generators = [*self._around.ambient.watched(), *self.tracked.watched_generators()]
        self._last_rng = _core.hash_fingerprints(self._generators)
        if recording := self._recording:
            recording.stepping, recording.epoch = True, self.place.epoch
            if not recording.ended:
                recording.hooks.catch_signals()
        if self._batch is not None:
            self.complete_step()
        elif recording:
            recording.exit_if_stopped()
        if recording:
            recording.note_epoch()

    def _survey(self) -> Surroundings:
        if rank_and_size() != (self.rank, self.processes):
            raise Error("call init_process_group before the Run is first used, as by track()")
        if self.processes > 1:
            from trainback._ranks.replicas import replicas_of

            self._replicas = replicas_of(self.tracked.objects)
        return Surroundings(Ambient(), self.tracked, self.keep_streams, self.debugging, self.rank)

    def _start_recording(self) -> None:
        if self._recording or not self.recorded:
            return
        expected = self.saved is None, self.place.step
        Recording.end_any_in(self.folder)
        self._join_team()
        self._recording = Recording(self)
        if loaded("torch") and not self.keep_streams:
            from trainback._torch.loader_parts import persistent_loaders_drawing_nothing

            self._recording.cleanup.enter_context(persistent_loaders_drawing_nothing())
        if (self.saved is None, self.place.step) != expected:
            raise Error(f"{self.folder} has moved on since this script read it; start again")

    def _resume(self, saved: tree.SavedState, around: Surroundings, site: object) -> None:
        self._start_recording()
        self.saved = self._restored = None
        resized = self._saved_processes != self.processes
        # Both before and after: the data may depend on tracked state, and may disturb it.
        self.tracked.restore(saved)
        self.tracked.survey()
        if examiner := self._detached():
            examiner.position = saved.read("@data")["position"]
        elif self.accepts and (other_kind := other_kind_of_data(self._source, saved, around)):
            around.changes.append(other_kind)
            self.place.batch = 0
            self._source.start(self.place.epoch, around)
        else:
            resume_source(self._source, saved, around, resized)
        replicas = saved.read("@replicas") if "@replicas" in saved.names() and not resized else []
        for replica, state in zip(self._replicas, replicas, strict=False):
            replica.restore_buckets(state)
        self.tracked.restore(saved)
        for replica in self._replicas:
            replica.restore_views()
        around.ambient.restore(saved.read("@random"))
        if self.rank >= self._saved_processes:  # It has rank 0's generators.
            around.ambient.branch(self.rank)
        self.tracked.follow_new_schedules()

        recording = self._recording
        has_proof = self._has_failed or self.rank > 0 or bool(recording and recording.repeating())
        changes = self.guard.data_changes(self._source, around.changes, has_proof)
        objections, suspects = self.guard.compare([] if resized or self._detached() else changes)
        self.guard.begin_pass(self._source, site)
        if self.assigned or not recording:
            for change in changes if self.rank == 0 and not resized else ():
                note(change)
        else:
            recording.check_start(objections, suspects)
        if resized and self.rank == 0:
            note(
                f"the number of processes was {self._saved_processes} and is now {self.processes}: "
                "no sample is repeated or lost, but the bits will differ from here on"
            )
        if not self.assigned and self.rank == 0:
            unrecorded = "" if self.recorded else ", unrecorded, since it has later snapshots"
            note(f"{self.folder.name} goes on from step {self.place.step}{unrecorded}")

    def next_batch(self) -> Batch | None:
        """Completes the step under way and begins the next. None at the end of the pass."""
        if self._batch is not None:
            self.complete_step()
        recording, before = self._recording, self.place.batch
        try:
            if recording and recording.examiner:
                batch = self._fetch_examined(recording, recording.examiner)
            else:
                if recording:
                    recording.expect(self._source.upcoming())
                batch = self._source.fetch()
            self._skipped = self.place.batch != before and batch is None
            if batch is None:
                return None
            self._entry = batch.entry or hash_batch(batch)
        except Exception as error:
            self._data_failed = True
            self._note_failure(error)
            raise
        self._batch = batch
        self.place.batch += 1
        if recording:
            recording.begin(self._entry, batch)
            if recording.expected_failure:
                self._watch(recording.expected_failure, batch)
        return batch

    def _fetch_examined(self, recording: Recording, examiner: Examiner) -> Batch | None:
        assert self._around
        if not examiner.detached:
            recording.expect(self._source.upcoming())
        return examiner.fetch(self._source, self.place, self._around)

    def log(self, values: dict[str, float]) -> None:
        if self.saved:
            return  # The script is passing through epochs that are done.
        self.metrics.update(values)
        if self._batch is not None and "loss" in values:
            self._entry.loss = loss = values.pop("loss")
            if not math.isfinite(loss):
                self._fail(
                    _failures.nonfinite_loss(loss, self.place.step, self._batch, self._watcher)
                )
        self._logged.update(values)

    def _fail(self, error: Exception) -> None:
        """Records it first, since the script may catch it."""
        try:
            raise error
        except Exception:
            self._note_failure(error)
            raise

    def _note_failure(self, error: Exception) -> None:
        if self._recording and not isinstance(error, Error | _failures.RankEnded):
            self._recording.note_failure(error, self.place.step)
        else:
            self.end(error)

    def complete_step(self) -> None:
        entry, self._batch = self._entry, None
        entry.rng = self._last_rng = _core.hash_fingerprints(self._generators)
        entry.update = self.tracked.hash_weights(self.place.step)
        if self._logged:
            entry.metrics, self._logged = self._logged, {}
        self.place.step += 1
        self._steps_taken = taken = self._steps_taken + 1
        if self._recording:
            try:
                if taken & (taken - 1) == 0:  # Early, so that a script is not stopped only later.
                    self.guard.look()
                self._recording.complete(entry, self.place.step)
            except (Error, _failures.RankEnded) as error:
                self.end(error)
                raise

    def hold_state(self) -> None:
        """Copies the state at a `break`. It is saved if no other pass follows."""
        if self._batch is None or self._recording is None or not self._recording.may_save_break():
            return
        entry = _core.JournalEntry()
        entry.data, entry.cursor, entry.loss = (
            self._entry.data,
            self._entry.cursor,
            self._entry.loss,
        )
        entry.rng = _core.hash_fingerprints(self._generators)
        entry.update = self.tracked.hash_weights(self.place.step)
        entry.metrics = {**self._logged, "@break": 1}  # So that a whole step starts a new history.
        place = dataclasses.replace(self.place, step=self.place.step + 1, broke=1)
        try:
            state = self._capture_at(place).copy()
        except Error as error:  # A generator that is being closed cannot raise.
            note(f"the state at `break` is not saved: {error}")
            return
        # It must not push out the snapshot that a restart goes on from.
        size = self.processes * sum(state.entry(path)[2].size for path in state.paths())
        has_room = self.cadence.keep != 1 and not 0 < self.cadence.budget < _ROOM_FOR_BREAK * size
        self._held = (state, entry) if has_room else None

    def last_entry(self) -> _core.JournalEntry | None:
        """Of a step that `break` ended. capture() then gives the state after it."""
        return self._held[1] if self._held else None

    def _generators_moved(self) -> bool:
        return _core.hash_fingerprints(self._generators) != self._last_rng

    def save(self) -> None:
        """Makes the state durable, unless looking for another batch has moved it: a replay compares
        the state from before that."""
        tracks_data = any(self._source.keeper is value for value in self.tracked.objects.values())
        moved = tracks_data or self._skipped or self._generators_moved()
        if self._recording:
            with self.ending_on_errors():
                self._recording.save(wanted=not moved)

    def leave(self) -> None:
        """The script has left the pass. Only later does it show whether a step that is under way
        ended with `break` or with an exception."""
        if self._in_pass:
            self._source.leave()
            self.place.epoch += self._batch is not None or self._data_failed
        self._in_pass = False
        if self._recording:
            self._recording.stepping = False

    def rest(self) -> None:
        """The loop has come to its end. Another may follow."""
        self.leave()
        if self._recording:
            self._recording.exit_if_signalled()

    def end(self, error: BaseException | None) -> None:
        if self._recording:
            self._recording.end(error)
        elif self.exchange and isinstance(error, Error):
            self.exchange.refuse(str(error))

    def _watch(self, expected: _core.Failure, batch: Batch) -> None:
        if expected.kind == "nonfinite" and expected.step - self.place.step < _WATCHED_STEPS:
            self._watcher = self._watcher or self.make_watcher()
            if self._watcher:
                self._watcher.begin(self.place.step, batch)

    def _watch_modules(self) -> _failures.Watcher | None:
        if not loaded("torch"):
            return None
        from trainback._torch.watcher import ModuleWatcher

        return ModuleWatcher(self.tracked.objects)
