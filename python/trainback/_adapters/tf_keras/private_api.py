"""Every private name of tf_keras that trainback uses."""

import contextlib
import random
import types
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
import tf_keras

from trainback._base.shadowing import shadowed
from trainback._interface.private_names import PrivateNames

_names = PrivateNames("tf_keras")
_attribute, _member = _names.attribute, _names.member

# Layers.

_flatten_layers = _attribute("_flatten_layers", Callable)
_build_shape = _attribute("_build_input_shape")
_ATTENTION_SHAPES = [_attribute(f"_{it}_shape") for it in ("query", "value", "key")]
_has_signature = _attribute("_built_from_signature", bool)
_build_from_signature = _attribute("_build_from_signature", Callable)


def all_layers(layer: Any) -> list[Any]:
    return list(_flatten_layers(layer)())


def inner_layers(layer: Any) -> list[Any]:
    found = _flatten_layers(layer)(include_self=False, recursive=False)
    return [it for it in found if not isinstance(it, tf_keras.layers.InputLayer)]


def variables_of(layer: Any) -> list[Any]:
    """Also of a model that is not built, or only in part."""
    with contextlib.ExitStack() as stack:
        for it in all_layers(layer):
            stack.enter_context(shadowed(it, {"_assert_weights_created": lambda: None}))
        return list(layer.variables)


def shapes_of(layer: Any) -> Any:
    """What it was built for. None if it is not built, or if only its layers have weights."""
    if isinstance(layer, tf_keras.layers.MultiHeadAttention):
        return [it(layer) for it in _ATTENTION_SHAPES] if _has_signature(layer) else None
    is_container = type(layer).build in (tf_keras.Model.build, tf_keras.Sequential.build)
    return _build_shape(layer) if layer.built and not is_container else None


def build(layer: Any, shapes: Any) -> None:
    if isinstance(layer, tf_keras.layers.MultiHeadAttention):
        if not _has_signature(layer):
            _build_from_signature(layer)(*shapes)
    elif not layer.built:
        layer.build(shapes)
        tf_keras.layers.Layer.build(layer, shapes)


# Random numbers.

_backend = _member("tf_keras.src", "backend", types.ModuleType)
layer_generator = _attribute("_random_generator")
generator_class = _member("tf_keras.src.backend", "RandomGenerator", type)
generator_seed = _attribute("_seed")
_inner_generator = _attribute("_generator", tf.random.Generator)
_start_generator = _attribute("_maybe_init", Callable)


def seed_generator() -> random.Random | None:
    """It gives the layers their seeds, once set_random_seed has been called."""
    return getattr(_attribute("_SEED_GENERATOR")(_backend()), "generator", None)


def inner_generator(generator: Any, is_needed: bool = False) -> Any:
    """Its tf.random.Generator, if it is of that kind and has begun."""
    if is_needed:
        _start_generator(generator)()
    return _inner_generator(generator) if _inner_generator.exists(generator) else None


# Optimizers.

_legacy_slots = _attribute("_create_all_weights", Callable)
_legacy_settings = _attribute("_hyper", dict)
_rate = _attribute("_learning_rate")
_loss_scale = _attribute("_loss_scale")


def slot_maker(optimizer: Any) -> str:
    """The name of the method that makes its slots."""
    return _legacy_slots.name if _legacy_slots.exists(optimizer) else "build"


def learning_rate(optimizer: Any) -> Any:
    """A variable or a schedule."""
    if not _legacy_slots.exists(optimizer):
        return _rate(optimizer)
    return optimizer.learning_rate if "learning_rate" in _legacy_settings(optimizer) else None


def scale_variables(optimizer: Any) -> list[Any]:
    """Of a dynamic LossScaleOptimizer."""
    scale = _loss_scale(optimizer)
    return [scale.current_loss_scale, scale.counter]


# fit.

_adapters = _member("tf_keras.src.engine", "data_adapter", types.ModuleType)
graph_mode_model = _member("tf_keras.src.engine.training_v1", "Model", type)
compiled_trainable_state = _member(
    "tf_keras.src.engine.training_utils", "RespectCompiledTrainableState", type
)
verbosity = _member("tf_keras.src.engine.training", "_get_verbosity")
split_off_validation = _member("tf_keras.src.engine.data_adapter", "train_validation_split")
class_weighter = _member("tf_keras.src.engine.data_adapter", "_make_class_weight_map_fn")
is_compiled = _attribute("_is_compiled", bool)
distribute_strategy = _attribute("_distribution_strategy")
steps_per_execution = _attribute("_steps_per_execution")
train_counter = _attribute("_train_counter", tf.Variable)
epoch_logs = _attribute("_validate_and_get_metrics_result", Callable)
is_due_for_validation = _attribute("_should_eval", Callable)
dataset_of = _attribute("_dataset")
begins_each_epoch_anew = _attribute("_adapter.should_recreate_iterator", Callable)
standardize_batch = _attribute("_adapter._standardize_batch", Callable)
rows_in_batch = _attribute("_adapter.batch_size", Callable)
_slice_inputs = _attribute("slice_inputs", Callable)


def data_handler(**arguments: Any) -> Any:
    return _adapters().get_data_handler(**arguments)


@contextlib.contextmanager
def noting_arrays() -> Iterator[list[Any]]:
    """Gains the tensors that a data handler has made of dense arrays."""
    kind, found = _adapters().TensorLikeDataAdapter, []
    plain = _slice_inputs(kind)

    def slice_inputs(adapter: Any, indices: Any, inputs: Any) -> Any:
        found.append(inputs)
        return plain(adapter, indices, inputs)

    _slice_inputs.set(kind, slice_inputs)
    try:
        yield found
    finally:
        _slice_inputs.set(kind, plain)


def evaluate_with(model: Any, handler: Any, **arguments: Any) -> Any:
    """As fit does, which keeps one handler for all its epochs."""
    vars(model)["_eval_data_handler"] = handler
    try:
        return model.evaluate(**arguments, _use_cached_eval_dataset=True)
    finally:
        del vars(model)["_eval_data_handler"]
