"""Follows calls through the script's own functions: to tell which loops train, and what they write.

It goes by names, and by the objects themselves where a frame has them.
"""

import ast
import functools
import inspect
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from trainback._base.values import instance_dict
from trainback._interface import registry
from trainback._script import sites, syntax
from trainback._script.sites import Function

_GRADIENTS = frozenset({"backward", "manual_backward", "gradient", "grad", "value_and_grad"})
_NO_OPTIMIZER = re.compile(r"sched|lr|env|prof|bar|ema", re.IGNORECASE)
_MODES = ("train", "eval")  # A model's, far more often than the script's own method.
_TRAINERS = ("self", "trainer")
_MOST_WRAPPERS = 8
_UNKNOWN = object()


def visible_in(frame: types.FrameType) -> dict[str, Any]:
    return {**frame.f_globals, **frame.f_locals}


def functions_named(name: str) -> list[Function]:
    """The functions and methods of that name, or the constructor of that class."""
    return [
        it
        for module in sites.modules.values()
        if name in module.defines
        for (own_name, _), it in module.functions.items()
        if own_name == name or (it.owner == name and own_name == "__init__")
    ]


def reached_by(nodes: Iterable[ast.AST], variables: Mapping[str, Any]) -> Iterator[ast.AST]:
    """Every node in them, and in the functions that they call. `variables` are those of `nodes`."""
    seen: set[Function] = set()
    waiting = [(it, variables) for it in nodes]
    while waiting:
        root, known = waiting.pop()
        for node in ast.walk(root):
            yield node
            for callee, its_own in _callees(node, known) if isinstance(node, ast.Call) else ():
                if callee not in seen:
                    seen.add(callee)
                    its_known = _globals_of(callee) | its_own
                    waiting += [(it, its_known) for it in callee.node.body]


def _globals_of(function: Function) -> dict[str, Any]:
    known = vars(sys.modules[function.module.name]) if function.module.name in sys.modules else {}
    return {name: known[name] for name in function.reads if name in known}


def _callees(call: ast.Call, known: Mapping[str, Any]) -> Iterator[tuple[Function, dict[str, Any]]]:
    for given in call.args:  # Such as an optimizer's closure.
        if found := _function_for(_value_of(given, known)):
            yield found, {}
        elif isinstance(given, ast.Name) and given.id not in known:
            yield from (
                (it, {}) for it in functions_named(given.id) if "." in it.name and not it.owner
            )
    name, called = syntax.last_name(call.func), _value_of(call.func, known)
    receiver = getattr(call.func, "value", None)
    if found := _function_for(called):
        given_values = [receiver, *call.args] if found.owner and receiver else call.args
        values = (_value_of(it, known) for it in given_values)
        bound = zip(syntax.parameters_of(found.node), values, strict=False)
        yield found, {name: it for name, it in bound if it is not _UNKNOWN}
    elif receiver is None:
        yield from ((it, {}) for it in functions_named(name) if it.owner in (None, name))
    elif called is _UNKNOWN and (name not in _MODES or syntax.last_name(receiver) in _TRAINERS):
        is_module = any(
            it.name.endswith(syntax.last_name(receiver)) for it in sites.modules.values()
        )
        yield from ((it, {}) for it in functions_named(name) if it.owner or is_module)


def _value_of(node: ast.AST, known: Mapping[str, Any]) -> Any:
    """Runs none of the script's code."""
    if isinstance(node, ast.Attribute) and (owner := _value_of(node.value, known)) is not _UNKNOWN:
        return inspect.getattr_static(owner, node.attr, _UNKNOWN)
    found = known.get(node.id) if isinstance(node, ast.Name) else None
    return _UNKNOWN if found is None else found


def _function_for(value: Any) -> Function | None:
    for _ in range(_MOST_WRAPPERS):  # Such as a decorator's, or a compiler's.
        inner = value.func if type(value) is functools.partial else None
        value = instance_dict(value).get("__wrapped__", value if inner is None else inner)
    return sites.function_of(value.__code__) if type(value) is types.FunctionType else None


