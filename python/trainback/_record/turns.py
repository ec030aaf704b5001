"""Reads a loop's variables for what a compiled step does not announce: its weights and its loss."""

import ast
import functools
import re
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from trainback._heap.baseline import Baseline
from trainback._loop.nonfinite import UNSEEN_LOSS
from trainback._record.loops import Entered
from trainback._record.source import liveness
from trainback._script import calls, sites, syntax
from trainback._state import arrays, functional

_WEIGHTS = re.compile(r"param|weight|theta", re.IGNORECASE)
_LOSS = re.compile(r"loss", re.IGNORECASE)
_NO_STEPS_LOSS = re.compile(
    r"(?<![a-z])(e?val(id\w*)?|test|best|total|running|avg|mean)_", re.IGNORECASE
)
_FIRST_LOOKS, _TURNS_A_LOOK = 4, 32


@functools.cache
def _carried_by(loop: sites.Site) -> list[str]:
    """The variables that the loop's code reads, and that a snapshot between two turns holds."""
    live = liveness.live_at(loop.function, loop.node)
    reached = list(calls.reached_by(loop.node.body, {}))
    named = {it.id for it in reached if type(it) is ast.Name}
    shared = {name for it in reached if type(it) is ast.Global for name in it.names}
    return sorted(shared | (named if liveness.EVERY in live else named & live))


def _carried_arrays(loop: sites.Site, frame: FrameType) -> dict[str, list[Any]]:
    own, shared = frame.f_locals, frame.f_globals
    return {it: functional.arrays_in(own.get(it, shared.get(it))) for it in _carried_by(loop)}


def trained_variables(entered: Entered) -> list[str]:
    """The variables with arrays that the loop is likely to replace."""
    loop, variables = entered.loop, entered.frame.f_locals
    bound = liveness.set_in_loops(loop.function, loop.node)
    found = _carried_arrays(loop, entered.frame).items() if functional.is_possible() else ()
    return [k for k, it in found if it and (k in bound or functional.is_node(variables.get(k)))]


@functools.cache
def _loss_holders(loop: sites.Site) -> list[str]:
    """The variables that the loop's own statements assign, the likeliest first."""
    assigned = [it for it in syntax.in_scope(*loop.node.body) if type(it) is ast.Assign]
    names = [
        name
        for it in sorted(assigned, key=syntax.position_of)
        for name in sorted(syntax.bound_by(*it.targets))
        if not _NO_STEPS_LOSS.search(name)
    ]
    return sorted(dict.fromkeys(names), key=lambda it: (it != "loss", not _LOSS.search(it)))


def _losses_in(loop: sites.Site, frame: FrameType) -> dict[str, Any]:
    variables, found = frame.f_locals, {}
    for name in _loss_holders(loop):
        value = variables.get(name)
        if type(value) is dict:
            found[name] = value.get("loss")
        elif _LOSS.search(name):
            found[name] = value
    return found


def _is_number(value: Any) -> bool:
    if not functional.is_array(value):
        return type(value) is float
    library = arrays.library_of(value)
    if library is None or value.shape != () or library.is_spent(value):
        return False
    return library.holds_floats(value)


class Turn:
    """Of a loop with steps. Make it as the turn begins."""

    def __init__(self, entered: Entered, baseline: Baseline) -> None:
        self._loop, self._baseline = entered.loop, baseline
        self._earlier_losses = _losses_in(entered.loop, entered.frame)

    def made_arrays(self, frame: FrameType) -> list[Any]:
        """Those that the training has made, and that the next turn may read."""
        found = (it for each in _carried_arrays(self._loop, frame).values() for it in each)
        return [it for it in found if id(it) not in self._baseline.by_id]

    def loss(self, frame: FrameType, made: list[Any], step: int) -> Any:
        """Without a variable for it, it is known only once it has spoiled the weights."""
        for name, it in _losses_in(self._loop, frame).items():
            if it is not self._earlier_losses.get(name) and _is_number(it):
                return it
        if not functional.count_spoiled(functional.sample(made, step)):
            return None
        weights = [*filter(functional.is_weight, made)]
        return UNSEEN_LOSS if 3 * functional.count_spoiled(weights) > len(weights) else None


class ChangeWatch:
    """Gives a loop its items, and looks between some turns for weights that are new."""

    def __init__(self, may_train: Callable[[bool], bool], on_change: Callable[[Entered], Any]):
        """`may_train` is told whether the name of a changed variable speaks of weights. `on_change`
        gives the next item."""
        self._may_train, self._on_change = may_train, on_change
        self._earlier: dict[str, list[weakref.ref[Any]]] = {}

    def __call__(self, entered: Entered) -> Any:
        if entered.holds_steps:  # An inner loop has them.
            entered.advance = None
        elif entered.count <= _FIRST_LOOKS or entered.count % _TURNS_A_LOOK == 0:
            changed = self._changed_in(entered)
            if changed and self._may_train(any(map(_WEIGHTS.search, changed))):
                entered.advance = None
                return self._on_change(entered)
        try:
            item = next(entered.iterator)
        except BaseException:
            entered.has_ended = True
            raise
        entered.count += 1
        return item

    def _changed_in(self, entered: Entered) -> list[str]:
        found = _carried_arrays(entered.loop, entered.frame).items()
        earlier = self._earlier
        weights = {name: [it for it in each if it.ndim > 0] for name, each in found}
        self._earlier = {name: [*map(weakref.ref, each)] for name, each in weights.items()}
        return [
            name
            for name, each in weights.items()
            if len(each) == len(earlier.get(name, ()))
            and any(
                was() is not it and functional.is_weight(it)
                for was, it in zip(earlier.get(name, ()), each, strict=True)
            )
        ]
