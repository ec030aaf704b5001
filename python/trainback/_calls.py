"""Matches a script's calls of steps() with those of the run that it goes on from.

One script counts its epochs from the start, and so makes all its earlier calls again. Another
starts where the run is. The variable that counted the calls tells them apart: it is saved, and
looked at again. Without one, what the script has done with `run.epoch` decides.
"""

from types import FrameType
from typing import Any

from trainback import _core, _script
from trainback._place import Place


class Calls:
    def __init__(self) -> None:
        self.count = 0
        self._uses_of_epoch: set[_script.Use] = set()
        self._counters: dict[int, int] = {}  # Those that have gone up by one at each call.

    def note_read_of_epoch(self, frame: FrameType) -> None:
        if self.count == 0:
            self._uses_of_epoch.add(_script.use_of_attribute(frame))

    def enter(self, place: Place, frame: FrameType, tracked: dict[str, Any]) -> None:
        """A call beyond those that the run has had."""
        now = _by_key(_script.enclosing_loop(frame, tracked))
        if self.count > 0:
            now = {key: it for key, it in now.items() if self._counters.get(key) == it - 1}
        place.call, place.first_epoch = self.count, place.epoch
        self._note_counters(place, now)
        self.count += 1

    def catch_up(
        self, place: Place, frame: FrameType, tracked: dict[str, Any], epochs: int | None
    ) -> bool:
        """Whether this call is the one that the snapshot is in."""
        loop = _script.enclosing_loop(frame, tracked)
        now = _by_key(loop)
        if self.count == 0 and self._starts_there(place, loop, epochs):
            self.count = place.call
            if epochs == 1 or _script.Use.SUBTRACTED in self._uses_of_epoch:
                place.first_epoch = place.epoch
        self.count += 1
        if self.count <= place.call:
            return False
        known = {key: it for key, it in now.items() if place.call == 0 or key == place.counter}
        self._note_counters(place, known)
        return True

    def _note_counters(self, place: Place, counters: dict[int, int]) -> None:
        self._counters = counters
        place.counter, place.count = next(iter(counters.items()), (0, 0))

    def _starts_there(self, place: Place, loop: _script.Counting, epochs: int | None) -> bool:
        if _script.Use.SUBTRACTED in self._uses_of_epoch:
            return True
        relies_on_epoch = _script.Use.OTHER in self._uses_of_epoch
        if (value := _by_key(loop).get(place.counter)) is None:
            return relies_on_epoch and epochs == 1
        return value == place.count or (relies_on_epoch and loop.counts_what_is_left)


def _by_key(loop: _script.Counting) -> dict[int, int]:
    return {_core.hash_bytes(name.encode()) >> 1: it for name, it in loop.numbers.items()}
