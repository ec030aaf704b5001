"""What the script's own code changes while a framework's trainer runs: its module's and its
callbacks' attributes, and its globals. The integration saves what the trainer changes."""

import json
import sys
from collections.abc import Mapping
from typing import Any

from trainback import _core
from trainback._base.messages import note
from trainback._core import Error
from trainback._heap import kinds
from trainback._heap.baseline import Baseline, Node, variables_of
from trainback._heap.capture import Capture, cannot_hold
from trainback._heap.kinds import Kind
from trainback._heap.restore import Restore, reading_snapshot
from trainback._script import sites
from trainback._script.writes import Writes
from trainback._state import objects
from trainback._state.tree import Incidental


class ScriptState:
    def __init__(self, tracked: Mapping[str, Any]) -> None:
        functions = (it for each in list(sites.modules.values()) for it in each.functions.values())
        called = (it for it in functions if it.name != "<module>" and it.node.name != "__init__")
        self._writes = Writes([statement for it in called for statement in it.node.body])
        roots = {
            k: it
            for each in sites.own_frames(sys._getframe())
            for k, it in variables_of(each).items()
        }
        self._baseline = Baseline([], roots | dict(tracked), self._writes)
        self._nodes = [it for it in self._baseline.by_id.values() if self._is_scripts(it)]
        self._tracked = {id(part) for it in tracked.values() for part in objects.walk(it)}
        self._told: set[str] = set()

    def _is_scripts(self, node: Node) -> bool:
        if node.kind in (Kind.ARRAY, Kind.CONTAINER, Kind.OPAQUE):
            return node.is_own and self._baseline.is_written(node)
        return node.is_own or any(kinds.is_environment(it.value) for it in node.lineage())

    def _models_among(self, stateful: dict[str, Any]) -> dict[str, Any]:
        """Such as an average of the weights that a callback keeps."""
        known = self._baseline.by_id
        own = {k: it for k, it in stateful.items() if id(it) not in known or known[id(it)].is_own}
        return {
            k: it for k, it in own.items() if objects.is_model(it) and not self._shares_weights(it)
        }

    def _shares_weights(self, model: Any) -> bool:
        parts = kinds.parts_of(model).values()
        return id(model) in self._tracked or any(id(it) in self._tracked for it in parts)

    def state_dict(self) -> dict[str, Any]:
        self._baseline.looks += 1
        capture = Capture(self._baseline, lambda *_: None)
        # A class of the script's may derive from the trainer's, whose attributes are not ours.
        found = {it.path: capture.change_of(it, self._writes.bound) for it in self._nodes}
        losses = sorted(set(map(cannot_hold, capture.losses)))
        for loss in (it for it in losses if it not in self._told):
            note(f"{loss}. The run is recorded, but a restart from here will stop")
        self._told.update(losses)
        changes = {path: it for path, it in found.items() if it}
        models = {
            k: objects.capture(it, k) for k, it in self._models_among(capture.stateful).items()
        }
        description = json.dumps({"changes": changes, "table": capture.table, "losses": losses})
        return {"variables": Incidental({"@": description, "@models": models, **capture.leaves})}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with reading_snapshot():
            leaves = state["variables"]
            saved = json.loads(leaves["@"])
            restore = Restore(self._baseline, leaves.__getitem__, saved["table"])
            for path, change in saved["changes"].items():
                restore.change(path, change, is_early=False)
            while restore.pending:
                restore.pending.popleft()()
            for name, it in leaves["@models"].items():
                if name in restore.stateful:
                    objects.Restorer(True).restore(restore.stateful[name], it, name)
            problems = [*map(str, saved["losses"]), *restore.problems.values()]
        if problems and not _core.environment_accepts_changes():
            raise Error(f"{problems[0]}; set TRAINBACK_ON_CHANGE=accept to go on without it")
