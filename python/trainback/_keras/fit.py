"""Keras's fit on the TensorFlow backend, as a loop over Run.steps.

Keras's own loop cannot start in the middle of an epoch. This one calls the same train_step,
evaluate and callbacks in the same order.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import keras
import tensorflow as tf

from trainback._core import Error
from trainback._keras import inputs, state
from trainback._keras.step import TrainStep, as_tensors, build
from trainback._keras.watcher import LayerWatcher
from trainback._sources.regrouped import Rationed
from trainback._sources.source import Source
from trainback._state.objects import has_state_dict

if TYPE_CHECKING:
    from trainback._run import Run

# What Keras's callbacks carry from one epoch to the next.
_CALLBACK_FIELDS = {
    "EarlyStopping": ("wait", "best", "best_epoch", "best_weights", "stopped_epoch"),
    "ReduceLROnPlateau": ("wait", "best", "cooldown_counter"),
    "ModelCheckpoint": ("best", "_batches_seen_since_last_saving", "_last_batch_seen"),
    "History": ("epoch", "history"),
}


class _Progress:
    """The state of fit itself."""

    def __init__(self, model: Any, callbacks: Any) -> None:
        self._model, self._callbacks = model, callbacks
        self.logs: dict[str, float] = {}

    def _stateful(self) -> dict[str, tuple[Any, tuple[str, ...] | None]]:
        """By names that do not depend on whether there is a progress bar."""
        found: dict[str, tuple[Any, tuple[str, ...] | None]] = {}
        for callback in self._callbacks.callbacks:
            kinds = [
                it for it in _CALLBACK_FIELDS if isinstance(callback, getattr(keras.callbacks, it))
            ]
            if kinds or has_state_dict(callback):
                name = type(callback).__name__
                while name in found:
                    name += "'"
                found[name] = (
                    callback,
                    None if has_state_dict(callback) else _CALLBACK_FIELDS[kinds[0]],
                )
        return found

    def state_dict(self) -> dict[str, Any]:
        callbacks = {
            name: callback.state_dict()
            if fields is None
            else {field: getattr(callback, field, None) for field in fields}
            for name, (callback, fields) in self._stateful().items()
        }
        return {
            "metrics": state.read(self._model.metrics_variables),
            "logs": self.logs,
            "stop_training": bool(self._model.stop_training),
            "callbacks": callbacks,
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        state.assign(self._model.metrics_variables, saved["metrics"])
        self.logs, self._model.stop_training = saved["logs"], saved["stop_training"]
        for name, (callback, fields) in self._stateful().items():
            if name not in saved["callbacks"]:
                continue
            if fields is None:
                callback.load_state_dict(saved["callbacks"][name])
            for field in fields or ():
                setattr(callback, field, saved["callbacks"][name][field])


def fit(
    run: "Run",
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
    _require_supported(run, model)
    source: Source
    spec = x.element_spec if isinstance(x, tf.data.Dataset) else None
    if inputs.is_arrays(x):
        arrays = inputs.as_arrays(x, y, sample_weight)
        if validation_split and validation_data is None:
            arrays, validation_data = _split(arrays, validation_split)
        size = math.ceil(inputs.row_count(arrays) / steps_per_epoch) if steps_per_epoch else 32
        source = inputs.ArrayBatches(arrays, batch_size or size, shuffle)
        example = keras.tree.map_structure(lambda array: array[:1], arrays)
    elif y is not None or sample_weight is not None or validation_split:
        raise Error("y, sample_weight and validation_split go only with arrays")
    else:
        example, x = inputs.first_batch(x) if spec is None else (None, x)
        run._data = x
        source = inputs.stream_source(x, shuffle, not steps_per_epoch, run._keep_streams)
    step = TrainStep(model, class_weight, spec)
    build(model, as_tensors(example) if spec is None else spec)
    if steps_per_epoch:
        source = Rationed(source, steps_per_epoch)

    if not isinstance(callbacks, keras.callbacks.CallbackList):
        settings = {"verbose": verbose, "epochs": epochs, "steps": source.length(), "model": model}
        callbacks = keras.callbacks.CallbackList(
            callbacks, add_history=True, add_progbar=verbose != 0, **settings
        )

    def validate(epoch: int) -> dict[str, float]:
        listed = not isinstance(validation_freq, int)
        due = epoch + 1 in validation_freq if listed else (epoch + 1) % validation_freq == 0
        if validation_data is None or not due:
            return {}
        scores = model.evaluate(
            **inputs.evaluation_arguments(validation_data, validation_batch_size or batch_size),
            steps=validation_steps,
            callbacks=callbacks,
            return_dict=True,
        )
        return {f"val_{name}": value for name, value in scores.items()}

    run._loop.make_watcher = lambda: LayerWatcher(model, step)
    with run:
        _Fitting(run, model, callbacks, step).train(source, range(initial_epoch, epochs), validate)
    return model.history


def _require_supported(run: "Run", model: Any) -> None:
    if keras.backend.backend() != "tensorflow":
        raise Error(f"fit needs Keras's tensorflow backend, and this is {keras.backend.backend()}")
    if not model.compiled:
        raise Error("compile the model before fit")
    if tf.distribute.has_strategy() or model._distribute_strategy is not None:
        raise Error("fit does not support tf.distribute strategies")
    run._require_unused()


def _split(arrays: Any, fraction: float) -> tuple[Any, Any]:
    rows = inputs.row_count(arrays)
    kept = math.floor(rows * (1 - fraction))
    if not 0 < kept < rows:
        raise Error(f"validation_split={fraction} leaves one side of {rows} rows empty")
    take = keras.tree.map_structure
    return take(lambda it: it[:kept], arrays), take(lambda it: it[kept:], arrays)


class _Fitting:
    def __init__(self, run: "Run", model: Any, callbacks: Any, step: TrainStep) -> None:
        self._run, self._model, self._callbacks, self._step = run, model, callbacks, step
        self._progress = _Progress(model, callbacks)

    def train(self, source: Source, epochs: range, validate: Any) -> None:
        run, model, callbacks = self._run, self._model, self._callbacks
        model.stop_training = False
        callbacks.on_train_begin()  # Callbacks reset themselves here, so restoring comes after.
        run.track(model=model, optimizer=model.optimizer, fit=self._progress)
        logs = None
        for epoch in epochs[run.epoch :]:
            model.reset_metrics()
            callbacks.on_epoch_begin(epoch)
            self._train_epoch(source)
            logs = dict(model._get_metrics_result_or_logs(self._progress.logs)) | validate(epoch)
            callbacks.on_epoch_end(epoch, logs)
            run.log(**_scalars(logs))
            if model.stop_training:
                break
        if isinstance(model.optimizer, keras.optimizers.Optimizer) and len(epochs) > 0:
            model.optimizer.finalize_variable_values(model.trainable_weights)
        callbacks.on_train_end(logs=logs)

    def _train_epoch(self, source: Source) -> None:
        run, callbacks = self._run, self._callbacks
        for batch in run._steps(source, 1, lambda: bool(self._model.stop_training)):
            number = run._loop.place.batch - 1
            callbacks.on_train_batch_begin(number)
            logs = self._step(batch)
            self._progress.logs = _scalars(logs)
            run.log(**self._progress.logs)
            callbacks.on_train_batch_end(number, logs)


def _scalars(logs: Mapping[str, Any]) -> dict[str, float]:
    return {
        name: float(value)
        for name, value in logs.items()
        if isinstance(value, int | float) or getattr(value, "shape", None) == ()
    }
