"""The state of Keras's layers, metrics, variables and optimizers."""

import contextlib
import importlib
import random
import weakref
from typing import Any

import keras

from trainback._adapters.keras import private_api
from trainback._base.values import instance_dict, is_a
from trainback._interface.state import Accessor, WeightSampler
from trainback._script import sites
from trainback._state import assignable
from trainback._state.assignable import assign, fits, read
from trainback._state.tree import Incidental

_SHAPES, _BUFFERS = "@shapes", "@buffers"
_seen_unbuilt: weakref.WeakSet[Any] = weakref.WeakSet()


def accessor_for(value: Any) -> Accessor | None:
    if isinstance(value, keras.Optimizer):
        return Accessor(_capture_optimizer, _restore_optimizer)
    if isinstance(value, keras.Layer):
        return Accessor(_capture_layer, _restore_layer)
    if isinstance(value, keras.Metric):
        return assignable.OWNER
    return assignable.VARIABLE if isinstance(value, keras.Variable) else None


def parts_of(layer: Any) -> dict[str, Any]:
    """By position, since names hold counters. What building it adds comes last."""
    inner = [it for it in _inner_layers(layer) if not isinstance(it, keras.layers.InputLayer)]
    parts = {f"layers[{at}]": it for at, it in enumerate(inner)}
    own = private_api.own_variables(layer)
    return parts | {f"variables[{at}]": it for at, it in enumerate(own)}


def attributes_of(layer: Any) -> dict[str, Any]:
    """Its optimizers, and those that the script sets."""
    saved = {id(it) for it in (*_inner_layers(layer), *private_api.own_variables(layer))}
    found = ((name, it, _contents_of(it)) for name, it in instance_dict(layer).items())
    return {
        name: None if _is_symbolic(it) else it
        for name, it, contents in found
        if name != "built"
        and saved.isdisjoint(map(id, contents))
        and (sites.is_attribute(name) or any(isinstance(it, keras.Optimizer) for it in contents))
    }


def _contents_of(value: Any) -> list[Any]:
    items = value.values() if isinstance(value, dict) else value
    return list(items) if isinstance(value, dict | list | tuple) and len(value) <= 128 else [value]


def _is_symbolic(value: Any) -> bool:
    """As what a layer keeps of its last call may be."""
    return isinstance(value, keras.KerasTensor) or type(value).__name__ == "SymbolicTensor"


def _inner_layers(layer: Any) -> list[Any]:
    return list(private_api.inner_layers(layer))


def weight_sampler(layer: Any) -> WeightSampler | None:
    if layer.built:
        return assignable.weight_sampler(layer)
    sampler: WeightSampler | None = None

    def sample(step: int) -> list[Any]:
        nonlocal sampler
        found = sampler or assignable.weight_sampler(layer)
        sampler = found if layer.built else None
        return found(step) if found else []

    return sample


def _capture_layer(layer: Any) -> dict[str, Any]:
    """One that the training builds is saved with what a restore needs to build it."""
    if not all(it.built for it in private_api.all_layers(layer)()):
        _seen_unbuilt.add(layer)
    values = assignable.capture_owner(layer)
    values |= {_BUFFERS: buffers} if (buffers := _buffers_in(layer)) else {}
    return values | {_SHAPES: Incidental(_shapes_of(layer))} if layer in _seen_unbuilt else values


def _restore_layer(layer: Any, saved: dict[str, Any]) -> None:
    if _SHAPES in saved:
        seeds = random.getstate()  # Initializers draw from it.
        _build(layer, saved[_SHAPES])
        random.setstate(seeds)
    assign(layer.variables, [it for name, it in saved.items() if name not in (_SHAPES, _BUFFERS)])
    for buffer, value in zip(_buffers_in(layer), saved.get(_BUFFERS, ()), strict=False):
        buffer.copy_(value)


def _buffers_in(layer: Any) -> list[Any]:
    """Of PyTorch's own modules, of which Keras has only the parameters."""
    layers = private_api.all_layers(layer)()
    wrappers = (it for it in layers if isinstance(it, keras.layers.TorchModuleWrapper))
    return [it for each in wrappers for it in each.module.buffers()]


def _shapes_of(layer: Any) -> list[Any]:
    has_build = layer.built and type(layer).build not in (keras.Layer.build, keras.Model.build)
    config = _as_plain(layer.get_build_config()) if has_build else None
    return [config, *map(_shapes_of, _inner_layers(layer))]


def _as_plain(config: Any) -> Any:
    if isinstance(config, dict):
        return {name: _as_plain(it) for name, it in config.items()}
    if isinstance(config, list):
        return [*map(_as_plain, config)]
    if isinstance(config, tuple) or is_a(config, "tensorflow", "TensorShape"):
        return tuple(map(_as_plain, config))
    return config if isinstance(config, int | float | str) else None


def _build(layer: Any, shapes: list[Any]) -> None:
    config, *inner = shapes
    if config and not layer.built:
        layer.build_from_config(config)
    for part, its_shapes in zip(_inner_layers(layer), inner, strict=False):
        _build(part, its_shapes)


class _BuildAndAssign:
    """Stands in for an optimizer's build(), since its slots exist only from its first update."""

    def __init__(self, optimizer: Any, values: list[Any]) -> None:
        self.optimizer, self.values = optimizer, values
        self.build = vars(optimizer).get("build")  # Keras may have wrapped it there.
        object.__setattr__(optimizer, "build", self)

    def withdraw(self) -> None:
        object.__delattr__(self.optimizer, "build")
        if self.build is not None:
            object.__setattr__(self.optimizer, "build", self.build)

    def __call__(self, variables: Any) -> None:
        self.withdraw()
        with _outside_any_graph():
            self.optimizer.build(variables)
            assign(self.optimizer.variables, self.values)


def _capture_optimizer(optimizer: Any) -> list[Any]:
    waiting = optimizer.build
    return waiting.values if isinstance(waiting, _BuildAndAssign) else read(optimizer.variables)


def _restore_optimizer(optimizer: Any, values: list[Any]) -> None:
    if isinstance(optimizer.build, _BuildAndAssign):
        optimizer.build.withdraw()
    variables = optimizer.variables
    if optimizer.built or len(values) <= len(variables):
        assign(variables, values)
        return
    for variable, value in zip(variables, values, strict=False):  # The step count and the rate.
        if fits(variable, value):
            variable.assign(value)
    _BuildAndAssign(optimizer, values)


def _outside_any_graph() -> Any:
    """For a call that may come from inside a tf.function."""
    if keras.backend.backend() != "tensorflow":
        return contextlib.nullcontext()
    return importlib.import_module("tensorflow").init_scope()
