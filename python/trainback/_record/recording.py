"""The recording of a script's own loops, from its first step or its restart to its end."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

from trainback._base.arguments import cadence_of
from trainback._base.errors import RankEnded, headline
from trainback._base.messages import note
from trainback._core import Error
from trainback._interface.passes import LoaderPass
from trainback._loop.launch import Launch
from trainback._loop.loop import Loop
from trainback._record import logs, repeats
from trainback._record.contents import Contents
from trainback._record.feed import ScriptFeed
from trainback._record.loops import Entered, LoopStack
from trainback._record.options import Options
from trainback._record.origin import Origin
from trainback._record.process import Process
from trainback._record.repeated_rows import RepeatedRows
from trainback._record.resume import Resume, place_in
from trainback._record.rewind import ScriptRewinder
from trainback._record.source import runtime
from trainback._record.step_loops import StepLoops
from trainback._record.steps import Steps
from trainback._record.stopping import Stopping, exit_with


class Recording:
    """It begins at the first turn of a loop with steps, or for a restart at the origin."""

    def __init__(
        self, origin: Origin, process: Process, stack: LoopStack, step_loops: StepLoops
    ) -> None:
        self._origin, self._stack, self._step_loops = origin, stack, step_loops
        self._process, options = process, process.options
        contents = self._contents = Contents(origin, process, stack, step_loops)
        contents.functions.update(options.route.functions if options.route else ())
        stack.own_generators = origin.baseline.few_generators
        launch = Launch(options.folder, cadence_of(**options.cadence), True, contents.state.accepts)
        launch.entropy, launch.feed_class = options.entropy, ScriptFeed
        rewinder = functools.partial(ScriptRewinder, contents=contents, stack=stack)
        self._loop = Loop(launch, contents.state, contents.check, rewinder)
        self.steps = Steps(self._loop, contents.state, origin.baseline)
        self.is_active = True
        self._resume: Resume | None = None  # While the script is on its way to the snapshot.
        self._is_restarting = True  # Until it has passed the end of the journal.
        self._repeating: contextlib.ExitStack | None = None
        self._rows = RepeatedRows(process.files, lambda: self._loop.is_repeating)
        self._step_loop: Callable[[], Entered | None] = lambda: None  # Of the pass under way.
        try:
            self._loop.open()
            self._read_snapshot(options)
        except Error as error:
            self._stop(error)

    def _read_snapshot(self, options: Options) -> None:
        loop = self._loop
        if (saved := loop.state.saved) is None:
            return
        place = place_in(saved)
        if options.route is None:
            raise Error(f"{options.folder} has moved on since the command read it; start again")
        self._step_loops.take(saved.read("@record"))
        if place is not None:
            self._resume = Resume(place, saved, self._origin.baseline, self._stack, self._arrive)
            self._resume.guide.is_step_loop = self._step_loops.has_steps
            if not loop.launch.accepts:  # A fork must not write over its parent's files.
                self._resume.use_first_paths(self._contents.own_paths)
        elif loop.progress.step > 0 and not loop.launch.serves_command:
            raise Error(
                f"state {loop.progress.step} was saved after the script's loop, so nothing can go "
                "on from it; fork at an earlier step"
            )

    @property
    def has_place_to_reach(self) -> bool:
        return self._resume is not None

    def lead_to_snapshot(self, site: int, iterable: Any, frame: FrameType) -> Any:
        """Call as the script enters the loop of the origin."""
        assert self._resume
        guide: Any = Stopping(self._resume.guide, self._stop)
        runtime.guide = guide
        if not self._resume.is_on_the_way(site, frame):
            raise runtime.Leave
        entered = guide.enter(site, iterable, frame)
        entered.origin = self._origin
        return entered

    def _arrive(self, entered: Entered) -> Any:
        resume, self._resume, contents = self._resume, None, self._contents
        assert resume
        resized = self._loop.launch.is_resized(self._loop.state.whole)
        try:
            objections = resume.finish(contents.first_weights, self._process, resized)
        except Error as error:
            self._stop(error)
        contents.state.objects, contents.check.objections = resume.stateful, objections
        for objection in objections if self._loop.launch.task == "replay" else ():
            note(objection)
        return self.begin_pass(entered)

    def begin_pass(self, entered: Entered) -> Any:
        """Gives the first item of a loop with steps."""
        entered.advance, entered.takes_steps = self._next_turn, True
        if not self._loop.begun:
            # The baseline keeps a file open that the script would close by letting go of it.
            outside = self._origin.baseline.outside()
            weakref.finalize(self._stack.all()[0], logs.stop_buffering, outside)
        self._stack.note_steps()
        self._process.files.put_back({})
        if self._loop.state.saved:
            self._repeating = self._repeating or contextlib.ExitStack()
            self._repeating.enter_context(repeats.forgiven(self._loop.is_not_to_fail))
            launch = self._loop.launch
            if not (launch.accepts or launch.serves_command) and self._process.files.setups[1:]:
                self._repeating.enter_context(self._rows.dropping())
        return self._next_turn(entered, is_first=True)

    def _next_turn(self, entered: Entered, is_first: bool = False) -> Any:
        try:
            if not self._at_boundary(self._begin_steps if is_first else self._complete, entered):
                entered.advance = None
                return next(entered)
            try:
                return self.steps.begin_turn(entered)
            except StopIteration:
                self._at_boundary(self._end_steps, entered)
                raise
        except BaseException:
            entered.has_ended = True
            raise

    def _at_boundary(self, work: Callable[[Entered], None], entered: Entered) -> bool:
        """Returns whether the recording goes on."""
        self._contents.is_at_boundary = True
        try:
            if self.is_active:
                work(entered)
                self.is_active = not self._loop.has_ended
        except Error as error:
            self._stop(error)
        except RankEnded as error:
            self._finish(error)  # The script goes on, as it would without trainback.
            if self._loop.launch.serves_command:
                raise SystemExit(1) from None
        finally:
            self._contents.is_at_boundary = False
        return self.is_active

    def _begin_steps(self, entered: Entered) -> None:
        loop = self._loop
        self.steps.close_turn(None)
        self._step_loop = weakref.ref(entered, self._on_leaving)
        if not loop.begun and loop.launch.rank == 0 and not loop.launch.serves_command:
            self._contents.announce(loop.launch.folder, is_new=not loop.state.saved)
        if not loop.has_ended:
            self.steps.begin_pass(self._stack.all())
        self._is_restarting = self._is_restarting and loop.is_repeating

    def _complete(self, entered: Entered) -> None:
        self.steps.close_turn(entered.frame)
        if self._repeating:
            self._rows.end_step()
            # Only now, since the step that was cut off is a repeat too.
            if not self._is_restarting and not self._loop.launch.serves_command:
                self._repeating.close()
                self._repeating = None
        self._loop.complete_step()
        self._is_restarting = self._is_restarting and self._loop.is_repeating

    def _end_steps(self, _: Entered) -> None:
        self.steps.end_pass(self._stack.all()[:-1])

    def end_while(self, site: int, frame: FrameType) -> None:
        """The test of a `while` has failed, so the turn that has begun is none."""
        entered = self._step_loop()
        if entered and (entered.site, entered.frame) == (site, frame) and self.steps.is_idle:
            entered.count -= 1
            self._at_boundary(self._end_steps, entered)

    def _on_leaving(self, loop: object) -> None:
        if self.is_active and loop is self._step_loop:
            self.steps.is_in_turn = False
            self._loop.leave_pass()

    def read(self, source: LoaderPass) -> Any:
        try:
            return self.steps.read(source)
        except Error as error:
            self._stop(error)

    def end(self, error: BaseException | None) -> None:
        """The script has ended."""
        loop, state = self._loop, self._contents.state
        if not self.is_active or (self._resume and isinstance(error, KeyboardInterrupt)):
            return
        if self._resume:
            how = f"failed with {headline(error)}" if error else "ended"
            self._stop(Error(f"the script has {how} before it reached step {loop.progress.step}"))
        try:
            if error is None or (isinstance(error, SystemExit) and not error.code):
                error = None
                self.steps.close_turn(None)
                if state.objects.keys() == state.at_origin.keys():
                    loop.hold_state()
            elif isinstance(error, SystemExit):
                error = _cause_of(error, loop.has_open_step)
        except Error as failure:
            error = failure
        self._finish(error)

    def _finish(self, error: BaseException | None) -> None:
        self.is_active = self.steps.is_in_turn = False
        try:
            self._loop.finish(error)
        except Error as refusal:
            exit_with(refusal, self._process.files)

    def _stop(self, error: Error) -> NoReturn:
        self.is_active = self.steps.is_in_turn = False
        runtime.guide = None
        with contextlib.suppress(Error):
            self._loop.finish(error)
        if self._is_restarting:
            exit_with(error, self._process.files)
        raise error  # Such as a full disk. The script may want to save what it has.


def _cause_of(exit: SystemExit, is_in_step: bool) -> BaseException:
    if isinstance(exit.__context__, Exception):
        return exit.__context__
    failure = RuntimeError(f"the script exited with {exit.code!r}")
    return failure.with_traceback(exit.__traceback__) if is_in_step else exit
