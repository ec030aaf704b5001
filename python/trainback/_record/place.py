"""Describes where the script is and what it holds there: its frames, their loops and variables."""

import ast
import inspect
import itertools
import json
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

from trainback import _core
from trainback._heap import iterators, kinds
from trainback._heap.baseline import Baseline, variables_of
from trainback._heap.capture import Capture, Loss, cannot_hold
from trainback._heap.packing import Stored
from trainback._record.loops import Entered
from trainback._record.source import liveness, remaking
from trainback._script import sites, syntax


class TurnStart(NamedTuple):
    """How the innermost loop stood before the turn that it is in."""

    variables: dict[str, Any]  # Those that the turn may have set.
    position: Any  # That of an Anchor, which an IteratorPlace has described.


class Place:
    def __init__(
        self, baseline: Baseline, loops: list[Entered], start: TurnStart | None = None
    ) -> None:
        """The last of `loops` is between two turns, unless `start` is given."""
        self._baseline, self._loops, self._start = baseline, loops, start
        self.capture = Capture(baseline, self._describe_generator)
        self.functions: set[str] = set()  # The keys of all that a restart has to guard.
        self.obstacles: list[str] = []  # Why no restart can get here.
        self.changing: list[str] = []  # Variables that are stored and that the loops set.
        self.restructured: list[str] = []  # Models whose layers or hooks have changed.
        self._attributes: set[str] = set()  # Those that only the script can fill.
        self._counted: set[int] = set()  # Iterators that are read again up to their position.
        self.overridden: set[str] = set()  # Variables and attributes of the baseline.

        self.stored = self._describe_all(sites.own_frames(loops[-1].frame))
        self.leaves, self.stateful = self.capture.leaves, self.capture.stateful
        self.outside = [*baseline.outside(), *self.capture.outside]
        del (
            self.capture,
            self._loops,
        )  # A cycle would keep the loops from ending when they are left.

    def values_text(self) -> str:
        """Without the keys of its statements, which an edit of the script changes."""

        def without_key(it: Stored) -> Stored:
            return it | {"key": None} if {"key", "variables", "loops"} <= it.keys() else it

        return json.dumps(json.loads(json.dumps(self.stored), object_hook=without_key))

    def _describe_all(self, frames: list[FrameType]) -> Stored:
        baseline = self._baseline
        baseline.looks += 1
        self.functions |= {_function_of(it).key for it in baseline.frames}
        located = [(it, at) for it in frames if (at := self._locate(it, it is frames[-1]))]
        records = [
            self._describe(frame, at, [it for it in self._loops if it.frame is frame])
            for frame, at in located
        ]
        changes = self._describe_changes()
        for (frame, at), record in zip(located, records, strict=True):
            if frame.f_code.co_name == syntax.MODULE:  # A function may set these too.
                self._attributes.update(record["make"])
            self._add_what_remaking_reads(frame, at, record)
        self.losses = sorted({cannot_hold(it) for it in self.capture.losses if self._counts(it)})
        return {
            "frames": records,
            "shared": sum(it in baseline.frames for it in frames),
            "changes": changes,
            "attributes": sorted(self._attributes),
            "table": self.capture.table,
            "losses": self.losses,
            "obstacles": self.obstacles,
        }

    def _locate(self, frame: FrameType, is_innermost: bool) -> ast.stmt | None:
        function = _function_of(frame)
        statement = self._loops[-1].loop.node if is_innermost else function.statement_at(frame)
        own = [it for it in self._loops if it.frame is frame]
        why = None
        if statement is None:
            why = "its line has several statements"
        elif frame.f_code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE):
            why = "it lies within a generator or a coroutine"
        elif not _can_reach(function, statement, [it.loop.node for it in own]):
            why = "it lies in an `except`, a `finally`, or a loop that is not watched"
        elif repeat := next((it for it in own if it.is_repeat), None):
            why = (
                f"one statement enters the loop at {repeat.loop} again and again, through a "
                "comprehension or a library; write that as a `for` loop"
            )
        if why:
            where = f"{function.where(statement)}" if statement else function.name
            self.obstacles.append(f"a restart cannot get to {where}, since {why}")
        return None if why else statement

    def _describe_generator(self, _: Capture, generator: Any) -> Stored | None:
        frame = generator.gi_frame
        if (function := sites.function_of(frame.f_code)) is None:
            return None
        if inspect.getgeneratorstate(generator) == inspect.GEN_CREATED:
            return {"is_unstarted": True}
        at = function.statement_at(frame)
        if at is None or not _is_plain_yield(at):
            return None
        own = turns_in(generator, function.path_to(at))
        if not _can_reach(function, at, [sites.loops[it.site].node for it in own]):
            return None
        record = self._describe(frame, at, own)
        if generator.gi_yieldfrom is not None:
            record["delegate"] = self.capture.value(generator.gi_yieldfrom, f"({function.name})")
        self._add_what_remaking_reads(frame, at, record)
        return {"frame": record}

    def _describe(self, frame: FrameType, at: ast.stmt, loops: Sequence[_core.Turns]) -> Stored:
        function, variables = _function_of(frame), self._variables_of(frame)
        self.functions.add(function.key)
        first = self._baseline.variables_in(frame)
        live, set_in_loop = liveness.live_at(function, at), liveness.set_in_loops(function, at)
        record: Stored = {"key": function.keys[at], "variables": {}, "make": [], "loops": []}
        for name in sorted(variables.keys() if liveness.EVERY in live else variables.keys() & live):
            value = variables[name]
            if name in first:
                # At a restart the script may load its own checkpoint, and so begin otherwise.
                is_counter = name in set_in_loop and type(value) in kinds.SCALARS
                if kinds.is_same(first[name], value) and not is_counter:
                    continue
                self.overridden.add(f"{self._baseline.frames.index(frame)}:{name}")
            losses = len(self.capture.losses)
            self._add_variable(record, name, value)
            if name in set_in_loop and name not in self.changing:
                self.changing.append(name)
            self.capture.losses[losses:] = [
                it
                for it in self.capture.losses[losses:]
                if not self._is_remade(function, at, name, it)
            ]
        for name in sorted((variables.keys() & set_in_loop) - record["variables"].keys()):
            # No state, but --break may name it.
            if type(variables[name]) in (int, float) and not self._start:
                self._add_variable(record, name, variables[name])
        record["loops"] = [self._describe_loop(it) for it in loops]
        return record

    def _variables_of(self, frame: FrameType) -> dict[str, Any]:
        is_rewound = self._start and frame is self._loops[-1].frame
        return variables_of(frame) | (self._start.variables if self._start and is_rewound else {})

    def _is_remade(self, function: sites.Function, at: ast.stmt, name: str, loss: Loss) -> bool:
        """Whether the script's own statements give a restart what cannot be stored."""
        writes = self._baseline.writes
        if writes is None or writes.may_change(name):
            return False
        is_iterator = hasattr(type(loss.value), "__next__")
        return remaking.is_set_only_on_the_way(function, at, name) and (
            not is_iterator or remaking.is_read_only_by_next_loop(function, at, name)
        )

    def _add_variable(self, record: Stored, name: str, value: Any) -> None:
        to_make = self.capture.to_make
        try:
            record["variables"][name] = self.capture.value(value, name)
        except Exception:  # Such as a chain of objects that is too deep.
            self.capture.losses.append(Loss(name, value))
        if self.capture.to_make > to_make:
            record["make"].append(name)

    def _describe_loop(self, turns: _core.Turns) -> Stored:
        loop, capture = sites.loops[turns.site], self.capture
        # A failing step may have moved a generator on, and only its iterators are rewound.
        is_moved = self._start and not isinstance(turns, Entered)
        stored: Stored = {"count": 0 if is_moved else turns.count}
        if isinstance(loop.node, ast.While) or (self._start and turns is self._loops[-1]):
            return stored
        losses = len(capture.losses)
        iterator = capture.value(
            turns.iterator, f"({loop.function.name} {ast.unparse(loop.node.target)})"
        )
        if not (lost := capture.losses[losses:]):
            return stored | {"iterator": iterator}
        if not isinstance(turns, Entered) and any(inspect.isgenerator(it.value) for it in lost):
            return stored  # It may draw, and only an outer loop knows what the generators were.
        del capture.losses[losses:]
        # One that was made before may have been read before, and then no count tells where it is.
        is_outermost = turns is self._loops[0] and self._loops[0].frame in self._baseline.frames
        self._counted |= {
            id(it.value) for it in lost if is_outermost or id(it.value) not in self._baseline.by_id
        }
        if generators := getattr(turns, "generators", None):
            stored["generators"] = capture.leaf(generators, "(generators)")
        return stored | {"is_counted": True, "count": turns.count}

    def _describe_changes(self) -> dict[str, Stored]:
        capture, changes = self.capture, {}
        for node in list(self._baseline.by_id.values()):
            to_make = capture.to_make
            try:
                change = capture.change_of(node)
            except Exception:  # Such as a chain of objects that is too deep.
                capture.losses.append(Loss(node.name, node.value))
                continue
            if change is None:
                continue
            self.overridden.update(f"{node.path}.{it}" for it in change.get("fields", ()))
            self._attributes.update(change.get("make", ()))
            if "structure" in change:
                self.restructured.append(node.name)
                models = [it for it in node.lineage() if it.kind is kinds.Kind.STATEFUL]
                self._attributes |= {
                    remaking.REBUILT + it for each in models for it in each.last_names
                }
            if capture.to_make > to_make and "items" in change:
                change["is_to_make"] = True
                self._attributes |= node.last_names
            changes[node.path] = change | ({} if node.is_own else {"is_foreign": True})
        return changes

    def _add_what_remaking_reads(self, frame: FrameType, at: ast.stmt, record: Stored) -> None:
        """The statements that a restart runs again may read variables that the run is done with."""
        function, variables = _function_of(frame), self._variables_of(frame)
        seen = set(record["variables"])
        first = self._baseline.variables_in(frame)
        while record["make"] or self._attributes:
            chosen = remaking.to_run(
                function, at, frozenset(record["make"]), frozenset(self._attributes)
            )
            chosen -= set(function.path_to(at))
            read = syntax.read_by(*(part for it in chosen for part in syntax.header_of(it)))
            if not (more := read - seen):
                return
            seen |= more
            losses = len(self.capture.losses)
            for name in sorted(more):
                if name in first and kinds.is_same(first[name], variables.get(name)):
                    continue
                if name in variables:
                    self._add_variable(record, name, variables[name])
                if name not in variables or not remaking.is_set_only_on_the_way(function, at, name):
                    record.setdefault("set_anew", []).append(name)
                    record["make"].append(name)
            del self.capture.losses[losses:]

    def _counts(self, loss: Loss) -> bool:
        node, writes = self._baseline.by_id.get(id(loss.value)), self._baseline.writes
        is_unused = node and node.is_own and writes and writes.mentioned.isdisjoint(node.last_names)
        return id(loss.value) not in self._counted and not is_unused


