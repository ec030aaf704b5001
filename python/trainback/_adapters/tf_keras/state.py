"""The state of tf_keras's layers and optimizers, which make their variables at their first use."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from trainback._adapters.tf_keras import private_api
from trainback._interface.state import Accessor, Setting
from trainback._script import sites
from trainback._state import assignable
from trainback._state.settings import of_value
from trainback._state.tree import Incidental

OPTIMIZERS = tf_keras.optimizers.Optimizer, tf_keras.optimizers.legacy.Optimizer
_BESIDE = "@layers"
# A seeded Dropout takes the next seed at each call. A restart repeats those that trace a graph.
_eager_calls: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
# A variable that a restore has built lacks the scopes of the call in its name.
_restored_names: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()
_awaited: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()  # By optimizer.


def count_eager_seeds() -> None:
    kind = private_api.generator_class()
    plain = kind.make_legacy_seed

    @functools.wraps(plain)
    def make_legacy_seed(generator: Any) -> Any:
        if (seed := plain(generator)) is not None and tf.executing_eagerly():
            _eager_calls[generator] = _eager_calls.get(generator, 0) + 1
        return seed

    kind.make_legacy_seed = tf.autograph.experimental.do_not_convert(make_legacy_seed)


def accessor_for(value: Any) -> Accessor | None:
    if isinstance(value, tf_keras.layers.Layer):
        return Accessor(_capture_layer, _restore_layer)
    if isinstance(value, OPTIMIZERS):
        return Accessor(_capture_optimizer, _restore_optimizer)
    return None


def parts_of(layer: Any) -> dict[str, Any]:
    inner = private_api.inner_layers(layer)
    own = {name: it for name, it in vars(layer).items() if isinstance(it, tf.Variable)}
    weights = {id(it) for it in private_api.variables_of(layer)} if own else set()
    layers = {f"layers[{at}]": it for at, it in enumerate(inner)}
    return layers | {name: it for name, it in own.items() if id(it) in weights}


def attributes_of(layer: Any) -> dict[str, Any]:
    """Its optimizers, and the plain values that the script sets."""

    def counts(name: str, value: Any) -> bool:
        parts = tf.nest.flatten(value) if isinstance(value, list | tuple) else [value]
        is_saved = any(isinstance(it, tf.Variable | tf.Module) for it in parts)
        is_own = sites.is_attribute(name) and name != "built" and not is_saved
        return isinstance(value, OPTIMIZERS) or (
            is_own and not any(map(tf.is_symbolic_tensor, parts))
        )

    return {name: it for name, it in vars(layer).items() if counts(name, it)}


def _capture_layer(layer: Any) -> dict[str, Any]:
    variables = private_api.variables_of(layer)
    names = _restored_names.get(layer, [])
    if len(names) != len(variables):
        names = [f"{at}.{it.name}" for at, it in enumerate(variables)]
    values = dict(zip(names, assignable.read(variables), strict=True))
    return values | {_BESIDE: Incidental(_beside_variables(layer))}


def _restore_layer(layer: Any, saved: dict[str, Any]) -> None:
    if _BESIDE in saved:
        _restore_beside_variables(layer, saved[_BESIDE])
    values = {name: it for name, it in saved.items() if name != _BESIDE}
    assignable.assign(private_api.variables_of(layer), [*values.values()])
    _restored_names[layer] = [*values]


def _beside_variables(layer: Any) -> dict[str, Any]:
    found: dict[str, Any] = {"layers": [*map(_beside_variables, private_api.inner_layers(layer))]}
    if (shapes := private_api.shapes_of(layer)) is not None:
        found["shapes"] = tf.nest.map_structure(_shape_as_text, shapes)
    if private_api.layer_generator.exists(layer):
        generator = private_api.layer_generator(layer)
        inner = private_api.inner_generator(generator)
        found["draws"] = [_eager_calls.get(generator, 0), inner and inner.state.numpy()]
    return found


def _restore_beside_variables(layer: Any, saved: dict[str, Any]) -> None:
    if "shapes" in saved:
        private_api.build(layer, tf.nest.map_structure(_shape_from_text, saved["shapes"]))
    if "draws" in saved and private_api.layer_generator.exists(layer):
        generator, (calls, state) = private_api.layer_generator(layer), saved["draws"]
        if missed := int(calls) - _eager_calls.get(generator, 0):
            private_api.generator_seed.set(
                generator, private_api.generator_seed(generator) + missed
            )
            _eager_calls[generator] = int(calls)
        if state is not None and (inner := private_api.inner_generator(generator, is_needed=True)):
            inner.state.assign(state)
    for inner, its_own in zip(private_api.inner_layers(layer), saved["layers"], strict=False):
        _restore_beside_variables(inner, its_own)


def _shape_as_text(part: Any) -> Any:
    """So that tf.nest does not look into it."""
    if not isinstance(part, tf.TensorShape):
        return part if isinstance(part, int) else None
    return "?" if part.rank is None else " ".join(map(str, part.as_list()))


def _shape_from_text(part: Any) -> Any:
    if not isinstance(part, str):
        return part
    sizes = (None if it == "None" else int(it) for it in part.split())
    return tf.TensorShape(None if part == "?" else [*sizes])


def _inner(optimizer: Any) -> Any:
    return getattr(optimizer, "inner_optimizer", optimizer)


def _settings_of(optimizer: Any) -> dict[str, Any]:
    """The variables that it has from the start."""
    found = {"learning_rate": private_api.learning_rate(_inner(optimizer))}
    if optimizer is not _inner(optimizer) and optimizer.dynamic:
        found["loss_scale"], found["good_steps"] = private_api.scale_variables(optimizer)
    found["iterations"] = optimizer.iterations
    return {name: it for name, it in found.items() if isinstance(it, tf.Variable)}


def _slots_of(optimizer: Any) -> list[Any]:
    return [it for it in optimizer.variables() if it is not optimizer.iterations]


def _capture_optimizer(optimizer: Any) -> dict[str, Any]:
    slots = assignable.read(_slots_of(inner := _inner(optimizer)))
    values = {name: np.asarray(it.numpy()) for name, it in _settings_of(optimizer).items()}
    return values | {"slots": slots + _awaited.get(inner, [])[len(slots) :]}


def _restore_optimizer(optimizer: Any, saved: dict[str, Any]) -> None:
    for name, variable in _settings_of(optimizer).items():
        if name in saved:
            assignable.assign([variable], [saved[name]])
    slots, values = _slots_of(inner := _inner(optimizer)), saved["slots"]
    assignable.assign(slots, values[: len(slots)])
    if len(values) > len(slots) and inner not in _awaited:
        name = private_api.slot_maker(inner)
        vars(inner)[name] = _filling_slots(inner, name, getattr(inner, name))
    if len(values) > len(slots) or inner in _awaited:
        _awaited[inner] = values


def _filling_slots(optimizer: Any, name: str, make: Callable[..., None]) -> Callable[..., None]:
    def make_and_fill(*args: Any, **kwargs: Any) -> None:
        had, values = len(_slots_of(optimizer)), _awaited[optimizer]
        make(*args, **kwargs)
        slots = _slots_of(optimizer)[: len(values)]
        with tf.init_scope():
            assignable.assign(slots[had:], values[had : len(slots)])
        if len(slots) == len(values):
            del vars(optimizer)[name], _awaited[optimizer]

    return make_and_fill


def as_built(live: Any, state: Any) -> dict[str, Setting] | None:
    if not isinstance(live, OPTIMIZERS):
        return None
    config = _inner(live).get_config() | {"name": type(_inner(live)).__name__}
    found = {name: Setting(repr(it)) for name, it in config.items() if not callable(it)}
    if "learning_rate" in state:
        found["learning_rate"] = of_value(state["learning_rate"], ("learning_rate",), is_rate=True)
    return found
