"""Keras's answers to the questions of the Adapter interface."""

from collections.abc import Callable, Mapping
from typing import Any

import keras

from trainback._adapters.keras import errors, private_api, settings, state
from trainback._core import Error
from trainback._interface.adapter import Adapter
from trainback._interface.state import GeneratorKind, GlobalGenerator, Undo, WeightSampler
from trainback._state import assignable
from trainback._state.objects import walk


class _AnyKeras(Adapter):
    """All that there is for Keras 2, which TensorFlow brought before 2.16."""

    def seed(self, value: int) -> None:
        keras.utils.set_random_seed(value)

    def global_generators(self) -> dict[str, GlobalGenerator]:
        raise Error(f"the script has imported Keras {keras.__version__}; trainback needs Keras 3")


class KerasAdapter(_AnyKeras):
    accessor_for = staticmethod(state.accessor_for)
    explain = staticmethod(errors.explain)
    settings_of = staticmethod(settings.as_built)

    def is_model(self, value: Any) -> bool:
        return isinstance(value, keras.Layer)

    def weight_sampler(self, value: Any) -> WeightSampler | None:
        return state.weight_sampler(value) if self.is_model(value) else None

    def parts_of(self, value: Any) -> dict[str, Any] | None:
        return state.parts_of(value) if self.is_model(value) else None

    def attributes_of(self, value: Any) -> dict[str, Any] | None:
        if private_api.is_tracking_container(value):
            return {}
        return state.attributes_of(value) if self.is_model(value) else None

    # On PyTorch a layer is a module too, whose parts have names with counters.

    def structure_of(self, value: Any) -> str | None:
        return "" if self.is_model(value) else None

    def layout_of(self, value: Any) -> list[Any] | None:
        return [] if self.is_model(value) else None

    def generator_kind(self, value: Any) -> GeneratorKind | None:
        return assignable.GENERATOR if isinstance(value, keras.random.SeedGenerator) else None

    def global_generators(self) -> dict[str, GlobalGenerator]:
        shared = assignable.lazy_generator(
            private_api.seed_generator_if_made,
            lambda: private_api.set_seed_generator(keras.random.SeedGenerator(0)),
        )
        return {"keras": shared}

    def undo_for(self, tracked: Mapping[str, Any]) -> Undo | None:
        if keras.backend.backend() != "tensorflow":
            return None
        parts = [*walk(tracked)]
        owners = (it for it in parts if isinstance(it, keras.Layer | keras.Metric))
        counts = [it.iterations for it in parts if isinstance(it, keras.Optimizer)]
        found = [*counts, *(it for each in owners for it in each.variables)]
        found += (it for each in parts if self.is_model(each) for it in each.metrics_variables)
        return assignable.undo_of(found, lambda it: it.value.value())

    def is_spoiled(self, tracked: Mapping[str, Any]) -> bool:
        weights = (
            weight
            for it in tracked.values()
            if self.is_model(it)
            for weight in it.trainable_weights
        )
        return any(keras.ops.any(keras.ops.isnan(it)) for it in weights)

    def fit_function(self, model: Any) -> Callable[..., Any] | None:
        if not isinstance(model, keras.Model):
            return None
        from trainback._adapters.keras.fit import fit

        return fit


ADAPTER = KerasAdapter() if hasattr(keras, "Layer") else _AnyKeras()
