"""The state of a trainer that its integration does not list: what changes in its own and its
callbacks' attributes, in the model's, and under `record` in the script's variables."""

import json
import sys
from collections.abc import Mapping
from typing import Any

from trainback._base.messages import note
from trainback._base.values import instance_dict
from trainback._heap import kinds
from trainback._heap.baseline import Baseline, Node, variables_of
from trainback._heap.capture import Capture, Loss, cannot_hold
from trainback._heap.kinds import Kind
from trainback._heap.restore import Restore, reading_snapshot
from trainback._interface.trainers import TrainerParts
from trainback._script import sites
from trainback._script.writes import Writes
from trainback._state import objects

Attributes = dict[int, dict[str, Any]]  # By their owner's id.


def attributes_of(*owners: Any) -> Attributes:
    return {id(it): dict(instance_dict(it)) for it in owners}


class BesideTrainer:
    """Make it when the trainer has set everything up, and before anything is restored."""

    def __init__(self, parts: TrainerParts, tracked: Mapping[str, Any], unasked: bool) -> None:
        if not unasked:
            sites.add_imported_modules()
        functions = (it for each in list(sites.modules.values()) for it in each.functions.values())
        called = (it for it in functions if it.name != "<module>" and it.node.name != "__init__")
        self._writes = Writes([statement for it in called for statement in it.node.body])
        frames = sites.own_frames(sys._getframe()) if unasked else []
        variables = {k: it for each in frames for k, it in variables_of(each).items()}
        # Each value takes its path from the first root that leads to it.
        roots = _by_class(parts.callbacks) | dict(tracked) | variables
        self._baseline = Baseline.of_trainer(parts, roots, self._writes, with_modules=unasked)
        self._parts, self._tracked = parts, dict(tracked)
        self._nodes = [it for it in self._baseline.by_id.values() if self._is_covered(it)]
        self._told: set[str] = set()

    def _is_covered(self, node: Node) -> bool:
        if self._parts.covers_libraries:  # What a library changes in the data is its source's.
            return node.is_own or not node.is_data
        if node.kind in (Kind.ARRAY, Kind.CONTAINER, Kind.OPAQUE):
            return node.is_own and self._baseline.is_written(node)
        return node.is_own or any(kinds.is_environment(it.value) for it in node.lineage())

    def note_loaded(self, before: Attributes) -> None:
        """What a checkpoint has replaced since `before` is saved from now on, since a restart does
        not load that checkpoint."""
        loaded: set[int] = set()
        for node in (it for it in self._nodes if id(it.value) in before):
            for name, value in list(node.fields.items()):
                if not kinds.is_same(before[id(node.value)].get(name), value):
                    loaded.add(id(node.fields.pop(name)))
        for node in self._nodes:
            if node.kind in (Kind.ARRAY, Kind.CONTAINER, Kind.RANDOM) and not node.is_data:
                chain = [it for it in node.lineage() if it.kind is not Kind.STATEFUL]
                is_loaded = any(id(it.value) in loaded for it in chain[:3])
                node.has_changed |= is_loaded or node.is_own

    def _attributes_that_count(self, node: Node) -> set[str] | None:
        """A class of the script's may derive from a framework's, whose attributes are no state."""
        if not node.is_own or self._parts.is_plain(node.value):
            return None
        names = instance_dict(node.value) if self._parts.covers_libraries else ()
        return self._writes.bound | {it for it in names if not it.startswith("_")}

    def _untracked(self, stateful: dict[str, Any]) -> dict[str, Any]:
        """Such as an average of the weights, or a reference model."""
        known = self._baseline.by_id
        tracked = [part for it in self._tracked.values() for part in objects.walk(it)]
        saved = {id(it) for part in tracked for it in (part, *_contents_of(part))}
        return {
            name: it
            for name, it in stateful.items()
            if id(it) not in saved
            and not ((contents := _contents_of(it)) and saved.issuperset(map(id, contents)))
            and (self._parts.covers_libraries or id(it) not in known or known[id(it)].is_own)
        }

    def capture(self, with_stateful: bool = True) -> dict[str, Any]:
        self._baseline.looks += 1
        capture = Capture(self._baseline, lambda *_: None)
        changes = {}
        for node in self._nodes:
            try:
                change = capture.change_of(node, self._attributes_that_count(node))
            except Exception:  # Such as a chain of objects that is too deep.
                capture.losses.append(Loss(node.name, node.value))
                continue
            if change:
                changes[node.path] = change | _first_numbers(node, change)
                changes[node.path]["is_foreign"] = not node.is_own or node.path.startswith("(")
        losses = sorted(set(map(cannot_hold, capture.losses)))
        for loss in (it for it in losses if it not in self._told):
            note(f"{loss}. The run is recorded, but a restart from here will stop")
        self._told.update(losses)
        untracked = self._untracked(capture.stateful) if with_stateful else {}
        description = json.dumps({"changes": changes, "table": capture.table, "losses": losses})
        stateful = {name: objects.capture(it, name) for name, it in untracked.items()}
        return {"@": description, "@objects": stateful, **capture.leaves}

    def restore(self, leaves: dict[str, Any]) -> list[str]:
        """Gives what it could not put back. Callbacks may run between two calls, so it also undoes
        any change that the snapshot does not have."""
        with reading_snapshot():
            saved = json.loads(leaves["@"])
            restore = Restore(self._baseline, leaves.__getitem__, saved["table"])
            for node in self._nodes:
                restore.undo(node, saved["changes"].get(node.path, {}))
            for path, change in saved["changes"].items():
                restore.change(path, change, is_early=False)
            restore.do_pending()
            for name, it in leaves["@objects"].items():
                if name in restore.stateful:
                    objects.Restorer(True).restore(restore.stateful[name], it, name)
            edits = [it for each in saved["changes"].items() for it in self._edits(*each)]
            return [*map(str, saved["losses"]), *restore.problems.values(), *edits]

    def _edits(self, path: str, change: dict[str, Any]) -> list[str]:
        """Restoring a number would hide that the script now begins it otherwise."""
        node = self._baseline.by_path.get(path)
        now = _first_numbers(node, change).get("first", {}) if node else {}
        return [
            f"`{node.name}.{name}` began as {was} and now begins as {now[name]}"
            for name, was in change.get("first", {}).items()
            if node and now.get(name, was) != was
        ]


def _by_class(callbacks: list[Any]) -> dict[str, Any]:
    """By names that stay the same when a callback of another class is added."""
    named: dict[str, Any] = {}
    for callback in callbacks:
        name = f"({type(callback).__name__})"
        while name in named:
            name += "'"
        named[name] = callback
    return named


def _contents_of(stateful: Any) -> list[Any]:
    """What a wrapper has in common with the model or the optimizer that it wraps."""
    return objects.parameters_of(stateful) or kinds.groups_of(stateful)


def _first_numbers(node: Node, change: dict[str, Any]) -> dict[str, Any]:
    """Those with few digits, which are no random draws and no clock readings."""
    first = {name: node.fields.get(name) for name in change.get("fields", ()) if node.is_own}
    numbers = {k: repr(it) for k, it in first.items() if type(it) in (int, float)}
    short = {name: it for name, it in numbers.items() if len(it) <= 7}
    return {"first": short} if short else {}
