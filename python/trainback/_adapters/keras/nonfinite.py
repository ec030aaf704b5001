"""Finds the first layer whose output or gradient is not finite.

The step itself may be a graph that cannot be looked into, so each watched batch also goes through
the model eagerly, and every variable is put back afterwards.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from trainback._adapters.keras import private_api
from trainback._adapters.keras.step import TrainStep
from trainback._base.errors import Blame
from trainback._base.shadowing import shadowed
from trainback._interface.source import Batch
from trainback._sources.batches import nonfinite_rows
from trainback._state import arrays, assignable
from trainback._state.global_generators import GlobalGenerators


class NonFiniteLayerProbe:
    def __init__(self, step: TrainStep) -> None:
        self._model, self._step = step.model, step
        self._found: Blame | None = None

    def add_batch(self, batch: Batch) -> None:
        """A step of `fit` has one."""

    def culprit(self) -> Blame | None:
        return self._found

    def begin_step(self, step: int, batch: Batch) -> None:
        model = self._model
        if type(model).call is keras.Model.call:
            return  # It has no forward pass to look into.
        if self._found and any(map(_nonfinite_in, assignable.read(model.weights))):
            return  # An earlier step has spoiled the weights.
        try:
            self._found = self._probe(step, batch)
        except Exception:  # A train_step of its own may use the batch in another way.
            self._found = None

    @contextlib.contextmanager
    def _undoing(self) -> Iterator[None]:
        variables = [*self._model.variables, *self._model.metrics_variables]
        before, generators = assignable.read(variables), GlobalGenerators()
        states = generators.get()
        try:
            yield
        finally:
            assignable.assign(variables, before)
            generators.set(states)

    def _probe(self, step: int, batch: Batch) -> Blame | None:
        def blame(what: str, layer: Any, value: Any) -> Blame:
            where = f"{layer.name} ({type(layer).__name__})"
            message = (
                f"the {what} of {where} in step {step} is the first to hold {_nonfinite_in(value)}"
            )
            rows = nonfinite_rows(value, len(batch.records)) if what == "output" else []
            return Blame("nonfinite", where, message, rows or None, batch.records)

        model = self._model
        data = self._step.weighted(self._step.as_tensors(batch.value))
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)

        def loss_of() -> Any:
            predicted = model(x, training=True)
            return model.compute_loss(x=x, y=y, y_pred=predicted, sample_weight=weights)

        with self._undoing(), _noting_outputs(model) as outputs:
            loss = loss_of()
        for layer, output in outputs:
            if _nonfinite_in(output):
                return blame("output", layer, output)
        if _nonfinite_in(loss):
            return None
        layers = [layer for layer, _ in reversed(outputs) if not private_api.inner_layers(layer)]
        owned = [(layer, it) for layer in layers for it in layer.trainable_weights]
        variables = list({id(it): it for _, it in owned}.values())
        with self._undoing():
            found = self._step.gradients(loss_of, variables)
        gradients = dict(zip(map(id, variables), found, strict=True))
        for layer, variable in owned:
            if _nonfinite_in(gradient := gradients[id(variable)]):
                return blame("gradient", layer, gradient)
        return None


@contextlib.contextmanager
def _noting_outputs(model: Any) -> Iterator[list[tuple[Any, Any]]]:
    outputs: list[tuple[Any, Any]] = []

    def noting(layer: Any, call: Any) -> Any:
        def call_and_note(*args: Any, **kwargs: Any) -> Any:
            outputs.append((layer, output := call(*args, **kwargs)))
            return output

        return call_and_note

    with contextlib.ExitStack() as stack:
        for layer in private_api.all_layers(model)():
            stack.enter_context(shadowed(layer, {"call": noting(layer, layer.call)}))
        yield outputs


def _nonfinite_in(value: Any) -> str | None:
    for array in map(arrays.as_floats, keras.tree.flatten(value)):
        if array is not None and not np.isfinite(array).all():
            return "NaN" if np.isnan(array).any() else "Inf"
    return None
