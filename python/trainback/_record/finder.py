"""Finds the training loop: from the source as it is entered, or else as weights are updated."""

import functools
from collections.abc import Callable
from types import FrameType
from typing import Any

from trainback._base.messages import note
from trainback._core import Error
from trainback._interface import registry
from trainback._interface.adapter import Adapter
from trainback._interface.passes import LoaderPass
from trainback._interface.state import WeightSampler
from trainback._record.loops import Entered, LoopStack
from trainback._record.origin import Origin
from trainback._record.process import Process
from trainback._record.recording import Recording
from trainback._record.source import runtime
from trainback._record.step_loops import StepLoops
from trainback._record.steps import Steps
from trainback._record.stopping import exit_with
from trainback._record.turns import ChangeWatch
from trainback._script import calls, sites
from trainback._state import functional

_UPDATES_UNTIL_NOTE = 3  # Outside every loop.


class LoopFinder:
    def __init__(self, process: Process) -> None:
        self._process, self._options = process, process.options
        self._stack, self._step_loops = LoopStack(), StepLoops(self._options.is_chosen)
        self.recording: Recording | None = None
        self._stray_updates = 0
        self._has_gradient_function = False

    def watch(self, adapter: Adapter) -> None:
        adapter.watch_updates(self)
        adapter.watch_passes(self)
        # In the frameworks' order, so that a compiler which reads bytecode meets only its own.
        tests = [test for it in registry.adapters() if (test := it.compiler_test())]
        runtime.is_compiling = functools.reduce(_either, tests) if tests else bool

    def _begin(self, origin: Origin) -> Recording:
        self.recording = Recording(origin, self._process, self._stack, self._step_loops)
        return self.recording

    def enter(self, site: int, iterable: Any, frame: FrameType) -> Any:
        loop, origin = sites.loops[site], None
        if self.recording and not self.recording.is_active:
            runtime.observer = None
            return iterable
        if self.recording is None and self._stack.innermost() is None:
            origin = self._origin_at(loop, iterable, frame)
            loop.outermost_entries += 1
            recording = self._begin(origin) if origin and self._options.route else None
            if recording and recording.has_place_to_reach:
                return recording.lead_to_snapshot(site, iterable, frame)
        is_free = not self._stack.has_step_loop()
        has_steps = is_free and self._step_loops.has_steps(site, frame)
        entered = self._stack.enter(site, iterable, frame)
        entered.origin = origin
        if has_steps:
            self._take_steps_from(entered)
        elif is_free and not self._step_loops.is_chosen and functional.is_possible():
            entered.advance = ChangeWatch(self._may_train, self._find_by_change)
        return entered

    def _may_train(self, names_weights: bool) -> bool:
        """For a loop that replaces arrays, which one that samples or validates may do too."""
        return names_weights or (self._has_gradient_function and self.recording is None)

    def _find_by_change(self, entered: Entered) -> Any:
        self._choose(entered)
        return next(entered)

    def _choose(self, entered: Entered) -> None:
        for each in self._stack.all():
            each.loop.matters = True
        entered.loop.has_steps = True
        self._take_steps_from(entered)

    def _origin_at(self, loop: sites.Site, iterable: Any, frame: FrameType) -> Origin | None:
        if route := self._options.route:
            is_origin = loop.has_key(route.origin) and loop.outermost_entries == route.entry
            return Origin(loop, frame, iterable, trains=True) if is_origin else None
        is_possible = False
        if loop.outermost_entries == 0:
            variables = calls.visible_in(frame)
            chosen = {it.node for it in sites.loops if it.is_chosen}
            holds_chosen = not chosen.isdisjoint(calls.reached_by([loop.node], variables))
            loop.may_train |= holds_chosen or bool(calls.training_in(loop.node, variables))
            loop.matters |= loop.may_train
            is_possible = calls.may_call_a_library(loop.node, variables)
        return (
            Origin(loop, frame, iterable, loop.may_train) if loop.may_train or is_possible else None
        )

    def _take_steps_from(self, entered: Entered) -> None:
        """From its next turn on."""
        outermost = self._stack.all()[0]
        outermost.loop.may_train = True
        if self.recording or outermost.origin:
            entered.advance, entered.takes_steps = self._begin_pass, True
        elif self._options.route:
            exit_with(
                Error(
                    f"the script trains at {entered.loop}, and no longer enters the loop in which "
                    f"the run in {self._options.folder} began; choose another folder"
                ),
                self._process.files,
            )

    def _begin_pass(self, entered: Entered) -> Any:
        recording = self.recording or self._begin(self._stack.all()[0].origin)
        return recording.begin_pass(entered)

    def _steps_in_turn(self) -> Steps | None:
        return self.recording.steps if self.recording and self.recording.steps.is_in_turn else None

    def next_batch(self, source: LoaderPass) -> Any:
        if (inner := self._stack.innermost()) is None:
            return source.read().value
        loop = inner.loop
        loop.matters = True
        if not self.recording or not self.recording.steps.is_in_turn:
            return source.read().value
        if not inner.takes_steps and loop.has_gradients is None:
            loop.has_gradients = calls.training_in(loop.node, {}).has_gradients
        is_validation = not inner.takes_steps and not loop.has_gradients
        return source.read().value if is_validation else self.recording.read(source)

    def backward(self, loss: Any) -> None:
        if steps := self._steps_in_turn():
            steps.add_loss(loss)
        else:
            for entered in self._stack.all():
                entered.has_gradients = True

    def differentiates(self) -> None:
        self._has_gradient_function = True

    def captures_update(self) -> None:
        if not self._steps_in_turn() and not self._step_loops.is_chosen:
            note(
                "the script trains by replaying a CUDA graph, and those steps are not recorded; "
                "name their loop with --loop FILE:LINE, and choose a new --out"
            )

    def update(self, weights: WeightSampler) -> None:
        if steps := self._steps_in_turn():
            steps.add_update(weights)
        elif runtime.observer and not runtime.guide and not self._step_loops.is_chosen:
            self._find_by_update()

    def _find_by_update(self) -> None:
        loops = self._stack.all()
        entered = next((it for it in reversed(loops) if it.has_gradients), None)
        if entered and not entered.holds_steps and not self._stack.has_step_loop():
            self._choose(entered)
        elif not loops and not self.recording:
            self._stray_updates += 1
            if self._stray_updates == _UPDATES_UNTIL_NOTE:
                note("weights are updated outside the script's own loops, and that is not recorded")


def _either(first: Callable[[], bool], second: Callable[[], bool]) -> Callable[[], bool]:
    return lambda: first() or second()
