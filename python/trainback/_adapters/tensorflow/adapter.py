"""TensorFlow's answers to the questions of the Adapter interface."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from trainback._adapters.tensorflow import (
    failures,
    hooks,
    modules,
    private_api,
    strategies,
    updates,
)
from trainback._adapters.tensorflow.counters import COUNTERS
from trainback._adapters.tensorflow.dataset import DataAdapter
from trainback._adapters.tensorflow.v1 import objects, variables
from trainback._interface.adapter import UpdateListener
from trainback._interface.arrays import ArrayLibrary, Flattened
from trainback._interface.state import Accessor, GeneratorKind, GlobalGenerator, Undo, WeightSampler
from trainback._state import assignable, generators
from trainback._state.arrays import NUMPY
from trainback._state.objects import accessor_for, walk


class _Tensors(ArrayLibrary):
    name, array_type = "tensorflow", tf.Tensor

    def flatten(self, array: Any) -> Flattened:
        if array.dtype in (tf.resource, tf.variant):
            raise TypeError("it is only a handle")
        return NUMPY.flatten(np.asarray(array))

    def can_store(self, array: Any) -> bool:
        return array.dtype not in (tf.resource, tf.variant, tf.string)

    def rebuild(self, stored: Flattened) -> Any:
        return tf.constant(NUMPY.rebuild(stored))

    def hashed_part(self, array: Any) -> Any:
        return [array.numpy()]

    def as_floats(self, array: Any) -> NDArray[Any] | None:
        return NUMPY.as_floats(np.asarray(array))

    def take_rows(self, array: Any, rows: list[int]) -> Any:
        return tf.gather(array, rows)


class TensorFlowAdapter(DataAdapter):
    arrays = _Tensors()

    recipe_of = staticmethod(modules.recipe_of)
    make = staticmethod(modules.make)
    take_entropy = staticmethod(hooks.take_entropy)
    capture_hidden = staticmethod(hooks.capture)
    restore_hidden = staticmethod(hooks.restore)
    is_update = staticmethod(updates.is_train_op)
    explain = staticmethod(failures.explain)

    def attributes_of(self, value: Any) -> dict[str, Any] | None:
        found = super().attributes_of(value)
        return modules.attributes_of(value) if found is None else found

    def accessor_for(self, value: Any) -> Accessor | None:
        if found := objects.accessor_for(value):
            return found
        if modules.is_function(value):
            return Accessor(lambda _: None, lambda *_: None)
        if isinstance(value, tf.Module):
            return assignable.OWNER
        return assignable.VARIABLE if isinstance(value, tf.Variable) else None

    def is_variable(self, value: Any) -> bool:
        return isinstance(value, tf.Variable | private_api.reference_class())

    def is_stateless(self, value: Any) -> bool:
        return objects.is_structure(value) or modules.is_function(value)

    def parts_of(self, value: Any) -> dict[str, Any] | None:
        if objects.is_session(value):
            return variables.variables_of(value.graph)
        return modules.parts_of(value) if isinstance(value, tf.Module) else None

    def weight_sampler(self, value: Any) -> WeightSampler | None:
        if objects.is_session(value):
            return objects.weight_sampler(value, objects.trainable_in(value.graph))
        is_eager_module = isinstance(value, tf.Module) and not objects.accessor_for(value)
        return assignable.weight_sampler(value) if is_eager_module else None

    def undo_for(self, tracked: Mapping[str, Any]) -> Undo | None:
        parts = [*walk(tracked)]
        owners = (it for it in parts if accessor_for(it) is assignable.OWNER)
        found = [*parts, *(it for each in owners for it in each.variables)]
        own = [it for it in found if isinstance(it, tf.Variable) and not variables.is_in_graph(it)]
        return assignable.undo_of(own, lambda it: it.value())

    def is_spoiled(self, tracked: Mapping[str, Any]) -> bool:
        return any(np.isnan(it).any() for each in tracked.values() for it in _weights_in(each))

    @contextlib.contextmanager
    def while_recording(self, keep_streams: bool) -> Iterator[None]:
        with COUNTERS.recording(), strategies.refusing_replicas():
            yield

    def watch_updates(self, listener: UpdateListener) -> None:
        if hooks.install() is None:
            updates.watch(listener)

    def compiler_test(self) -> Callable[[], bool]:
        is_tracing: Callable[[], bool] = tf.inside_function
        return is_tracing

    def seed(self, value: int) -> None:
        tf.random.set_seed(value)
        tf.config.experimental.enable_op_determinism()
        if (made := private_api.global_generator_if_made()) is not None:
            made.reset_from_seed(value)

        # Making a generator now would start TensorFlow, and fix its threads and devices too early.
        def get_global_generator() -> Any:
            if private_api.global_generator_if_made() is None:
                with tf.init_scope():
                    tf.random.set_global_generator(tf.random.Generator.from_seed(value))
            return private_api.global_generator_if_made()

        tf.random.get_global_generator = get_global_generator

    def generator_kind(self, value: Any) -> GeneratorKind | None:
        return assignable.GENERATOR if isinstance(value, tf.random.Generator) else None

    def global_generators(self) -> dict[str, GlobalGenerator]:
        shared = assignable.lazy_generator(
            private_api.global_generator_if_made,
            lambda: tf.random.set_global_generator(tf.random.Generator.from_seed(0)),
        )
        return {"tensorflow": shared, "tensorflow_ops": _eager_seeds()}

    def describe(self) -> dict[str, str]:
        threads = tf.config.threading
        counts = threads.get_intra_op_parallelism_threads, threads.get_inter_op_parallelism_threads
        return {
            "tensorflow threads": ", ".join(str(count() or "default") for count in counts),
            "tensorflow deterministic": str(private_api.is_op_determinism_enabled()()),
        }

    def is_deterministic(self) -> bool:
        has_flag = private_api.is_op_determinism_enabled()()
        return bool(has_flag or not tf.config.list_physical_devices("GPU"))


def _weights_in(value: Any) -> list[Any]:
    if objects.is_session(value):
        found = variables.read(value, objects.trainable_in(value.graph))
        return [it for it in found if it is not None]
    held = value.trainable_variables if isinstance(value, tf.Module) else [value]
    own = [it for it in held if isinstance(it, tf.Variable) and not variables.is_in_graph(it)]
    return assignable.read([it for it in own if it.trainable and it.dtype.is_floating])


def _eager_seeds() -> GlobalGenerator:
    """After tf.random.set_seed, each eager random op takes its seed from a Python generator."""
    context = private_api.eager_context()()

    def find() -> Any:
        is_seeded = private_api.eager_seed(context) is not None
        return private_api.eager_generator(context) if is_seeded else None

    return generators.if_made(find)


hooks.install()
ADAPTER = TensorFlowAdapter()
