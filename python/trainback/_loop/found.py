"""Joins the state that is found beside a trainer to the Loop that records it."""

import copy
from collections.abc import Mapping
from typing import Any

from trainback._heap.beside_trainer import Attributes, BesideTrainer
from trainback._interface.trainers import TrainerParts
from trainback._loop.loop import Loop
from trainback._state.tree import Incidental


class Found:
    def __init__(self, loop: Loop, parts: TrainerParts, listed: Mapping[str, Any]) -> None:
        """`listed` is what the integration is about to track."""
        self._loop = loop
        tracked, monitor = {**loop.state.tracked.objects, **listed}, loop.state.check.monitor
        self._beside = BesideTrainer(parts, tracked, loop.launch.unasked)
        if parts.covers_libraries:
            monitor.saved_whole = [*parts.callbacks, *parts.roots.values(), *listed.values()]
        monitor.saves_variables = loop.launch.unasked

    def note_loaded(self, before: Attributes) -> None:
        self._beside.note_loaded(before)

    def state_dict(self) -> dict[str, Any]:
        return {"variables": Incidental(self._beside.capture())}

    def copy(self) -> dict[str, Any]:
        """A state without the models, which stays as it is while the training goes on."""
        return {"variables": copy.deepcopy(self._beside.capture(with_stateful=False))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.object_to(self._beside.restore(state["variables"]))

    def object_to(self, reasons: list[str]) -> None:
        """Stops the restart once its pass begins. Until then, a callback may make what it lacks."""
        if self._loop.begun:
            changes = self._loop.state.context.changes
            changes += [it for it in reasons if it not in changes]
