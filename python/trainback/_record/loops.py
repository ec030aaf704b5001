"""The loops that the script is in."""

import weakref
from types import FrameType
from typing import Any

from trainback import _core
from trainback._interface import registry
from trainback._record.source import runtime
from trainback._script import sites
from trainback._state.global_generators import GlobalGenerators
from trainback._state.tracked import TrackedGenerators

_DRAW_NOTHING = (range, list, tuple, type(runtime.forever))


class Entered(_core.Turns):
    """One entry of a loop. Only the loop holds it, so it ends however the loop is left."""

    def __init__(self, site: int, iterable: Any, frame: FrameType) -> None:
        super().__init__(site, iterable)
        self.loop, self.frame = sites.loops[site], frame
        self.generators: Any = None  # Their states before the iterator was made.
        self.origin: Any = None  # For an outermost loop, in case training begins in it.
        self.has_ended = False  # A traceback may hold it for longer.
        self.has_gradients = False
        self.takes_steps = False
        self.holds_steps = False
        self.is_repeat = False  # Whether its statement has entered such a loop already.
        self.inner_entries: tuple[int, set[Any]] = (0, set())  # In that turn.
        self.farewell: _core.Farewell | None = None

    def stand_in(self) -> "Entered":
        """For the same place in the script. It does not keep the loop from ending."""
        other = Entered(self.site, (), self.frame)
        other.iterator, other.count = self.iterator, self.count
        other.is_repeat, other.generators = self.is_repeat, self.generators
        return other


class LoopStack:
    def __init__(self) -> None:
        self._loops: list[weakref.ref[Entered]] = []
        self._outermost_entries: set[Any] = set()
        self._frameworks: list[str] | None = None
        self._global_generators: GlobalGenerators
        self.own_generators = TrackedGenerators()  # Those of the script's that a loader may use.

    def enter(self, site: int, iterable: Any, frame: FrameType, generators: Any = None) -> Entered:
        """`generators` are the states with which the run has entered the loop."""
        if type(iterable) not in _DRAW_NOTHING:
            if self._frameworks != (imported := registry.imported()):
                self._frameworks, self._global_generators = imported, GlobalGenerators()
            if generators:
                self._global_generators.set(generators["global"])
                self.own_generators.set(generators["own"])
            generators = {"global": self._global_generators.get(), "own": self.own_generators.get()}
        entered = Entered(site, iterable, frame)
        entered.generators = generators
        self.innermost()
        self._loops.append(weakref.ref(entered))
        return entered

    def has_step_loop(self) -> bool:
        return any(it.takes_steps for it in self.all())

    def note_steps(self) -> None:
        """Call as the innermost begins to take steps."""
        outer = None
        for entered in self.all():
            if not entered.holds_steps:
                entered.holds_steps = entered.loop.matters = True
                if outer and outer.inner_entries[0] != outer.count:
                    outer.inner_entries = outer.count, set()
                seen = outer.inner_entries[1] if outer else self._outermost_entries
                way = entered.loop, *map(sites.statement_of, sites.own_frames(entered.frame.f_back))
                entered.is_repeat = way in seen
                seen.add(way)
            outer = entered

    def innermost(self) -> Entered | None:
        while self._loops:
            if (found := self._loops[-1]()) is not None and not found.has_ended:
                return found
            self._loops.pop()
        return None

    def all(self) -> list[Entered]:
        """The outermost first."""
        return [found for it in self._loops if (found := it()) is not None and not found.has_ended]
