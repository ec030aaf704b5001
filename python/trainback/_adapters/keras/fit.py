"""Keras's fit on the TensorFlow backend, as loops over Run.epochs and Run.steps.

Keras's own loop cannot start in the middle of an epoch. This one calls the same train_step,
evaluate and callbacks in the same order.
"""

import math
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from trainback._adapters.keras import inputs, own_inputs, private_api
from trainback._adapters.keras.nonfinite import NonFiniteLayerProbe
from trainback._adapters.keras.step import RetracedStep, TrainStep, as_tensors, build
from trainback._core import Error
from trainback._interface.source import Source
from trainback._interface.trainers import TrainerParts
from trainback._loop.found import Found
from trainback._loop.script_driver import ScriptDriver
from trainback._run import Run, take_over
from trainback._sources.wrappers import FixedLengthPasses
from trainback._state import assignable
from trainback._state.objects import has_state_dict


class _FitState:
    """The state of fit itself."""

    def __init__(self, model: Any, callbacks: Any) -> None:
        self._model, self._callbacks = model, callbacks
        self.logs: dict[str, float] = {}

    def _stateful(self) -> dict[str, tuple[Any, tuple[str, ...] | None]]:
        """By names that do not depend on whether there is a progress bar."""
        found: dict[str, tuple[Any, tuple[str, ...] | None]] = {}
        for callback in self._callbacks.callbacks:
            kinds = [
                it
                for it in private_api.CALLBACK_FIELDS
                if isinstance(callback, getattr(keras.callbacks, it))
            ]
            if kinds or has_state_dict(callback):
                name = type(callback).__name__
                while name in found:
                    name += "'"
                found[name] = (
                    callback,
                    None if has_state_dict(callback) else private_api.CALLBACK_FIELDS[kinds[0]],
                )
        return found

    def state_dict(self) -> dict[str, Any]:
        callbacks = {
            name: callback.state_dict()
            if fields is None
            else {field: private_api.callback_field(callback, field) for field in fields}
            for name, (callback, fields) in self._stateful().items()
        }
        return {
            "metrics": assignable.read(self._model.metrics_variables),
            "logs": self.logs,
            "stop_training": bool(self._model.stop_training),
            "callbacks": callbacks,
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        assignable.assign(self._model.metrics_variables, saved["metrics"])
        self.logs, self._model.stop_training = saved["logs"], saved["stop_training"]
        for name, (callback, fields) in self._stateful().items():
            if name not in saved["callbacks"]:
                continue
            if fields is None:
                callback.load_state_dict(saved["callbacks"][name])
            for field in fields or ():
                setattr(callback, field, saved["callbacks"][name][field])


def fit(
    run: Run,
    model: Any,
    x: Any = None,
    y: Any = None,
    batch_size: int | None = None,
    epochs: int = 1,
    verbose: Any = "auto",
    callbacks: Any = None,
    validation_split: float = 0.0,
    validation_data: Any = None,
    shuffle: Any = True,
    class_weight: Mapping[int, float] | None = None,
    sample_weight: Any = None,
    initial_epoch: int = 0,
    steps_per_epoch: int | None = None,
    validation_steps: int | None = None,
    validation_batch_size: int | None = None,
    validation_freq: Any = 1,
) -> Any:
    if obstacle := obstacle_in(model):
        raise Error(obstacle)
    driver = take_over(run)
    unasked = driver.loop.launch.unasked
    source: Source
    spec = x.element_spec if isinstance(x, tf.data.Dataset) else None
    if inputs.is_arrays(x):
        arrays = inputs.as_arrays(x, y, sample_weight)
        if validation_split and validation_data is None:
            arrays, validation_data = _split(arrays, validation_split)
        size = math.ceil(inputs.row_count(arrays) / steps_per_epoch) if steps_per_epoch else 32
        batches = own_inputs.OwnArrayBatches if unasked else inputs.ArrayBatches
        source = batches(arrays, batch_size or size, shuffle)
        example = keras.tree.map_structure(lambda array: array[:1], arrays)
    elif y is not None or sample_weight is not None or validation_split:
        raise Error("y, sample_weight and validation_split go only with arrays")
    elif unasked:
        source, example = own_inputs.stream_source(x, shuffle, not steps_per_epoch)
    else:
        example, x = inputs.first_batch(x) if spec is None else (None, x)
        take_over(run, data=x)
        source = inputs.stream_source(
            x, shuffle, not steps_per_epoch, driver.loop.launch.keep_streams
        )
    step = RetracedStep(model, class_weight) if unasked else TrainStep(model, class_weight, spec)
    build(model, as_tensors(example) if spec is None else spec)
    if steps_per_epoch:
        source = FixedLengthPasses(source, steps_per_epoch)

    if not isinstance(callbacks, keras.callbacks.CallbackList):
        settings = {"verbose": verbose, "epochs": epochs, "steps": source.length(), "model": model}
        callbacks = keras.callbacks.CallbackList(
            callbacks, add_history=True, add_progbar=verbose != 0, **settings
        )

    evaluate = model.evaluate
    own_state: dict[str, Any] = {"graphs": step.shapes} if isinstance(step, RetracedStep) else {}
    if validation_data is not None:
        given = inputs.evaluation_arguments(validation_data, validation_batch_size or batch_size)
        if unasked:
            own_state["validation"] = own_inputs.OwnValidation(model, given, validation_steps)
            evaluate = own_state["validation"].evaluate

    def validate(epoch: int) -> dict[str, float]:
        listed = not isinstance(validation_freq, int)
        due = epoch + 1 in validation_freq if listed else (epoch + 1) % validation_freq == 0
        if validation_data is None or not due:
            return {}
        scores = evaluate(**given, steps=validation_steps, callbacks=callbacks, return_dict=True)
        return {f"val_{name}": value for name, value in scores.items()}

    driver.loop.nonfinite.make_probe = lambda: NonFiniteLayerProbe(model, step)
    with run:
        _Fitting(run, driver, model, callbacks, step).train(
            source, range(initial_epoch, epochs), validate, own_state
        )
    return model.history


def obstacle_in(model: Any) -> str | None:
    if not model.compiled:
        return "compile the model before fit"
    if tf.distribute.has_strategy() or private_api.distribute_strategy(model) is not None:
        return "fit does not support tf.distribute strategies"
    return None


def _split(arrays: Any, fraction: float) -> tuple[Any, Any]:
    rows = inputs.row_count(arrays)
    kept = math.floor(rows * (1 - fraction))
    if not 0 < kept < rows:
        raise Error(f"validation_split={fraction} leaves one side of {rows} rows empty")
    take = keras.tree.map_structure
    return take(lambda it: it[:kept], arrays), take(lambda it: it[kept:], arrays)


class _Fitting:
    def __init__(
        self, run: Run, driver: ScriptDriver, model: Any, callbacks: Any, step: TrainStep
    ) -> None:
        self._run, self._model, self._callbacks, self._step = run, model, callbacks, step
        self._driver = driver
        self._state = _FitState(model, callbacks)

    def train(self, source: Source, epochs: range, validate: Any, more: dict[str, Any]) -> None:
        run, model, callbacks = self._run, self._model, self._callbacks
        model.stop_training = False
        for callback in callbacks.callbacks if run.step > 0 else ():
            if isinstance(callback, keras.callbacks.CSVLogger):
                callback.append = True  # Else it would erase the rows of the finished epochs.
        callbacks.on_train_begin()  # Callbacks reset themselves here, so restoring comes after.
        listed = {"model": model, "optimizer": model.optimizer, "fit": self._state, **more}
        if (loop := self._driver.loop).launch.unasked:
            listed["script"] = Found(loop, TrainerParts([], {}, []), listed)
        run.track(**listed)
        logs = None
        for epoch in map(epochs.__getitem__, run.epochs(len(epochs))):
            model.reset_metrics()
            callbacks.on_epoch_begin(epoch)
            self._train_epoch(source)
            logs = dict(private_api.metrics_or_logs(model)(self._state.logs)) | validate(epoch)
            callbacks.on_epoch_end(epoch, logs)
            run.log(**_scalars(logs))
            if model.stop_training:
                break
        if isinstance(model.optimizer, keras.optimizers.Optimizer) and len(epochs) > 0:
            model.optimizer.finalize_variable_values(model.trainable_weights)
        callbacks.on_train_end(logs=logs)

    def _train_epoch(self, source: Source) -> None:
        run, callbacks = self._run, self._callbacks
        for batch in self._driver.steps(source, 1, lambda: bool(self._model.stop_training)):
            number = self._driver.loop.progress.batch - 1
            callbacks.on_train_batch_begin(number)
            logs = self._step(batch)
            self._state.logs = _scalars(logs)
            run.log(**self._state.logs)
            callbacks.on_train_batch_end(number, logs)


def _scalars(logs: Mapping[str, Any]) -> dict[str, float]:
    return {
        name: float(value)
        for name, value in logs.items()
        if isinstance(value, int | float) or getattr(value, "shape", None) == ()
    }
