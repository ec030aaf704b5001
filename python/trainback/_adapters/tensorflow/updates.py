"""Tells `trainback record` of the gradients that the script takes for its variables.

In a graph that happens once, as it is built. So each call of a function, and each run of a Session,
that holds such gradients is an update. Its loss is known if it is among the results.
"""

import functools
import itertools
import math
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from trainback._adapters.tensorflow import functions, private_api
from trainback._adapters.tensorflow.v1 import objects, sessions
from trainback._adapters.tensorflow.v1.reach import VARIABLES, WRITES
from trainback._adapters.tensorflow.v1.variables import is_in_graph
from trainback._interface.adapter import UpdateListener
from trainback._interface.state import WeightSampler
from trainback._state import assignable

_MOST_FETCHES = 32
_STEPS_TO_AN_UPDATE = 4  # From the op that minimize() gives.


class _Gradients(NamedTuple):
    """By names, which do not keep their graph alive."""

    loss: str | None
    ops: set[str]
    variables: list[Any]  # Those that hold their own values.


_taken: weakref.WeakKeyDictionary[Any, list[_Gradients]] = weakref.WeakKeyDictionary()


def watch(listener: UpdateListener) -> None:
    def note(target: Any, sources: Any, gradients: Any) -> None:
        variables = [it for it in map(_as_variable, tf.nest.flatten(sources)) if it is not None]
        if not variables:
            return
        (loss, *others) = tf.nest.flatten(target) or [None]
        is_loss = not others and isinstance(loss, tf.Tensor) and loss.shape.num_elements() == 1
        if tf.executing_eagerly():
            listener.backward(loss if is_loss and not loss.dtype.is_complex else None)
            listener.update(_sampler_of(variables))
            return
        parts = tf.nest.flatten(gradients, expand_composites=True)
        ops = {it.op.name for it in parts if tf.is_symbolic_tensor(it)}
        name = loss.name if is_loss and tf.is_symbolic_tensor(loss) else None
        own = [it for it in variables if not is_in_graph(it)]
        _taken.setdefault(tf.compat.v1.get_default_graph(), []).append(_Gradients(name, ops, own))

    module = private_api.gradients_module()
    on_tape, in_graph = tf.GradientTape.gradient, private_api.graph_gradients(module)

    @functools.wraps(on_tape)
    def gradient(tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
        note(target, sources, gradients := on_tape(tape, target, sources, *args, **kwargs))
        return gradients

    @functools.wraps(in_graph)
    def gradients_in_graph(ys: Any, xs: Any, *args: Any, **kwargs: Any) -> Any:
        note(ys, xs, gradients := in_graph(ys, xs, *args, **kwargs))
        return gradients

    tf.GradientTape.gradient = gradient
    private_api.graph_gradients.set(module, gradients_in_graph)
    functions.find_observer = functools.partial(_observer_of_function, listener)
    sessions.find_observer = functools.partial(_observer_of_run, listener)


def _as_variable(source: Any) -> Any:
    if tf.is_symbolic_tensor(source):
        return source if source.op.type in VARIABLES else None
    held = source if isinstance(source, tf.Variable) else getattr(source, "value", None)  # Keras's.
    return held if isinstance(held, tf.Variable) else None


def _sampler_of(variables: list[Any]) -> WeightSampler:
    known = [it for it in variables if it.shape.is_fully_defined()]
    owner = types.SimpleNamespace(variables=known)
    return assignable.weight_sampler(owner, lambda it: it.value()) or _nothing


def _nothing(_step: int) -> list[Any]:
    return []


def _observer(
    listener: UpdateListener, losses: list[int], weights: WeightSampler
) -> Callable[[Sequence[Any]], None]:
    calls = itertools.count()

    def observe(results: Sequence[Any]) -> None:
        for loss in [results[it] for it in losses] or [_loss_shown_by(weights(next(calls)))]:
            listener.backward(loss)
        listener.update(weights)

    return observe


def _loss_shown_by(weights: list[Any]) -> float | None:
    """A loss that is not among the results is known only once it has spoiled the weights."""
    return math.nan if any(np.isnan(it).any() for it in weights) else None


def _observer_of_function(listener: UpdateListener, graph: Any) -> functions.Observer | None:
    graphs = [graph, *private_api.graphs_within(graph).values()]
    if not (taken := [it for each in graphs for it in _taken.get(each, ())]):
        return None
    found = {_loss_behind(it): at for at, it in reversed(list(enumerate(graph.outputs)))}
    losses = sorted(at for loss, at in found.items() if loss)
    return _observer(listener, losses, _sampler_of([it for each in taken for it in each.variables]))


def _loss_behind(tensor: Any) -> tuple[str, ...]:
    """The way to the loss that it only hands on, through any calls. Empty if it is none."""
    losses = {it.loss for it in _taken.get(tensor.graph, ())}
    while tensor.name not in losses and tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    if tensor.name in losses:
        return (tensor.name,)
    if tensor.op.type.endswith("PartitionedCall"):
        inner = private_api.graphs_within(tensor.graph).get(tensor.op.get_attr("f").name)
        if inner and (way := _loss_behind(inner.outputs[tensor.value_index])):
            return tensor.op.name, *way
    return ()


def _observer_of_run(
    listener: UpdateListener, session: Any, fetched: list[str], ops: list[Any]
) -> sessions.Observer | None:
    names = {it.name for it in ops}
    taken = [it for it in _taken.get(session.graph, ()) if not it.ops.isdisjoint(names)]
    writes = [it for it in ops if WRITES.fullmatch(it.type)]
    if not any(taken or "Apply" in it.type for it in writes):
        return None
    written = {it.inputs[0].op.name for it in writes if it.inputs}
    variables = [it for it in objects.trainable_in(session.graph) if it.op.name in written]
    losses = sorted({fetched.index(it.loss) for it in taken if it.loss in fetched})
    weights = objects.weight_sampler(session, variables)
    return _observer(listener, losses, weights or _nothing)


def is_train_op(value: Any) -> bool:
    if type(value) in (list, tuple, dict):  # A list of fetches.
        return len(value) <= _MOST_FETCHES and any(map(is_train_op, tf.nest.flatten(value)))
    if not isinstance(value, tf.Operation) and not tf.is_symbolic_tensor(value):
        return False
    ops = [getattr(value, "op", value)]
    for _ in range(_STEPS_TO_AN_UPDATE):
        if any("Apply" in it.type and WRITES.fullmatch(it.type) for it in ops):
            return True
        ops = [*{it for op in ops for it in (*op.control_inputs, *(it.op for it in op.inputs))}]
    return False
