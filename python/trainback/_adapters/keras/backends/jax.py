"""On JAX, the step is Keras's own function, from the values of the variables to their next ones."""

from collections.abc import Callable
from typing import Any

import jax
import keras
import numpy as np

from trainback._adapters.keras import private_api
from trainback._adapters.keras.step import ClassWeights, TrainStep, as_numpy


class _Step(TrainStep):
    """Keras leaves its variables empty during an epoch. Here they are set after each step."""

    def __init__(self, model: Any, class_weight: ClassWeights) -> None:
        super().__init__(model, class_weight)
        self._function: Any = None
        self._groups: list[list[Any]] = []

    def begin_epoch(self) -> None:
        self._groups = []  # A callback may have frozen a layer.

    def __call__(self, batch: Any) -> Any:
        model, batch = self.model, self.weighted(self.as_tensors(batch))
        if self._function is None:
            private_api.note_shardings(model)
            self._function = self._make_function()
        shapes = tuple(it.shape for it in jax.tree.leaves(batch))
        is_compiled = model.jit_compile and not model.run_eagerly
        with self.attributes.as_traced(shapes if is_compiled else None):
            self._groups = self._groups or [
                model.trainable_variables,
                model.non_trainable_variables,
                model.optimizer.variables,
                model.metrics_variables,
            ]
            state = tuple([it.value for it in group] for group in self._groups)
            logs, state = self._function(state, iter([batch]))
        for group, values in zip(self._groups, state, strict=True):
            for variable, value in zip(group, values or (), strict=False):
                private_api.assign_unchecked(variable, value)
        return logs

    def end_epoch(self) -> None:
        for variable in (it for group in self._groups for it in group):
            variable.assign(variable.value)  # It converts and checks, as Keras does now.

    def as_tensors(self, batch: Any) -> Any:
        def convert(part: Any) -> Any:
            return part if isinstance(part, jax.Array) else as_numpy(part)

        return private_api.on_jax_devices(jax.tree.map(convert, batch), jax.device_put)

    def gradients(self, loss_of: Callable[[], Any], variables: list[Any]) -> list[Any]:
        def loss_at(values: list[Any]) -> Any:
            pairs = list(zip(variables, values, strict=True))
            with keras.StatelessScope(pairs, collect_losses=True):
                return loss_of()

        return list(jax.grad(loss_at)([it.value for it in variables]))

    def orders_of(self, adapter: Any) -> Callable[[], Any]:
        return lambda: np.concatenate(list(adapter.get_jax_iterator()))


def step_for(model: Any, class_weight: ClassWeights, spec: Any, unasked: bool) -> TrainStep:
    return _Step(model, class_weight)
