"""Rewinds a failing turn of the script's own loop: its variables, its iterator and its loaders."""

import contextlib
import functools
import inspect
import sys
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

from trainback import _core
from trainback._core import Error
from trainback._interface.late import value_of
from trainback._interface.passes import LoaderPass
from trainback._interface.state import Undo
from trainback._loop.rewind import Rewinder
from trainback._loop.state import LoopState
from trainback._loop.step import Boundary, Step
from trainback._record.contents import Contents
from trainback._record.loops import Entered, LoopStack
from trainback._record.place import IteratorPlace, TurnStart
from trainback._record.source import liveness
from trainback._script import syntax
from trainback._sources import anchors
from trainback._state import arrays, functional, generators, weight_hash
from trainback._state.drafts import Draft
from trainback._state.tracked import TrackedGenerators
from trainback._state.undo import ArrayCopies, CounterUndo, GeneratorUndo

_LARGEST_HELD = 16 << 20  # Bytes of an array that the step would have let go of.


class _Variables(Undo):
    """Those that one turn hands on to the next."""

    def __init__(self, frame: FrameType, names: list[str]) -> None:
        self._frame, self._names = frame, names
        self.earlier: dict[str, Any] = {}

    def note(self) -> None:
        self._noted = _read(self._frame, self._names)
        self._arrays = ArrayCopies(self._noted.values())

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        self.earlier = self._noted
        try:
            with self._arrays.applied():
                yield
        finally:
            self.earlier = {}


def _read(frame: FrameType, names: list[str]) -> dict[str, Any]:
    variables = frame.f_locals
    found = {name: variables[name] for name in names if name in variables}
    # Before Python 3.13 a function's frame keeps this copy, and with it each activation.
    is_copy = type(variables) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and sys.getrefcount(variables) <= 3:  # The script has not taken its locals().
        variables.clear()
    return found


def _is_small(value: Any) -> bool:
    """The weights that a step replaces are in use until it ends, so holding them costs nothing."""
    library = arrays.library_of(value)
    return not library or functional.is_array(value) or library.size_of(value) <= _LARGEST_HELD


@dataclass
class _Reads:
    """Of a pass that the turns read by themselves."""

    anchor: anchors.Anchor | None = None
    count: int = 0
    step: int = -1  # The last that has read it,
    before: int = 0  # and the count as that began.


class ScriptRewinder(Rewinder):
    def __init__(
        self, state: LoopState, step: Step, boundary: Boundary, contents: Contents, stack: LoopStack
    ) -> None:
        super().__init__(state, step, boundary)
        self._contents, self._stack = contents, stack
        self._reads: weakref.WeakKeyDictionary[LoaderPass, _Reads] = weakref.WeakKeyDictionary()
        self._renewed_at = -1  # The step of the last survey.
        self._turn = 0
        self.has_data_ended = False  # Then the exception that leaves the loop is no failure.
        # Set by each survey.
        self._loops: list[Entered] = []  # Stand-ins, since a failure may have ended the loops.
        self._variables: _Variables | None = None
        self._held: Mapping[str, Any] = {}

    def watch(self, entered: Entered) -> None:
        """For a loop that is about to take steps."""
        self._entered = weakref.ref(entered)
        entered.farewell = _core.Farewell(functools.partial(self._on_leaving, self._entered))

    def _on_leaving(self, entered: object, has_failed: bool) -> None:
        if entered is self._entered:
            if has_failed and not self.has_data_ended:
                self.keep()
            self.leave_pass()

    def leave_pass(self) -> None:
        super().leave_pass()
        self._loops, self._variables, self._held = [], None, {}

    def begin_turn(self, entered: Entered) -> None:
        self._turn, self.has_data_ended = entered.count, False
        self.begin_step()

    def _survey(self) -> list[Undo]:
        entered, state, baseline = self._entered(), self._state, self._contents.baseline
        assert entered
        frame, loop = entered.frame, entered.loop
        self._loops = [it.stand_in() for it in self._stack.all()]
        self._loops[-1].iterator = iter(())  # The anchor has its position.
        self._renewed_at = state.progress.step
        place = IteratorPlace(baseline, [entered])
        self._contents.functions |= place.functions
        described = {"place": place.text(), "leaves": place.leaves}
        self._anchor = anchors.Anchor(described, entered.count, state.global_generators)

        live = liveness.live_at(loop.function, loop.node)
        variables = _read(frame, [*frame.f_locals] if liveness.EVERY in live else sorted(live))
        carried = liveness.set_in_loops(loop.function, loop.node)
        carried = carried if liveness.EVERY in live else carried & live
        self._variables = _Variables(frame, [it for it in carried if _is_small(variables.get(it))])
        rebound = syntax.bound_by(loop.node)
        lasting = {name: it for name, it in variables.items() if name not in rebound}
        self._held = state.tracked.objects | baseline.stateful() | lasting
        own = TrackedGenerators()
        nearby = {id(it): it for it in variables.values()}
        nearby |= {id(it): it for it, _ in baseline.few_generators.found}
        own.found = [(it, kind) for it in nearby.values() if (kind := generators.kind_of(it))]
        return [
            *self._undos_for(self._held),
            GeneratorUndo(own.each()),
            CounterUndo([*lasting.values(), frame.f_globals]),
            self._variables,
        ]

    def note_read(self, source: LoaderPass) -> None:
        """Call before a turn reads a batch that its loop has not given it."""
        reads, step = self._reads.setdefault(source, _Reads()), self._state.progress.step
        if reads.step != step:
            reads.step, reads.before = step, reads.count
            is_due = reads.anchor is None or self._renewed_at == step
            if self._place and is_due and self._surveys.is_left():
                with self._surveys.charged(), contextlib.suppress(Exception):
                    found = self._state.global_generators
                    reads.anchor = anchors.Anchor(source.position(), reads.count, found)
        reads.count += 1

    def _position_before(self, source: LoaderPass) -> Any:
        reads = self._reads.get(source)
        if reads is None or reads.step != self._state.progress.step:
            return {anchors.KEY: {"position": source.position(), "behind": 0}}
        if reads.anchor is None:
            raise Error("the position of its data is not known")
        return reads.anchor.position_at(reads.before)

    def _objects(self) -> Mapping[str, Any]:
        return self._held

    def _not_restored(self, draft: Draft) -> set[str]:
        return set()

    def _has_updated(self) -> bool:
        state, step, update = self._contents.state, self._state.progress.step, self._boundary.update
        if state.updated or update is None or not state.last_updated:
            return bool(state.updated)
        return value_of(weight_hash.begin(state.last_updated, step - 1)) != value_of(update)

    @contextlib.contextmanager
    def _data_at(self, batch: int) -> Iterator[None]:
        assert self._anchor and self._variables
        self._loops[-1].count = self._turn
        start = TurnStart(self._variables.earlier, self._anchor.position_at(self._turn))
        with (
            anchors.passes_rewound(self._position_before),
            self._contents.rewound_to(self._loops, start),
        ):
            yield
