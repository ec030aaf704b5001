"""Which loops have steps. A snapshot holds what was decided, so that a restart counts alike."""

import json
from types import FrameType
from typing import Any

from trainback._core import Error
from trainback._script import calls, sites


class StepLoops:
    def __init__(self, is_chosen: bool) -> None:
        self.is_chosen = is_chosen  # By --loop.
        self._recorded: list[tuple[list[str], bool]] = []

    def has_steps(self, site: int, frame: FrameType) -> bool:
        loop = sites.loops[site]
        if loop.has_steps is None:
            loop.has_steps = next((it for key, it in self._recorded if loop.has_key(key)), None)
        if loop.has_steps is None and self.is_chosen:
            loop.has_steps = loop.is_chosen
        elif loop.has_steps is None:
            loop.has_steps = calls.is_step_loop(loop.node, calls.visible_in(frame))
        loop.matters |= loop.has_steps
        return loop.has_steps

    def text(self) -> str:
        decided = [(it.key, it.has_steps) for it in sites.loops if it.has_steps is not None]
        earlier = [it for it in self._recorded if it not in decided]
        return json.dumps(decided + earlier)

    def take(self, record: Any) -> None:
        try:
            decided = json.loads(record["loops"])
            self._recorded = [([str(key[at]) for at in range(3)], bool(it)) for key, it in decided]
        except (LookupError, TypeError, ValueError):
            raise Error("the snapshot's @record/loops is not well formed") from None
        for loop in sites.loops:
            loop.has_steps = None
