"""tf_keras's answers to the questions of the Adapter interface."""

import types
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
import tf_keras

from trainback._adapters.tf_keras import private_api, state
from trainback._interface.adapter import Adapter
from trainback._interface.state import Accessor, GlobalGenerator, Undo, WeightSampler
from trainback._state import assignable, generators
from trainback._state.objects import walk


class TfKerasAdapter(Adapter):
    """In a v1 graph a layer is a tf.Module like any other, and its values lie in a Session."""

    settings_of = staticmethod(state.as_built)

    def accessor_for(self, value: Any) -> Accessor | None:
        found = state.accessor_for(value)
        return found if found and tf.compat.v1.executing_eagerly_outside_functions() else None

    def is_model(self, value: Any) -> bool:
        return isinstance(value, tf_keras.layers.Layer)

    def parts_of(self, value: Any) -> dict[str, Any] | None:
        return state.parts_of(value) if self.is_model(value) else None

    def attributes_of(self, value: Any) -> dict[str, Any] | None:
        return state.attributes_of(value) if self.is_model(value) else None

    def weight_sampler(self, value: Any) -> WeightSampler | None:
        if not self.is_model(value) or not self.accessor_for(value):
            return None
        weights = types.SimpleNamespace(variables=[])
        sampler: WeightSampler | None = None

        def sample(step: int) -> list[Any]:
            nonlocal sampler
            if sampler is None:  # Only now, since the first step may build the model.
                weights.variables = private_api.variables_of(value)
                sampler = assignable.weight_sampler(weights)
            return sampler(step) if sampler else []

        return sample

    def undo_for(self, tracked: Mapping[str, Any]) -> Undo | None:
        parts = [it for it in walk(tracked) if self.accessor_for(it)]
        counts = [it.iterations for it in parts if isinstance(it, tf_keras.optimizers.Optimizer)]
        for model in (it for it in parts if isinstance(it, tf_keras.Model)):
            counts += [private_api.train_counter(model)]
            counts += [it for metric in model.metrics for it in metric.variables]
        own = (it for each in filter(self.is_model, parts) for it in private_api.variables_of(each))
        return assignable.undo_of([*counts, *own], lambda it: it.value())

    def global_generators(self) -> dict[str, GlobalGenerator]:
        return {"tf_keras": generators.if_made(private_api.seed_generator)}

    def fit_function(self, model: Any) -> Callable[..., Any] | None:
        if not isinstance(model, tf_keras.Model):
            return None
        from trainback._adapters.tf_keras.fit import fit

        return fit


state.count_eager_seeds()
ADAPTER = TfKerasAdapter()
