"""Leads a restart from the origin to the place of its snapshot.

The guards of the rewritten code ask it about each statement. It lets those run that hold the place
or that make an object again, gives each loop on the way one turn, and skips the rest.
"""

import ast
import contextlib
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from trainback import _core
from trainback._base.frames import set_variables
from trainback._core import Error
from trainback._heap import iterators
from trainback._heap.baseline import variables_of
from trainback._heap.packing import Stored
from trainback._heap.restore import Restore
from trainback._record.place import turns_in
from trainback._record.source import remaking, runtime
from trainback._script import calls, sites, syntax

_KEEP_A_RANGE = {"range", "trange", "tqdm", "enumerate", "zip", "int", "cycle", "get", "getenv"}
_EDITED = "the script no longer has the loop or the call that the snapshot lies in"


class Leg:
    """The way through one function."""

    def __init__(self, record: Stored, frame: FrameType, attributes: frozenset[str]) -> None:
        function = sites.function_of(frame.f_code)
        target = function.statement_for(record["key"]) if function else None
        if function is None or target is None:
            raise Error(_EDITED)
        self.record, self.frame, self.function = record, frame, function
        self.path = function.path_to(target)
        loops = [it for it in self.path if isinstance(it, syntax.Loop)]
        if len(loops) != len(record["loops"]):
            raise Error(f"{function.where(target)} lies in other loops than it did")
        self.loops: dict[ast.stmt, Stored] = dict(zip(loops, record["loops"], strict=True))
        self.to_run = remaking.to_run(function, target, frozenset(record["make"]), attributes)
        self.is_stale = True  # Whether its variables are yet to be set.
        self.has_arrived = False

    def keep_arguments(self, call: ast.stmt, set_later: set[str]) -> None:
        """The numbers that the call passes on as they are stay the script's, such as a count of
        epochs. `set_later` are the names that may have changed since."""
        calls_made = [it for it in ast.walk(call) if isinstance(it, ast.Call)]
        if len(calls_made) == 1 and set_later.isdisjoint(syntax.names_in(calls_made[0])):
            given = variables_of(self.frame)
            names = set(syntax.parameters_of(self.function.node)) - syntax.bound_by(
                *self.function.node.body
            )
            for name in (it for it in names if type(given.get(it)) in (int, float)):
                self.record["variables"].pop(name, None)

    def set_early(self, restore: Restore) -> None:
        """Sets the variables that need nothing made."""
        later = set(self.record["make"]) - set(self.record.get("set_anew", ()))
        self._set(restore, [it for it in self.record["variables"] if it not in later])
        self.is_stale = False

    def set_unbound(self, restore: Restore) -> None:
        self._set(
            restore, sorted(self.record["variables"].keys() - variables_of(self.frame).keys())
        )

    def set_all(self, restore: Restore) -> None:
        # In the order of the source, since an optimizer is made from a model.
        order = [
            it for each in self.function.parents for it in syntax.bound_by(*syntax.header_of(each))
        ]
        last = {name: at for at, name in enumerate(order)}
        self._set(restore, sorted(self.record["variables"], key=lambda it: last.get(it, -1)))

    def _set(self, restore: Restore, names: list[str]) -> None:
        for name in names:
            live = self.frame.f_locals.get(name)
            set_variables(
                self.frame, {name: restore.value(self.record["variables"][name], live, name)}
            )

    def move(self, turns: _core.Turns, restore: Restore, is_origin: bool = False) -> None:
        """Gives a loop the iterator that it had."""
        loop = sites.loops[turns.site]
        stored, turns.advance = self.loops[loop.node], None
        if "iterator" in stored:
            restore.takes_live_end = _has_fixed_end(loop, is_origin)
            turns.iterator = restore.value(stored["iterator"], turns.iterator, "")
            restore.takes_live_end = False
        elif "is_counted" in stored:
            read_again(turns, stored["count"])
        turns.count = stored["count"]


def read_again(turns: _core.Turns, count: int) -> None:
    try:
        while turns.count < count:
            next(turns.iterator)
            turns.count += 1
    except StopIteration:
        raise Error(f"the data of the loop at {sites.loops[turns.site]} now ends earlier") from None


def _has_fixed_end(loop: sites.Site, is_origin: bool) -> bool:
    """Whether its header means now what it meant on entry, so that more epochs can be given."""
    header = loop.node.iter
    differences = (it for it in ast.walk(header) if type(getattr(it, "op", None)) is ast.Sub)
    if any(type(getattr(it, "right", None)) is not ast.Constant for it in differences):
        return False  # It may count from the script's own checkpoint.
    if is_origin:  # The restart has evaluated it before it set any variable.
        return True
    called = (syntax.last_name(it.func) for it in ast.walk(header) if isinstance(it, ast.Call))
    if not _KEEP_A_RANGE.issuperset(called):
        return False
    ranges = [
        it
        for it in ast.walk(header)
        if isinstance(it, ast.Call) and "range" in syntax.last_name(it.func)
    ]
    ends = [it.args[min(1, len(it.args) - 1)] for it in ranges if it.args] or [header]
    stores = (it for it in ast.walk(loop.node) if type(getattr(it, "ctx", None)) is ast.Store)
    return syntax.names_in(*ends).isdisjoint(map(syntax.last_name, stores))