class IteratorPlace(Place):
    """Only the iterator of the innermost loop."""

    def _describe_all(self, frames: list[FrameType]) -> Stored:
        loop = self._describe_loop(self._loops[-1])
        return {"loop": loop, "table": self.capture.table}

    def text(self) -> str:
        return json.dumps(self.stored)


def _function_of(frame: FrameType) -> sites.Function:
    function = sites.function_of(frame.f_code)
    assert function
    return function


def _is_plain_yield(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Yield() | ast.YieldFrom()) | ast.Assign(_, ast.Yield()):
            return True
    return False


def _can_reach(function: sites.Function, statement: ast.stmt, watched: list[Any]) -> bool:
    path = function.path_to(statement)
    for outer, inner in itertools.pairwise(path):
        handlers = (it.body for it in getattr(outer, "handlers", ()))
        if any(inner in it for it in (*handlers, getattr(outer, "finalbody", ()))):
            return False
    return [it for it in path if isinstance(it, syntax.Loop)] == watched


def turns_in(generator: Any, path: list[ast.stmt]) -> list[_core.Turns]:
    """The loops that a suspended generator is in, the outermost first."""
    held = [it for it in iterators.held_by(generator) if type(it) is _core.Turns]
    by_node = {sites.loops[it.site].node: it for it in held if it.site != sites.DELEGATION}
    return [by_node[it] for it in path if it in by_node]
