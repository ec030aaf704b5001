"""Saves the state before a step that fails, although nothing has copied it.

Most steps fail before their update, when only small things have moved. Those are noted before each
step, and put back for as long as it takes to write the state. What is missed here shows in the
replay: that rewinds the step in the same way, and has to arrive at the same hash. A missed write
that gives the same value when it is repeated, as clamping does, would pass that test. So the replay
also watches for writes.
"""

import contextlib
import copy
import dataclasses
import functools
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from trainback import _core
from trainback._base.allowance import Allowance
from trainback._base.messages import note
from trainback._base.script import is_library
from trainback._core import Error
from trainback._interface import registry
from trainback._interface.late import value_of
from trainback._interface.state import Undo
from trainback._loop.nonfinite import has_flaws
from trainback._loop.state import LoopState
from trainback._loop.step import Boundary, Step
from trainback._sources import anchors
from trainback._state import tree
from trainback._state.clocks import is_precise_reading
from trainback._state.drafts import Draft
from trainback._state.shards import Outline
from trainback._state.undo import CounterUndo, GeneratorUndo

# Of trainback's own parts of a state, these are compared too. The rest is noted, or is no state.
_COMPARED = ("@hidden", "@record/variables")
# Seconds, added to the cost of each note. Steps of under 3 ms then go unnoted: a snapshot is seldom
# more than a moment behind them.
_SURCHARGE = 30e-6
_FIRST_STEPS = 4  # Each is surveyed, since they show which variables and slots there are.
# Of the time, for surveying a pass again. A replay reads all the data since the last survey.
_RENEWAL_SHARE = 0.001
_INCIDENTAL_NUMBER = Outline("float64", [], True)


