"""The settings of Keras's optimizers and layers."""

import json
from typing import Any

import keras

from trainback._adapters.keras import private_api
from trainback._adapters.keras.fit_state import FitState
from trainback._interface.state import Setting
from trainback._state.settings import listed, of_value

_PLAIN = (type(None), bool, int, float, str)


def as_built(live: Any, state: Any) -> dict[str, Setting] | None:
    if isinstance(live, keras.Optimizer):
        return _of_optimizer(live, state)
    if isinstance(live, keras.Layer):
        return {"layers": Setting(listed(map(_described, _library_layers(live))))}
    if isinstance(live, FitState):
        return _of_other_optimizers(live.optimizers, state["rest"].value["optimizers"])
    return None


def _of_other_optimizers(optimizers: dict[str, Any], states: dict[str, Any]) -> dict[str, Setting]:
    return {
        f"{name}/{path}": it._replace(keys=it.keys and ("rest", "optimizers", name, *it.keys))
        for name, optimizer in optimizers.items()
        for path, it in _of_optimizer(optimizer, states[name].value).items()
    }


def _of_optimizer(optimizer: Any, state: list[Any]) -> dict[str, Setting]:
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    found = {"class": Setting(type(inner).__name__)}
    found |= {
        name: Setting(repr(value))
        for name, value in vars(inner).items()
        if type(value) in _PLAIN and not name.startswith("_") and name not in ("name", "built")
    }
    for index, variable in enumerate(optimizer.variables):
        if variable.name == "learning_rate":
            found["learning_rate"] = of_value(state[index], (index,), is_rate=True)
    schedule = private_api.learning_rate(inner)
    if type(schedule).__module__.startswith("keras.") and hasattr(schedule, "get_config"):
        found["schedule"] = Setting(json.dumps(schedule.get_config(), default=str))
    return found


def _library_layers(layer: Any) -> list[Any]:
    inner = [it for part in getattr(layer, "layers", ()) for it in _library_layers(part)]
    is_own = isinstance(layer, keras.Model) or not type(layer).__module__.startswith("keras.")
    return inner if is_own or isinstance(layer, keras.layers.Lambda) else [layer]


def _described(layer: Any) -> str:
    # Names hold counters, and a layer without a seed draws one.
    shown = (
        f"{name}={value!r}"
        for name, value in layer.get_config().items()
        if type(value) in _PLAIN[1:] and name not in ("name", "seed")
    )
    return f"{type(layer).__name__}({', '.join(shown)})"