class Training(NamedTuple):
    has_gradients: bool
    steps_optimizer: bool
    steps_by_hand: bool

    def __bool__(self) -> bool:
        return self.has_gradients and (self.steps_optimizer or self.steps_by_hand)


def training_in(node: ast.AST, variables: Mapping[str, Any]) -> Training:
    reached = list(reached_by([node], variables))
    calls = [it for it in reached if isinstance(it, ast.Call)]
    if any(_is_whole_step(it, variables) for it in calls):
        return Training(has_gradients=True, steps_optimizer=True, steps_by_hand=False)
    return Training(
        any(syntax.last_name(it.func) in _GRADIENTS for it in calls),
        any(map(_steps_optimizer, calls)),
        any(map(_steps_by_hand, reached))
        or (any(map(_differentiates_function, calls)) and any(map(_is_descent, reached))),
    )


def may_call_a_library(node: ast.AST, variables: Mapping[str, Any]) -> bool:
    """If it cannot, it cannot train in a way that the source does not show."""
    called = (it.func for it in reached_by([node], variables) if isinstance(it, ast.Call))
    others = (it for it in called if not syntax.is_inert_call(it))
    return any(not isinstance(it, ast.Name) or not functions_named(it.id) for it in others)


def is_step_loop(loop: syntax.Loop, variables: Mapping[str, Any]) -> bool:
    """Whether it is the innermost loop that both takes gradients and updates the weights."""
    if not (own := training_in(loop, variables)):
        return False
    inner = [it for it in reached_by(loop.body, variables) if isinstance(it, syntax.Loop)]
    within = set(ast.walk(loop))
    found = (training_in(it, variables if it in within else {}) for it in inner if it is not loop)
    # An inner loop that steps by hand beside an optimizer moves an input, as an attack does.
    return not any(it and (it.steps_optimizer or not own.steps_optimizer) for it in found)


def _is_whole_step(call: ast.Call, variables: Mapping[str, Any]) -> bool:
    """Whether a library takes the gradients and updates the weights within this one call."""
    if (name := syntax.last_name(call.func)) != "run":
        return name == "train_on_batch"
    named = (_value_of(it, variables) for it in ast.walk(call))
    return any(adapter.is_update(it) for it in named for adapter in registry.adapters())


def _steps_optimizer(call: ast.Call) -> bool:
    if not isinstance(call.func, ast.Attribute):
        return False
    owner = syntax.last_name(call.func.value)
    if call.func.attr == "step":
        return "opt" in owner.lower() or not _NO_OPTIMIZER.search(owner)
    if call.func.attr in ("apply", "update"):
        return "opt" in owner and (call.func.attr == "apply" or len(call.args) > 1)
    return call.func.attr in ("apply_gradients", "apply_updates")


def _steps_by_hand(node: ast.AST) -> bool:
    match node:
        case ast.AugAssign(ast.Attribute(_, "data")) | ast.Call(
            ast.Attribute(_, "sub_" | "assign_sub")
        ):
            return True
        case ast.AugAssign(_, ast.Sub(), value) | ast.Assign([ast.Attribute(_, "data")], value):
            return "grad" in syntax.names_in(value)
        case ast.Call(ast.Attribute(_, "add_" | "copy_"), given):
            return "grad" in syntax.names_in(*given)
    return False


def _differentiates_function(call: ast.Call) -> bool:
    """As in `grad(loss)(weights)`. Such weights are replaced, and not changed in place."""
    return isinstance(call.func, ast.Call) and syntax.last_name(call.func.func) in _GRADIENTS


def _is_descent(node: ast.AST) -> bool:
    match node:
        case ast.BinOp(_, ast.Sub(), ast.BinOp(op=ast.Mult())):
            return True
    return False