class Rewinder:
    def __init__(self, state: LoopState, step: Step, boundary: Boundary) -> None:
        self._state, self._step, self._boundary = state, step, boundary
        self.more_undos: Callable[[], list[Undo]] = list  # For a trainer's own counters.
        self._core: _core.Session | None = None
        self._records = True  # Or else it checks a replay.
        self._notes = Allowance(share=0.01, credit=0.04, rest=30)
        self._surveys = Allowance(share=0.002, credit=0.2)
        self._renewal_due = 0.0
        # A script may catch one failure after another.
        self._saves = Allowance(share=0.02, credit=1)
        self._last_cost = 0.0
        self._steps = 0
        self._undos: list[Undo] | None = None  # None until this pass has been surveyed.
        self._anchor: anchors.Anchor | None = None
        self._pass = state.progress  # As it was before a failure made the script leave the pass.
        self._place: tuple[int, int] | None = None  # The step, and its batch's number.
        self._is_noted = False
        self._idle_until = 0.0  # Before then, neither a note nor a survey can be afforded.
        self._watches = contextlib.ExitStack()

    @contextlib.contextmanager
    def serving(self, core: _core.Session, records: bool) -> Iterator[None]:
        self._core, self._records = core, records
        is_noted = functools.partial(getattr, self, "_is_noted")
        try:
            with contextlib.ExitStack() as stack:
                for adapter in registry.adapters():
                    watching = adapter.watching_losses(is_noted, self._keep_before_nan)
                    stack.enter_context(watching)
                yield
        finally:
            self._core = None
            self.leave_pass()

    def leave_pass(self) -> None:
        """Lets go of all that it has noted."""
        self._watches.close()
        self._undos = self._anchor = self._place = None
        self._boundary.batch = self._boundary.update = None
        self._idle_until = 0.0

    def begin_step(self) -> None:
        """Call before the step's batch is read."""
        progress = self._state.progress
        if (now := time.monotonic()) < self._idle_until:  # Fast steps come only this far.
            self._place = progress.step, progress.batch
            return
        self._place = None
        if self._core is None:
            return
        self._steps = steps = self._steps + 1
        try:
            is_due = self._undos is None or steps < _FIRST_STEPS or now >= self._renewal_due
            if is_due and self._surveys.is_left():
                began = time.thread_time()
                with self._surveys.charged():
                    self._undos, self._pass = None, copy.deepcopy(progress)
                    self._undos = self._survey()
                self._renewal_due = now + (time.thread_time() - began) / _RENEWAL_SHARE
            if self._undos is not None:
                self._note(self._undos)
                if steps == 1 and not self._records and self._core.wants_rewound_state():
                    for undo in self._undos:
                        self._watches.enter_context(undo.watching_writes())
                self._place = progress.step, progress.batch
        except Exception:  # The script may hold anything, and noting must not end its training.
            self._undos = None

    def _note(self, undos: list[Undo]) -> None:
        self._is_noted = self._notes.is_left()
        if self._is_noted:
            began = time.thread_time()
            for undo in undos:
                undo.note()
            cost = time.thread_time() - began
            # The lesser of two, since one may have collected garbage.
            self._notes.charge(min(cost, self._last_cost) + _SURCHARGE)
            self._last_cost = cost
        elif self._steps >= _FIRST_STEPS:
            self._idle_until = min(self._notes.paid_until, self._renewal_due)

    def _survey(self) -> list[Undo]:
        """Anchors the data, and finds what to note."""
        state, source = self._state, self._state.source
        assert source
        if any(source.keeper is it for it in state.tracked.objects.values()):
            raise Error("the data is tracked, and reading moves it")
        self._anchor = anchors.Anchor(
            source.position(), state.progress.batch, state.global_generators
        )
        return [
            *self._undos_for(state.tracked.objects),
            GeneratorUndo(state.tracked.generators.each()),
            CounterUndo(state.tracked.objects.values()),
        ]

    def _undos_for(self, objects: Mapping[str, Any]) -> list[Undo]:
        own = (it.undo_for(objects) for it in registry.adapters())
        return [
            GeneratorUndo(self._state.global_generators.each()),
            *filter(None, own),
            *self.more_undos(),
        ]

    def _keep_before_nan(self) -> None:
        """If the cause may lie in an earlier step, a replay has to see that step too."""
        if self._place and threading.current_thread() is threading.main_thread():
            self.keep(self._is_first_bad_step)

    def _is_first_bad_step(self) -> bool:
        if self._boundary.batch and has_flaws(self._boundary.batch):
            return False
        return not any(it.is_spoiled(self._objects()) for it in registry.adapters())

    def _objects(self) -> Mapping[str, Any]:
        return self._state.tracked.objects

    def keep(self, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """Call as the step fails, or is about to. Only the first call in a step counts."""
        core, place, self._place = self._core, self._place, None
        if core is None or place is None or place[0] != self._state.progress.step:
            return
        if not core.wants_rewound_state() or not self._saves.is_left():
            return
        try:
            if self._is_whole() and is_wanted():
                with self._saves.charged(time.monotonic):
                    self._save(core, *place)
        except Exception as error:  # After an error on a device, every read from it raises.
            if self._records:
                note(f"the state before step {place[0]} cannot be saved: {error}")

    def _is_whole(self) -> bool:
        """Whether all that the step has changed can be put back, as far as that shows now."""
        if _runs_in_other_thread() or self._has_updated():
            return False
        if not self._is_noted:  # Steps this fast are not noted, but a read may have moved nothing.
            follows_a_step = self._boundary.update is not None
            return self._step.batch is None and follows_a_step and not self._boundary.has_drawn()
        return all(it.is_whole() for it in self._undos or ())

    def _has_updated(self) -> bool:
        """Compares with the journal, since not every write moves a version counter."""
        step, update = self._state.progress.step, self._boundary.update
        return update is not None and self._state.tracked.hash_weights(step - 1) != value_of(update)

    def _save(self, core: _core.Session, step: int, batch: int) -> None:
        progress = dataclasses.replace(self._pass, step=step, batch=batch)
        with contextlib.ExitStack() as stack:
            for undo in (self._undos or ()) if self._is_noted else ():
                stack.enter_context(undo.applied())
            draft = self._state.rewound_draft(progress, stack.enter_context(self._data_at(batch)))
            proof = _hash_of(draft, self._not_restored(draft))
            if not self._records or core.keep_rewound_state(tree.completed(draft)):
                self._step.rewound = proof

    def _not_restored(self, draft: Draft) -> set[str]:
        """A trainer's clock readings stay those of the new process."""
        numbers = (it for it in draft.state.paths() if draft.outline(it)[0] == _INCIDENTAL_NUMBER)
        return {
            it for it in numbers if is_precise_reading(draft.state.entry(it)[2].view(float).item())
        }

    @contextlib.contextmanager
    def _data_at(self, batch: int) -> Iterator[Any]:
        assert self._anchor
        yield self._anchor.position_at(batch)


def _runs_in_other_thread() -> bool:
    """Such a thread would see the values that are put back."""
    others = (it for k, it in sys._current_frames().items() if k != threading.get_ident())
    return any(not is_library(it.f_code) for top in others for it, _ in traceback.walk_stack(top))


def _hash_of(draft: Draft, left_out: set[str]) -> int:
    def is_compared(path: str) -> bool:
        return (path[0] != "@" or path.startswith(_COMPARED)) and f"/{anchors.KEY}/" not in path

    others = {it for it in (*draft.state.paths(), *draft.on_devices) if not is_compared(it)}
    fingerprints = sorted(draft.fingerprints(others | left_out).items())
    return _core.hash_bytes(repr(fingerprints).encode()) | 1
