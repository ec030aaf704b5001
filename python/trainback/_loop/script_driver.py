"""Drives a Loop from the script's own `for` statements, over run.steps and run.epochs."""

import inspect
import itertools
import sys
import weakref
from collections.abc import Callable, Generator, Mapping
from types import CodeType, FrameType
from typing import Any

from trainback._base.messages import note
from trainback._base.script import script_frames
from trainback._core import Error
from trainback._interface.source import Source
from trainback._loop.calls import Calls, CallSite
from trainback._loop.enumeration import ResumedIterator
from trainback._loop.epochs import EpochLoops
from trainback._loop.loop import Loop, Phase
from trainback._restart import syntax


class ScriptDriver:
    def __init__(self, loop: Loop, made_at: Mapping[CodeType, int]) -> None:
        self.loop, self.calls = loop, Calls(loop.state, made_at)
        self.epochs = EpochLoops(loop, self.calls)
        self._unreached: Any = None  # A note for the script's end, while it is behind the run.

    def steps(
        self,
        source: Source,
        epochs: int | None,
        done: Callable[[], bool] | None,
        resumed: Callable[[], ResumedIterator | None] | None = None,
    ) -> Generator[Any, None, None]:
        """`done` ends the loop before a step, and `resumed` is what an enumerate may be around."""
        loop, calls, site = self.loop, self.calls, self.calls.site()
        if not self._enter_call(site, epochs):
            return
        call, progress = calls.count, loop.progress
        end = None if epochs is None else progress.first_epoch + epochs
        if end is not None and progress.epoch >= end:  # The run has gone further than it is asked.
            loop.say_finished(progress.epoch + 1)
            return
        if loop.state.saved and resumed:
            self._advance_enumerate(resumed())
        where = next(((it.f_code, it.f_lineno) for it in site.frames), None)
        is_finalizing = sys.is_finalizing  # By then this module's names may be gone.
        del site  # Its frames would keep this generator from being closed at a `break`.
        try:
            for epoch in itertools.count(progress.epoch):
                if epochs != 1:
                    source.set_epoch(epoch)
                self.epochs.begin_pass(source, epoch, where, is_empty=bool(done and done()))
                progress, is_last = loop.progress, epoch + 1 == end
                length = source.length() if is_last else None
                while not (cut_short := bool(done and done())) and (batch := loop.next_batch()):
                    yield batch.value
                    if calls.count != call:
                        raise Error(
                            "a later call of steps() has taken over from this one; use steps() "
                            "for the training loop alone, and read validation data directly"
                        )
                    loop.complete_step()
                    if progress.batch == length:
                        loop.save()
                if is_last or cut_short or (end is None and progress.batch == 0):
                    is_whole = not cut_short or progress.batch == source.length()
                    break
        except GeneratorExit:
            if calls.count == call and not is_finalizing():
                loop.leave_pass(by_break=any(map(syntax.may_be_at_break, _consuming_frames())))
            raise
        except Exception:
            if calls.count == call:
                loop.leave_pass()
            raise
        self.epochs.last_pass_is_whole = is_whole
        loop.end_pass(is_whole)

    def _enter_call(self, site: CallSite, epochs: int | None) -> bool:
        """Whether this call of steps() has anything left to do."""
        loop, calls = self.loop, self.calls
        if self._unreached:
            self._unreached.detach()
        self.epochs.require_not_read_ahead()
        if epochs == 0:
            loop.stop_for([])
            return False
        if not loop.state.saved:
            loop.leave_pass()  # The script may still hold the last call's generator.
            loop.state.check.notes.first_step = loop.progress.step + loop.has_open_step
            calls.enter(site, epochs)
            return True
        with loop.finishing_on_errors():
            if calls.catch_up(site, epochs):
                return True
        loop.stop_for(calls.harm_in_repeating(site) if loop.launch.task != "replay" else [])
        if not loop.launch.serves_command and loop.launch.rank == 0:
            message = (
                f"the script has ended before it reached epoch {loop.progress.epoch}, which "
                f"{loop.launch.folder.name} is in, and has trained nothing"
            )
            self._unreached = weakref.finalize(self, note, message)
        return False

    def _advance_enumerate(self, batches: ResumedIterator | None) -> None:
        check = self.loop.state.check
        missed = self.loop.progress.step - self.loop.state.first_step_of_call()
        # A script that has looked at run.step may well add that to its count.
        if missed > 0 and batches:
            is_advanced = not check.monitor.reads_step and batches.advance_enumerate(missed)
            check.counter_is_lost = not is_advanced

    def close(self, error: BaseException | None) -> None:
        if self._unreached and error:
            self._unreached.detach()
        elif self._unreached:
            self._unreached()
        loop = self.loop
        is_held = error is None and loop.phase is Phase.IN_STEP and not loop.has_ended
        loop.finish(error)
        if is_held and loop.launch.recorded and not loop.launch.serves_command:
            note(
                f"the state after step {loop.progress.step} is not saved, since the script still "
                "holds the iterator of steps(), which hides a `break`; steps(until=...) saves it"
            )


def _consuming_frames() -> list[FrameType]:
    """The script's frames up to the first that is no generator, since those may be closing too."""
    frames = script_frames()
    generators = itertools.takewhile(lambda it: it.f_code.co_flags & inspect.CO_GENERATOR, frames)
    return frames[: len(list(generators)) + 1]