class Guide:
    def __init__(
        self,
        records: list[Stored],
        restore: Restore,
        attributes: frozenset[str],
        enter: Callable[[int, Any, FrameType, Stored], _core.Turns],
    ) -> None:
        """`enter` makes the iterator of a loop on the way."""
        self._records, self._restore, self._attributes = records, restore, attributes
        self._enter = enter
        self.legs: list[Leg] = []
        self.finished_frames: list[FrameType] = []  # The run has left these.
        self.is_step_loop: Callable[[int, FrameType], bool] = lambda site, frame: False
        self.set_later: set[str] = set()  # The attributes and globals that the training sets.
        self._turns_given: list[int] = []

    def add_leg(self, frame: FrameType) -> Leg:
        self.legs.append(Leg(self._records[len(self.legs)], frame, self._attributes))
        return self.legs[-1]

    def _leg_of(self, frame: FrameType) -> Leg | None:
        if frame in self.finished_frames:
            raise runtime.Leave
        if leg := next((it for it in self.legs if it.frame is frame), None):
            return leg
        is_awaited = self.legs[-1].has_arrived and len(self.legs) < len(self._records)
        function = sites.function_of(frame.f_code) if is_awaited else None
        is_next = function and function.key == self._records[len(self.legs)]["key"][0]
        if is_next and sites.own_frames(frame.f_back)[-1] is self.legs[-1].frame:
            call, leg = self.legs[-1].path[-1], self.add_leg(frame)
            if isinstance(leg.function.node, ast.FunctionDef):
                leg.keep_arguments(call, self.set_later)
            return leg
        return None

    def runs(self, frame: FrameType, line: int, column: int) -> bool:
        if (leg := self._leg_of(frame)) is None:
            return True
        statement = leg.function.by_position[line, column]
        if leg.has_arrived:
            raise Error(f"{leg.function.where(leg.path[-1])} no longer leads to the training loop")
        if statement not in leg.path and statement not in leg.to_run:
            return False
        if leg.is_stale:
            leg.set_early(self._restore)
        if statement is leg.path[-1]:
            leg.has_arrived = True
            leg.set_unbound(self._restore)
        return True

    def is_at(self, frame: FrameType, line: int, column: int) -> bool:
        leg = self._leg_of(frame)
        return leg is not None and leg.function.by_position[line, column] in leg.path

    def branch(self, frame: FrameType, line: int, column: int) -> bool:
        leg = self._leg_of(frame)
        assert leg
        statement: Any = leg.function.by_position[line, column]
        return any(it in leg.path for it in statement.body)

    def lands(self, frame: FrameType) -> bool:
        return any(it.frame is frame for it in self.legs)

    def enter(self, site: int, iterable: Any, frame: FrameType) -> Any:
        leg = self._leg_of(frame)
        if site == sites.DELEGATION:
            turns = _core.Turns(site, iterable)
            turns.advance = self.give_turn if leg and leg.has_arrived else None
            return turns
        if leg and (stored := leg.loops.get(sites.loops[site].node)):
            turns = self._enter(site, iterable, frame, stored)
            turns.advance = turns.advance or self.give_turn
            return turns
        if self.is_step_loop(site, frame):
            raise runtime.Leave
        return _core.Turns(site, iterable)

    def give_turn(self, turns: _core.Turns) -> Any:
        """An item that only fits the loop's target. Its variables are set afterwards."""
        if turns.site == sites.DELEGATION:
            return None
        loop = sites.loops[turns.site]
        if self._turns_given.count(turns.site) > len(self._records):
            raise Error(f"the loop at {loop} no longer leads to the place of the snapshot")
        self._turns_given.append(turns.site)
        self.legs[-1].is_stale = True
        return _shaped_as(getattr(loop.node, "target", None))

    def remake(self, name: str) -> Iterator[Any]:
        """What the functions on the way assign to that name elsewhere, such as a best model."""
        for leg in reversed(self.legs):
            for maker in remaking.makers_of(leg.function, name) if name else ():
                code = compile(ast.Expression(maker), leg.function.module.path, "eval")
                with contextlib.suppress(Exception):
                    made = eval(code, calls.visible_in(leg.frame))
                    yield made


def _shaped_as(target: ast.AST | None) -> Any:
    return (
        [_shaped_as(it) for it in target.elts] if isinstance(target, ast.Tuple | ast.List) else None
    )


def move_generator(generator: Any, record: Stored, restore: Restore) -> None:
    """Takes one of the script's own generators to the `yield` at which it stood."""
    guide = Guide([record], restore, frozenset(), lambda site, it, *_: _core.Turns(site, it))
    leg = guide.add_leg(generator.gi_frame)
    for turns in (it for it in iterators.held_by(generator) if type(it) is _core.Turns):
        is_on_path = turns.site != sites.DELEGATION and sites.loops[turns.site].node in leg.path
        turns.advance = guide.give_turn if is_on_path else _end
    outer, runtime.guide = runtime.guide, guide
    try:
        next(generator, None)
    finally:
        runtime.guide = outer
    if not leg.has_arrived or generator.gi_frame is None:
        raise Error(f"{leg.function.name} no longer yields where it did")
    leg.set_all(restore)
    for turns in turns_in(generator, leg.path):
        leg.move(turns, restore)
    if "delegate" in record:
        turns = generator.gi_yieldfrom
        turns.advance, turns.iterator = None, restore.value(record["delegate"], turns.iterator, "")


def _end(_: Any) -> Any:
    raise StopIteration
