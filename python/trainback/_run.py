"""The Run that a script holds."""

import functools
import os
import sys
import weakref
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any, Literal, TypeVar

from trainback._base.arguments import accepts_changes, cadence_of, whole_number
from trainback._base.locations import location
from trainback._base.messages import note
from trainback._base.script import is_library, script_frames
from trainback._base.values import a_type, is_a
from trainback._core import Error
from trainback._interface import registry
from trainback._interface.source import Source
from trainback._loop.enumeration import ResumedIterator
from trainback._loop.launch import Launch, python_run
from trainback._loop.lookup import SlicesOnDisk, batch_at, snapshot_at
from trainback._loop.loop import Loop
from trainback._loop.script_driver import ScriptDriver
from trainback._restart import parent_files, syntax
from trainback._sources.choice import is_loader, source_for
from trainback._sources.pipeline import Pipeline, follow_edition
from trainback._state import hidden
from trainback._state.global_generators import GlobalGenerators
from trainback._state.tracked import Tracked, TrackedValues

T = TypeVar("T")


class Run:
    """Records a training loop in `folder`, and goes on from the last snapshot there if it has one.

    A snapshot is taken at each multiple of `every` steps, and `seconds` after the last one. With
    neither, the interval follows what a snapshot is measured to cost. Only the newest `keep` stay,
    and older ones thin out to fit in `budget`, which is bytes or a size such as "20 GB". With
    neither of those, all stay if `every` is set, and otherwise there is a default budget.

    By default, what the data draws from the global generators is keyed by its position in the data.
    `keep_streams=True` leaves every draw as it is without trainback, and resumes by reading the
    epoch again up to the saved batch.

    A restart compares its first steps and its objects' settings with the recording's, and raises
    Error if they differ. `on_change="accept"` goes on as the script now is.

    Under `trainback replay DIR -- COMMAND` and `trainback check -- COMMAND`, the same script
    replays or is checked, and writes nothing to `folder`.
    """

    __module__ = "trainback"
    _made = False  # Whether this process has made one.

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
        self._folder = location(folder)
        self._cadence = cadence_of(every, seconds, keep, budget)
        self._keep_streams = keep_streams
        options: dict[str, Any] = {"seconds": seconds, "keep": keep, "budget": budget}
        self._anew = functools.partial(
            Run, self._folder, every, **options, keep_streams=keep_streams, on_change=on_change
        )
        self._tracked = Tracked()
        self._tracked.accepts = accepts_changes(on_change)
        self._data: Any = None  # The last that steps() was given, for batch().
        self._sources: dict[int, Source] = {}  # By the data's id, which each keeps taken.
        self._driver_if_made: ScriptDriver | None = None
        self._made_at = {it.f_code: it.f_lineno for it in script_frames()}
        self._closed = False
        self._entropy: str | None = None
        Run._made = True
        parent_files.keep_if_fork(self._folder)

    def __reduce__(self) -> tuple[Any, ...]:
        """A trainer that spawns its ranks sends each a copy."""
        if self._driver_if_made:
            raise Error(
                "a Run that has been used cannot go to another process; call track() in each "
                "process, as in a trainer's setup hook"
            )
        return self._anew, ()

    @property
    def _driver(self) -> ScriptDriver:
        """Made at the first use, by when the script has started any process group."""
        if self._driver_if_made is None:
            loop = self._new_loop()
            loop.open()
            self._folder = loop.launch.folder
            self._driver_if_made = ScriptDriver(loop, self._made_at)
        return self._driver_if_made

    def _new_loop(self) -> Loop:
        launch = Launch(self._folder, self._cadence, self._keep_streams, self._tracked.accepts)
        launch.entropy = self._entropy
        return Loop(launch, self._tracked)

    @property
    def step(self) -> int:
        """How many steps are complete, which is also the number of the one under way."""
        loop = (self._driver_if_made or self._driver).loop
        if not loop.in_pass and _is_used_by_script(sys._getframe(1), "step"):
            loop.state.check.monitor.reads_step = True
            # This test has let the saved call of steps() begin, and has to do so again.
            if loop.state.saved and syntax.waits_for(sys._getframe(1), "step"):
                return loop.state.first_step_of_call()
        return loop.state.progress.step

    @property
    def epoch(self) -> int:
        """How many passes over the data are complete."""
        driver = self._driver
        if driver.calls.count == 0 and _is_used_by_script(sys._getframe(1), "epoch"):
            driver.calls.uses_epoch = True
        return driver.loop.progress.epoch

    def track(self, /, **objects: Any) -> TrackedValues:
        """Adds objects to the state, and restores them at once if the run has a snapshot.

        Takes anything with state_dict() and load_state_dict(), the frameworks' models and
        variables, random generators, arrays, and dicts, lists and dataclasses of those or of plain
        values. Raises Error, with its path, for what cannot be stored.

        The result has each tracked value as an attribute. Read immutable arrays and trees of them
        from there, and put each step's new ones there.
        """
        loop, added = self._driver.loop, []
        for name, value in objects.items():
            if is_loader(value) or isinstance(value, Pipeline):
                self._data = value
            if is_loader(value):
                continue  # steps() saves its position.
            if name in self._tracked.objects and self._tracked.objects[name] is value:
                continue
            if loop.begun:
                raise Error(f"cannot track {name} once the loop has begun; track it before")
            self._tracked.add(name, value)
            added.append(name)
        # Only now, since restoring an optimizer changes what its scheduler shows.
        for name in added:
            if (saved := loop.state.saved) and name in saved.names():
                # The script may yet draw its data from a generator, so those wait for the loop.
                with loop.finishing_on_errors():
                    self._tracked.restore_one(name, saved, with_generators=False)
        loop.state.check.monitor.note_holders()
        return TrackedValues(self._tracked)

    def epochs(self, n: int) -> Iterator[int]:
        """Yields the numbers below `n`, less those of the epochs that the run has finished.

        An epoch is finished once the loop's body has run to its end, and that is saved too. So a
        restart does not run the code after an epoch's steps again.
        """
        self._require_open()
        count, epochs = whole_number("the number of epochs", n), ResumedIterator()
        epochs.items = self._driver.epochs.iterate(count, weakref.ref(epochs))
        return epochs

    def _require_open(self) -> None:
        if self._closed:
            raise Error("this Run is closed; make another")

    def steps(
        self, data: Iterable[T], epochs: int | None = 1, *, until: int | None = None
    ) -> Iterator[T]:
        """Yields the batches of `epochs` passes over `data`, less those that the run has had.

        Each iteration is one step. `epochs=None` has no end, and `until` ends the loop at that
        step. When the loop ends, its state is on disk. After `break` that is so once the Run
        is closed, but a restart goes on from the snapshot before. `data` may be wrapped in tqdm.
        """
        self._require_open()
        epochs = None if epochs is None else whole_number("epochs", epochs)
        until = None if until is None else whole_number("until", until)
        if isinstance(data, Iterator) and epochs is not None and epochs > 1:
            raise Error(
                f"{a_type(data)} can be read only once, and epochs is {epochs}; give steps the "
                "loader itself, or make a new one in each iteration of your own loop over epochs"
            )
        done = None if until is None else lambda: self.step >= until
        bar: Any = data if is_a(data, "tqdm", "tqdm") else None
        source = self._source_for(data if bar is None else bar.iterable)
        driver = self._driver
        resumed = ResumedIterator() if driver.loop.state.saved else None
        batches = driver.steps(source, epochs, done, weakref.ref(resumed) if resumed else None)
        batches = batches if bar is None else self._shown_on(bar, batches)
        if resumed is None:
            return batches
        resumed.items = batches
        return resumed

    def _shown_on(self, bar: Any, batches: Iterator[T]) -> Generator[T, None, None]:
        """Moves the bar by hand, since tqdm's own iterator would hide the loader within."""
        with bar:
            for batch in batches:
                yield batch
                bar.update(self._driver.loop.progress.batch - bar.n)

    def _source_for(self, data: Any) -> Source:
        self._data = data
        source = self._sources.pop(id(data), None) or source_for(data, self._keep_streams)
        # A script may make a loader for each epoch, and each may hold workers.
        self._sources = dict([*self._sources.items(), (id(data), source)][-2:])
        return source

    def log(self, /, **values: Any) -> None:
        """Notes numbers in the journal. Replay compares `loss`, and one that is not finite fails
        the step with NonFiniteError."""
        (self._driver_if_made or self._driver).loop.log(values)

    def fit(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        """Does what `model.fit(*args, **kwargs)` does, recorded."""
        fit = registry.first_answer(lambda it: it.fit_function(model))
        if fit is None:
            kinds = " or ".join(it.fits for it in registry.frameworks() if it.fits)
            raise Error(
                f"fit takes {kinds}, and this is {a_type(model)}; record any other loop with "
                "track() and steps()"
            )
        return fit(self, model, *args, **kwargs)

    def restore(self, step: int) -> None:
        """Puts the tracked objects and the generators into the state of a snapshot.

        The run on disk stays as it is: steps taken from an older snapshot are not recorded.
        """
        state = snapshot_at(
            python_run(self._folder), whole_number("step", step), SlicesOnDisk(checks_first=False)
        )
        loop = self._new_loop()
        loop.state.load(state)
        saved = loop.state.saved
        assert saved
        if unknown := self._tracked.objects.keys() - set(saved.names()):
            names = ", ".join(sorted(unknown))
            raise Error(f"the run does not track {names}; use the names that its script used")
        self.close()
        for name in self._tracked.objects:
            self._tracked.restore_one(name, saved, with_generators=True)
        for lost in hidden.restore(saved):
            note(lost)
        GlobalGenerators().restore(saved.read("@random"))
        is_newest = step == python_run(self._folder).snapshots()[-1]
        loop.launch.recorded = is_newest and not loop.progress.broke
        self._driver_if_made, self._closed = ScriptDriver(loop, self._made_at), False

    def batch(self, step: int, data: Iterable[Any] | None = None) -> Any:
        """The batch that a step read, checked against the journal.

        It is read again from `data`, or from the loader that track() or steps() was given. The
        batch of a step that failed is kept in the run, and needs neither.
        """
        data = self._data if data is None else data
        source = None if data is None else source_for(data, self._keep_streams)
        step = whole_number("step", step)
        run = python_run(self._folder)
        follow_edition(run.edition())
        return batch_at(run, step, source, self._tracked, self._keep_streams)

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
        if self._driver_if_made:
            self._driver_if_made.close(error)
        for source in sources.values():
            source.close()


def unasked_run(folder: Path, cadence: dict[str, Any], entropy: str) -> Run:
    """For a trainer in a script that `trainback record` has started."""
    run = Run(folder, **cadence, keep_streams=True)
    run._entropy = entropy
    return run


def take_over(run: Run, data: Any = None) -> ScriptDriver:
    """For a framework's own training call, which takes the whole of a run."""
    if run._closed or run._driver.loop.begun:
        raise Error("a Run holds one fit; give the next one a Run with a folder of its own")
    if data is not None:
        run._data = data
    run._driver.loop.join_new_group()
    return run._driver


def _is_used_by_script(frame: FrameType, counter: str) -> bool:
    """Whether the script reads a counter for more than to show it."""
    return not is_library(frame.f_code) and not syntax.only_shows(frame, counter)
