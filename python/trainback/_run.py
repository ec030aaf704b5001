"""The Run that a script holds."""

import itertools
import os
import sys
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, TypeVar

from trainback import _core, _script
from trainback._arguments import accepts_changes, cadence_of, logged_number, whole_number
from trainback._calls import Calls
from trainback._core import Error
from trainback._frameworks import a_type, is_a
from trainback._lookup import batch_at, snapshot_at
from trainback._loop import Loop
from trainback._notes import note
from trainback._place import python_run
from trainback._restart.counter import Countable
from trainback._restart.variables import script_frames
from trainback._sources.choice import is_loader, source_for
from trainback._sources.source import Source
from trainback._state.ambient import Ambient
from trainback._state.tracked import Tracked

T = TypeVar("T")


class Run:
    """Records a training loop in `folder`, and goes on from the last snapshot there if it has one.

    A snapshot is taken at each multiple of `every` steps, and `seconds` after the last one. With
    neither, the interval follows what a snapshot is measured to cost. Only the newest `keep` stay,
    and older ones thin out to fit in `budget`, which is bytes or a size such as "20 GB". With
    neither of those, all stay if `every` is set, and otherwise there is a default budget.

    By default, what the data draws from the global generators is keyed by its place in the data.
    `keep_streams=True` leaves every draw as it is without trainback, and resumes by reading the
    epoch again up to the saved batch.

    A restart compares its first steps and its objects' settings with the recording's, and raises
    Error if they differ. `on_change="accept"` goes on as the script now is.

    Under `trainback replay DIR -- COMMAND` and `trainback check -- COMMAND`, the same script
    replays or is checked, and writes nothing to `folder`.
    """

    __module__ = "trainback"

    def __init__(
        self,
        folder: str | os.PathLike[str],
        every: int | None = None,
        *,
        seconds: float | None = None,
        keep: int | None = None,
        budget: int | str | None = None,
        keep_streams: bool = False,
        on_change: Literal["stop", "accept"] = "stop",
    ) -> None:
        if not os.fspath(folder):
            raise Error('the folder has an empty name; give Run one such as "runs/a"')
        self._folder = Path(folder).absolute()
        _core.refuse_url(self._folder)
        self._cadence = cadence_of(every, seconds, keep, budget)
        self._keep_streams = keep_streams
        self._tracked = Tracked()
        self._tracked.accepts = accepts_changes(on_change)
        self._data: Any = None  # The last that steps() was given, for batch().
        self._sources: dict[int, Source] = {}  # By the data's id, which each keeps taken.
        self._loop_if_made: Loop | None = None
        self._calls = Calls()
        self._closed = False

    @property
    def _loop(self) -> Loop:
        if self._loop_if_made is None:
            loop = self._new_loop()
            loop.look_for_snapshot()
            self._loop_if_made, self._folder = loop, loop.folder
        return self._loop_if_made

    def _new_loop(self) -> Loop:
        return Loop(self._folder, self._cadence, self._keep_streams, self._tracked)

    @property
    def step(self) -> int:
        """How many steps are complete, which is also the number of the one under way."""
        loop = self._loop_if_made or self._loop
        if not loop.in_pass and _script.is_used_by_script(sys._getframe(1)):
            loop.guard.watch.reads_step = True
        return loop.place.step

    @property
    def epoch(self) -> int:
        """How many passes over the data are complete."""
        self._calls.note_read_of_epoch(sys._getframe(1))
        return self._loop.place.epoch

    def track(self, /, **objects: Any) -> None:
        """Adds objects to the state, and restores them at once if the run has a snapshot.

        Takes anything with state_dict() and load_state_dict(), Keras and TensorFlow objects,
        random generators, arrays, and dicts, lists and dataclasses of those or of plain values.
        Raises Error, with its path, for what cannot be stored.
        """
        loop, added = self._loop, []
        for name, value in objects.items():
            if is_loader(value):
                self._data = value
            if is_a(value, "torch.utils.data", "DataLoader"):
                continue  # steps() keeps its place.
            if name in self._tracked.objects and self._tracked.objects[name] is value:
                continue
            if loop.begun:
                raise Error(f"cannot track {name} once the loop has begun; track it before")
            self._tracked.add(name, value)
            added.append(name)
        # Only now, since restoring an optimizer changes what its scheduler shows.
        for name in added:
            if loop.saved and name in loop.saved.names():
                # The script may yet draw its data from a generator, so those wait for the loop.
                with loop.ending_on_errors():
                    self._tracked.restore_one(name, loop.saved, with_generators=False)
        loop.guard.watch.note_holders()

    def steps(
        self, data: Iterable[T], epochs: int | None = 1, *, until: int | None = None
    ) -> Iterator[T]:
        """Yields the batches of `epochs` passes over `data`, less those that the run has had.

        Each turn of the loop is one step. `epochs=None` has no end, and `until` ends the loop at
        that step. When the loop ends, its state is on disk. After `break` that is so once the Run
        is closed, but a restart goes on from the snapshot before. `data` may be wrapped in tqdm.
        """
        if self._closed:
            raise Error("this Run is closed; make another")
        epochs = None if epochs is None else whole_number("epochs", epochs)
        until = None if until is None else whole_number("until", until)
        if isinstance(data, Iterator) and epochs is not None and epochs > 1:
            raise Error(
                f"{a_type(data)} can be read only once, and epochs is {epochs}; give steps the "
                "loader itself, or make a new one in each turn of your own loop over epochs"
            )
        done = None if until is None else lambda: self.step >= until
        bar: Any = data if is_a(data, "tqdm", "tqdm") else None
        source = self._source_for(data if bar is None else bar.iterable)
        countable = Countable() if self._loop.saved else None
        batches = self._steps(source, epochs, done, weakref.ref(countable) if countable else None)
        batches = batches if bar is None else self._shown_on(bar, batches)
        if countable is None:
            return batches
        countable.batches = batches
        return countable

    def _shown_on(self, bar: Any, batches: Iterator[T]) -> Generator[T, None, None]:
        """Through tqdm's own iterator a loader could neither jump nor name its samples."""
        with bar:
            for batch in batches:
                yield batch
                bar.update(self._loop.place.batch - bar.n)

    def _source_for(self, data: Any) -> Source:
        self._data = data
        source = self._sources.pop(id(data), None) or source_for(data, self._keep_streams)
        # A script may make a loader for each epoch, and each may hold workers.
        self._sources = dict([*self._sources.items(), (id(data), source)][-2:])
        return source

    def _steps(
        self,
        source: Source,
        epochs: int | None,
        done: Callable[[], bool] | None,
        countable: Callable[[], Countable | None] | None = None,
    ) -> Generator[Any, None, None]:
        loop = self._loop
        if epochs == 0 or not self._enter_call(loop, epochs):
            loop.check_passing_over(is_repeat=epochs != 0 and self._calls.count == 1)
            return
        call, place = self._calls.count, loop.place
        end = None if epochs is None else place.first_epoch + epochs
        if end is not None and place.epoch >= end:  # The run has gone further than it is asked to.
            loop.check_passing_over(is_repeat=False)
            note(f"{self._folder.name} is finished, and has had {place.epoch + 1} epochs")
            return
        if loop.saved and countable:
            self._move_counter(loop, countable())
        site = next(((it.f_code, it.f_lineno) for it in script_frames()), None)
        try:
            for epoch in itertools.count(place.epoch):
                if epochs != 1:
                    source.set_epoch(epoch)
                loop.start_pass(source, epoch, site)
                place, is_last = loop.place, epoch + 1 == end
                length = source.length() if is_last else None
                while not (cut_short := bool(done and done())) and (batch := loop.next_batch()):
                    yield batch.value
                    if self._calls.count != call:
                        raise Error(
                            "a later call of steps() has taken over from this one; use steps() "
                            "for the training loop alone, and read validation data directly"
                        )
                    loop.complete_step()
                    if place.batch == length:
                        loop.save()
                if is_last or cut_short or (end is None and place.batch == 0):
                    loop.save()
                    place.epoch += not cut_short or place.batch == source.length()
                    break
        except GeneratorExit:
            if self._calls.count == call:
                if _script.left_by_break(sys._getframe().f_back):
                    loop.hold_state()
                loop.leave()
            raise
        except Exception:
            if self._calls.count == call:
                loop.leave()
            raise
        loop.rest()

    @staticmethod
    def _move_counter(loop: Loop, countable: Countable | None) -> None:
        guard, place = loop.guard, loop.place
        missed = place.step - guard.notes.first_step if guard.notes.first_step >= 0 else place.batch
        # A script that has looked at run.step may well add that to its count.
        if missed > 0 and countable and (guard.watch.reads_step or not countable.count_off(missed)):
            guard.counter_is_lost = True

    def _enter_call(self, loop: Loop, epochs: int | None) -> bool:
        """Whether this call of steps() has anything left to do."""
        if loop.saved:
            return self._calls.catch_up(loop.place, sys._getframe(), self._tracked.objects, epochs)
        loop.leave()  # The script may still hold the last call's generator.
        loop.guard.notes.first_step = loop.place.step + loop.in_step
        self._calls.enter(loop.place, sys._getframe(), self._tracked.objects)
        return True

    def log(self, /, **values: Any) -> None:
        """Notes numbers in the journal. Replay compares `loss`, and one that is not finite fails
        the step with NonFiniteError."""
        for name, value in values.items():
            values[name] = logged_number(name, value)
        (self._loop_if_made or self._loop).log(values)

    def fit(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        """Does what the Keras `model.fit(*args, **kwargs)` does, recorded."""
        if not is_a(model, "keras", "Model"):
            raise Error(
                f"fit takes a Keras model, and this is {a_type(model)}; record any other loop "
                "with track() and steps()"
            )
        from trainback._keras.fit import fit

        return fit(self, model, *args, **kwargs)

    def _require_unused(self) -> None:
        """For a framework's own training call, which takes the whole of a run."""
        if self._closed or self._loop.begun:
            raise Error("a Run holds one fit; give the next one a Run with a folder of its own")

    def restore(self, step: int) -> None:
        """Puts the tracked objects and the generators into the state of a snapshot.

        The run on disk stays as it is: steps taken from an older snapshot are not recorded.
        """
        state = snapshot_at(python_run(self._folder), whole_number("step", step))
        loop = self._new_loop()
        loop.restore(state)
        assert loop.saved
        if unknown := self._tracked.objects.keys() - set(loop.saved.names()):
            names = ", ".join(sorted(unknown))
            raise Error(f"the run does not track {names}; use the names that its script used")
        self.close()
        for name in self._tracked.objects:
            self._tracked.restore_one(name, loop.saved, with_generators=True)
        Ambient().restore(loop.saved.read("@random"))
        loop.recorded = step == python_run(self._folder).snapshots()[-1] and not loop.place.broke
        self._loop_if_made, self._calls, self._closed = loop, Calls(), False

    def batch(self, step: int, data: Iterable[Any] | None = None) -> Any:
        """The batch that a step read, checked against the journal.

        It is read again from `data`, or from the loader that track() or steps() was given. The
        batch of a step that failed is kept in the run, and needs neither.
        """
        data = self._data if data is None else data
        source = None if data is None else source_for(data, self._keep_streams)
        step = whole_number("step", step)
        return batch_at(python_run(self._folder), step, source, self._tracked, self._keep_streams)

    def close(self) -> None:
        """Ends the recording and unlocks the folder. The end of the process does so too."""
        self.__exit__(None, None, None)

    def __enter__(self) -> "Run":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._closed = True
        sources, self._sources = self._sources, {}
        if self._loop_if_made:
            self._loop_if_made.end(error)
        for source in sources.values():
            source.close()
