"""The variables of a v1 graph, whose values lie in a Session."""

import weakref
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from trainback._adapters.tensorflow import private_api
from trainback._core import Error

_last_values: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def is_in_graph(variable: Any) -> bool:
    if isinstance(variable, tf.distribute.DistributedValues):  # Its initializer may raise.
        return False
    return isinstance(getattr(variable, "initializer", None), tf.Operation)


def variables_of(graph: Any) -> dict[str, Any]:
    keys = tf.compat.v1.GraphKeys.GLOBAL_VARIABLES, tf.compat.v1.GraphKeys.LOCAL_VARIABLES
    listed = (it for key in keys for it in graph.get_collection(key))
    return {it.op.name: it for it in listed if is_in_graph(it)}


def read(session: Any, variables: list[Any]) -> list[Any]:
    """None for one that has not been initialized."""
    if private_api.is_closed(session):
        return [_last_values.get(session, {}).get(it.op.name) for it in variables]
    try:
        return [np.asarray(it) for it in session.run(variables)] if variables else []
    except tf.errors.FailedPreconditionError:
        if len(variables) == 1:
            return [None]
    half = len(variables) // 2
    return read(session, variables[:half]) + read(session, variables[half:])


def assign(session: Any, variables: list[Any], values: list[Any]) -> None:
    """Through their initializers, which adds nothing to the graph."""
    if len(variables) != len(values):
        raise Error(f"it has {len(values)} variables in the snapshot, and {len(variables)} here")
    waiting = [pair for pair in zip(variables, values, strict=True) if pair[1] is not None]
    for variable, value in waiting:
        dtype = variable.dtype.base_dtype
        if dtype != tf.as_dtype(value.dtype) or not variable.shape.is_compatible_with(value.shape):
            raise Error(
                f"{variable.op.name} is {value.dtype}{list(value.shape)} in the snapshot, "
                f"and {dtype.name}{list(variable.shape)} here"
            )
    while waiting and not private_api.is_closed(session):
        # Several variables may begin from one tensor, which takes one value in a run.
        now = {it.initializer.inputs[1].ref(): (it, value) for it, value in waiting}
        feeds = {first: np.asarray(value) for first, (_, value) in now.items()}
        private_api.run_unchecked(session, [it.initializer for it, _ in now.values()], feeds)
        done = {id(it) for it, _ in now.values()}
        waiting = [it for it in waiting if id(it[0]) not in done]


def capture(session: Any, but: Container[str] = ()) -> dict[str, Any]:
    variables = {name: it for name, it in variables_of(session.graph).items() if name not in but}
    values = read(session, [*variables.values()])
    return {name: it for name, it in zip(variables, values, strict=True) if it is not None}


def restore(session: Any, saved: Mapping[str, Any]) -> None:
    variables = variables_of(session.graph)
    if lacking := sorted(saved.keys() - variables.keys()):
        raise Error(f"the Session's graph has no variable {lacking[0]}")
    assign(session, [variables[it] for it in saved], [*saved.values()])


def keep_last_values(session: Any) -> None:
    """For the state at the script's end, which comes after that of `with Session()`."""
    _last_values[session] = capture(session)


def closed_session_of(graph: Any) -> Any:
    return next((it for it in reversed([*_last_values]) if it.graph is graph), None)
