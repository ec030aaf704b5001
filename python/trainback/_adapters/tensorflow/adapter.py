"""TensorFlow's answers to the questions of the Adapter interface."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from trainback import _core
from trainback._adapters.tensorflow import private_api
from trainback._adapters.tensorflow.dataset import DatasetSource
from trainback._interface.adapter import Adapter
from trainback._interface.arrays import ArrayLibrary, Flattened
from trainback._interface.source import Source
from trainback._interface.state import Accessor, GeneratorKind, GlobalGenerator, WeightSampler
from trainback._state import assignable, generators
from trainback._state.arrays import NUMPY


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


class TensorFlowAdapter(Adapter):
    arrays = _Tensors()

    def accessor_for(self, value: Any) -> Accessor | None:
        if isinstance(value, tf.Module):
            return assignable.OWNER
        return assignable.VARIABLE if isinstance(value, tf.Variable) else None

    def weight_sampler(self, value: Any) -> WeightSampler | None:
        return assignable.weight_sampler(value) if isinstance(value, tf.Module) else None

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

    def source_for(self, data: Any, keep_streams: bool) -> Source | None:
        return DatasetSource(data) if isinstance(data, tf.data.Dataset) else None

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


def _eager_seeds() -> GlobalGenerator:
    """After tf.random.set_seed, each eager random op takes its seed from a Python generator."""
    context, kind = private_api.eager_context()(), generators.PYTHON

    def find() -> Any:
        is_seeded = private_api.eager_seed(context) is not None
        return private_api.eager_generator(context) if is_seeded else None

    def set_state(state: Any) -> None:
        if state is not None and find():
            kind.set(find(), state)

    return GlobalGenerator(
        lambda: (it := find()) and kind.get(it),
        set_state,
        lambda: _core.mix(kind.fingerprint(it)) if (it := find()) else 0,
    )


ADAPTER = TensorFlowAdapter()
