"""The entry of the outermost loop in which training begins. Up to there, a restart just runs."""

from types import FrameType
from typing import Any

from trainback._base.collector import collector_paused
from trainback._heap.baseline import Baseline
from trainback._record.state import FoundState
from trainback._script import sites, syntax
from trainback._script.writes import Writes


class Origin:
    @collector_paused()
    def __init__(self, loop: sites.Site, frame: FrameType, iterable: Any, trains: bool) -> None:
        """Unless it is known that the loop `trains`, only what cannot be caught up on is done."""
        self.loop, self.entry = loop, loop.outermost_entries
        self._frames = sites.own_frames(frame)
        self._later = [it for each in self._frames for it in _from_here_on(each)]
        self.baseline = Baseline.of_loop(
            self._frames, iterable, Writes(self._later) if trains else None
        )
        self._state = FoundState(self.baseline.stateful()) if trains else None

    def state(self) -> FoundState:
        if self._state is None:
            self.baseline.writes = Writes(self._later)
            self._state = FoundState(self.baseline.stateful())
        return self._state


def _from_here_on(frame: FrameType) -> list[Any]:
    """The statements that the frame is yet to run, but for the calls that it is in."""
    function = sites.function_of(frame.f_code)
    assert function
    if (statement := function.statement_at(frame)) is None:
        return list(function.node.body)
    first = syntax.position_of(statement)
    later = [it for it in function.parents if syntax.position_of(it) > first]
    loops = [it for it in function.path_to(statement) if isinstance(it, syntax.Loop)]
    return [*loops, *(it for it in later if not isinstance(it, syntax.Definition))]
