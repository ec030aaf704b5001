"""Puts a snapshot's place and variables back into the script, on the way that a Guide leads."""

import functools
import json
from collections.abc import Callable
from types import FrameType
from typing import Any

from trainback._base.messages import note
from trainback._core import Error
from trainback._heap.baseline import Baseline
from trainback._heap.packing import Stored
from trainback._heap.restore import Restore, reading_snapshot
from trainback._record import first_values
from trainback._record.guide import Guide, move_generator, read_again
from trainback._record.loops import Entered, LoopStack
from trainback._record.process import Process
from trainback._record.source import runtime
from trainback._script import sites
from trainback._sources import anchors
from trainback._state.tree import SavedState

_NOT_DEALT_ANEW = (
    "the run had another number of processes, and only a loader with a distributed sampler can "
    "be redistributed, so samples may be repeated or lost"
)


def place_in(saved: SavedState) -> Stored | None:
    """None for the state at the script's end, and for one whose variables a bundle withholds."""
    if "@record" not in saved.names():
        raise Error("the run was recorded from a trainer, and the script now has a loop of its own")
    with reading_snapshot():
        text = saved.read("@record").get("place")
        return dict(json.loads(text)) if type(text) is str else None


class Resume:
    def __init__(
        self,
        place: Stored,
        saved: SavedState,
        baseline: Baseline,
        stack: LoopStack,
        on_arrival: Callable[[Entered], Any],
    ) -> None:
        """`on_arrival` gives the first item of the innermost loop."""
        self.place, self._baseline, self._stack = place, baseline, stack
        self._on_arrival = on_arrival
        with reading_snapshot():
            self._anchored = saved.read("@record").get("iterator")  # Only in a rewound state.
            if place["obstacles"]:
                raise Error(str(place["obstacles"][0]))
            self.restore = restore = Restore(baseline, saved.read, place["table"])
            attributes = frozenset(place["attributes"])
            self.guide = guide = Guide(place["frames"], restore, attributes, self._enter_on_the_way)
            restore.remake, restore.fill_array = guide.remake, saved.fill
            restore.move_generator = functools.partial(move_generator, restore=restore)
            guide.set_later = baseline.writes.bound if baseline.writes else set()
            guide.finished_frames = baseline.frames[place["shared"] :]
            self._set_changes(is_early=True)
            for frame in baseline.frames[: place["shared"]]:
                leg = guide.add_leg(frame)
                leg.set_early(restore)
                is_called_from = frame is not baseline.frames[-1] and not guide.finished_frames
                leg.has_arrived = is_called_from or len(guide.legs) < place["shared"]

    def use_first_paths(self, paths: first_values.OwnPaths) -> None:
        with reading_snapshot():
            self.restore.problems.update({it: it for it in paths.restore(self.place["own_paths"])})

    def is_on_the_way(self, site: int, frame: FrameType) -> bool:
        """For the loop of the origin, which the run may have finished."""
        leg = self.guide.legs[-1]
        return leg.frame is frame and sites.loops[site].node in leg.loops

    def _enter_on_the_way(
        self, site: int, iterable: Any, frame: FrameType, stored: Stored
    ) -> Entered:
        with reading_snapshot():
            generators = self.restore.leaf(stored["generators"]) if "generators" in stored else None
        entered = self._stack.enter(site, iterable, frame, generators)
        if "is_counted" in stored and stored["count"]:
            note(f"fast-forwarding the loop at {entered.loop} by {stored['count']} iterations")
            read_again(entered, stored["count"])
        legs = self.guide.legs
        if len(legs) == len(self.place["frames"]) and entered.loop.node is legs[-1].path[-1]:
            entered.advance = self._on_arrival
        return entered

    def _set_changes(self, is_early: bool) -> None:
        for path, change in self.place["changes"].items():
            self.restore.change(path, change, is_early)

    def finish(self, first_weights: int, process: Process, is_resized: bool) -> list[str]:
        """Call in the innermost loop. Sets everything, and says what could not be put back."""
        runtime.guide, restore = None, self.restore
        with reading_snapshot():
            for attempt in range(2):  # One object may be made from another that comes later.
                if attempt == 0 or restore.problems:
                    restore.begin_again()
                    for leg in self.guide.legs:
                        leg.set_all(restore)
                    self._set_changes(is_early=False)
            for entered in self._stack.all():
                leg = next(it for it in self.guide.legs if it.frame is entered.frame)
                leg.move(entered, restore, is_origin=entered.origin is not None)
            restore.do_pending()
            if self._anchored:
                self._move_from_anchor(self._stack.all()[-1])
            restore.fill_again()  # Moving the data may have drawn from its generators.
            self._set_changes(is_early=False)
            process.entropy.draws.clear()
            process.entropy.draws.update(
                {str(k): int(it) for k, it in self.place["entropy"].items()}
            )
            process.files.put_back({str(k): int(it) for k, it in self.place["logs"].items()})
            objections = [*map(str, self.place["losses"]), *restore.problems.values()]
            if is_resized and not restore.has_dealt_anew:
                objections.append(_NOT_DEALT_ANEW)
            # With other weights, the script has loaded a checkpoint of its own and its counters.
            if not is_resized and self.place["first_weights"] == first_weights:
                objections += first_values.other_numbers(
                    self._baseline, self.place["first_numbers"]
                )
        return objections

    def _move_from_anchor(self, entered: Entered) -> None:
        described = anchors.position_in(self._anchored)
        place, count = json.loads(described["place"]), entered.count
        restore = Restore(self._baseline, described["leaves"].__getitem__, place["table"])
        restore.remake = self.guide.remake
        restore.move_generator = functools.partial(move_generator, restore=restore)
        leg = self.guide.legs[-1]
        leg.loops[entered.loop.node], entered.count = place["loop"], 0
        leg.move(entered, restore, is_origin=entered.origin is not None)
        restore.do_pending()
        anchors.catch_up(self._anchored, lambda: read_again(entered, entered.count + 1))
        entered.count = count
        self.restore.problems |= restore.problems

    @property
    def stateful(self) -> dict[str, Any]:
        return self.restore.stateful
