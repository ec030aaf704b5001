"""The state of fit itself, and where the rest of it is to be found."""

from collections.abc import Container
from typing import Any

import keras

from trainback._adapters.keras import private_api, state
from trainback._adapters.keras.step import TrainStep
from trainback._heap import kinds
from trainback._interface.trainers import TrainerParts
from trainback._loop.found import Found
from trainback._loop.loop import Loop
from trainback._script import sites
from trainback._state import assignable, objects
from trainback._state.tree import Incidental

# A callback that watches a score works both out at its first comparison in each process.
_COMPARISON = ("min_delta", "monitor_op")


class _Parts(TrainerParts):
    covers_libraries = True

    def is_plain(self, value: Any) -> bool:
        return issubclass(type(value), keras.callbacks.Callback)

    def is_machinery(self, value: Any) -> bool:
        kind = type(value)
        if kinds.package_of(kind) == "tensorflow":
            return kinds.kind_of(value) is kinds.Kind.OBJECT
        return issubclass(kind, keras.KerasTensor | keras.callbacks.CallbackList)

    def left_out(self, value: Any) -> Container[str]:
        stock = keras.callbacks
        if isinstance(value, stock.ProgbarLogger | stock.TensorBoard | stock.CSVLogger):
            others = (name for name, it in vars(value).items() if type(it) not in (int, float))
            return {it for it in others if not sites.is_attribute(it)}
        fields = _fields_in_digest(value)
        return (*fields, *_COMPARISON) if "best" in fields else fields


def _fields_in_digest(callback: Any) -> tuple[str, ...]:
    known = private_api.FIELDS_IN_DIGEST.items()
    return next(
        (it for name, it in known if isinstance(callback, getattr(keras.callbacks, name))), ()
    )


class FitState:
    def __init__(self, step: TrainStep, callbacks: Any) -> None:
        self._model, self._step, self._callbacks = step.model, step, callbacks
        self.logs: dict[str, float] = {}
        self.optimizers: dict[str, Any] = {}  # Beside the model's own.
        self._found: Found

    def find_the_rest(self, loop: Loop, listed: dict[str, Any], data: list[Any]) -> None:
        """Call before anything is restored. `listed` is what is about to be tracked."""
        if not loop.launch.unasked:
            sites.add_imported_modules()
        self._step.attributes.begin()
        tracked = {id(it) for it in objects.walk({**loop.state.tracked.objects, **listed})}
        for number, layer in enumerate(private_api.all_layers(self._model)()):
            for name, it in state.attributes_of(layer).items():
                if isinstance(it, keras.Optimizer) and id(it) not in tracked:
                    tracked.add(id(it))
                    self.optimizers[f"layers[{number}].{name}" if number else name] = it
        parts = _Parts(list(self._callbacks.callbacks), {}, data)
        self._found = Found(loop, parts, listed | {"optimizers": self.optimizers})

    def _callbacks_in_digest(self) -> dict[str, Any]:
        """By names that do not depend on whether there is a progress bar."""
        found: dict[str, Any] = {}
        for callback in self._callbacks.callbacks:
            if objects.has_state_dict(callback) or _fields_in_digest(callback):
                name = type(callback).__name__
                while name in found:
                    name += "'"
                found[name] = callback
        return found

    def state_dict(self) -> dict[str, Any]:
        private_api.wait_for(self._callbacks)
        callbacks = {
            name: it.state_dict()
            if objects.has_state_dict(it)
            else {field: private_api.callback_field(it, field) for field in _fields_in_digest(it)}
            for name, it in self._callbacks_in_digest().items()
        }
        rest = {
            "optimizers": objects.capture(self.optimizers, "optimizers"),
            "attributes": self._step.attributes.capture(),
            "found": self._found.state_dict(),
        }
        return {
            "metrics": assignable.read(self._model.metrics_variables),
            "logs": self.logs,
            "stop_training": bool(self._model.stop_training),
            "callbacks": callbacks,
            "rest": Incidental(rest),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        if rest := saved.get("rest"):
            self._found.load_state_dict(rest["found"])
            self._step.attributes.restore(rest["attributes"])
        for name, optimizer in self.optimizers.items():
            if rest and name in rest["optimizers"]:
                objects.Restorer(True).restore(optimizer, rest["optimizers"][name], name)
            elif type(self._model).train_step is not keras.Model.train_step:
                self._found.object_to([f"the snapshot lacks the model's optimizer `{name}`"])
        assignable.assign(self._model.metrics_variables, saved["metrics"])
        self.logs, self._model.stop_training = saved["logs"], saved["stop_training"]
        for name, callback in self._callbacks_in_digest().items():
            if (own := saved["callbacks"].get(name)) is None:
                continue
            if objects.has_state_dict(callback):
                callback.load_state_dict(own)
            else:
                vars(callback).update({it: own[it] for it in _fields_in_digest(callback)})
