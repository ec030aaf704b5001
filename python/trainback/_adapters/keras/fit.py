"""Keras's fit, as loops over Run.epochs and Run.steps.

Keras's own loop cannot start in the middle of an epoch. This one calls the same train_step,
evaluate and callbacks in the same order.
"""

import math
import sys
from collections.abc import Mapping
from typing import Any

import keras

from trainback._adapters.keras import inputs, own_inputs, private_api
from trainback._adapters.keras.fit_state import FitState
from trainback._adapters.keras.nonfinite import NonFiniteLayerProbe
from trainback._adapters.keras.step import BACKENDS, TrainStep, step_for
from trainback._base.messages import note
from trainback._core import Error
from trainback._interface.source import Source
from trainback._loop.script_driver import ScriptDriver
from trainback._run import Run, take_over
from trainback._sources.wrappers import FixedLengthPasses

_PHANTOM_STEP = (
    "where data of unknown length ends, Keras before 3.16 runs part of one more step, which moves "
    "the optimizer's count and the seeds. trainback does not, so this run's results differ from "
    "those without it. For the same results, give steps_per_epoch or use assert_cardinality"
)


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
    is_graphs_own = inputs.is_tf_dataset(x) and keras.backend.backend() == "tensorflow"
    spec = x.element_spec if is_graphs_own else None
    step, arrays, size = step_for(model, class_weight, spec, unasked), None, batch_size or 32
    if inputs.is_arrays(x):
        arrays = inputs.as_arrays(x, y, sample_weight, unasked)
        if validation_split and validation_data is None:
            arrays, validation_data = _split(arrays, validation_split)
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(arrays)
        if steps_per_epoch and not batch_size:
            size = math.ceil(inputs.row_count(arrays) / steps_per_epoch)
    elif y is not None or sample_weight is not None or validation_split:
        raise Error("y, sample_weight and validation_split go only with arrays")
    if unasked:
        arguments = {"x": x, "y": y, "sample_weight": sample_weight, "shuffle": shuffle}
        arguments |= {"batch_size": batch_size, "steps_per_epoch": steps_per_epoch}
        source = own_inputs.source_and_build(step, arguments, arrays, size)
    else:
        if arrays is not None:
            example, source = inputs.first_row(arrays), inputs.ArrayBatches(arrays, size, shuffle)
        else:
            example, x = (None, x) if is_graphs_own else inputs.first_batch(x)
            take_over(run, data=x)
            keep_streams = driver.loop.launch.keep_streams
            source = inputs.stream_source(x, shuffle, not steps_per_epoch, keep_streams)
        step.build(example)
        source = FixedLengthPasses(source, steps_per_epoch) if steps_per_epoch else source

    has_phantom_step = keras.backend.backend() == "tensorflow" and private_api.is_before_3_16()
    if has_phantom_step and not model.run_eagerly and source.length() is None:
        note(_PHANTOM_STEP)

    if not isinstance(callbacks, keras.callbacks.CallbackList):
        settings = {"verbose": verbose, "epochs": epochs, "steps": source.length(), "model": model}
        callbacks = keras.callbacks.CallbackList(
            callbacks, add_history=True, add_progbar=verbose != 0, **settings
        )

    def evaluation_arguments() -> dict[str, Any]:
        return inputs.evaluation_arguments(validation_data, validation_batch_size or batch_size)

    evaluate = model.evaluate
    own_state: dict[str, Any] = {} if step.graphs is None else {"graphs": step.graphs}
    if validation_data is not None and unasked:
        validation = own_inputs.OwnValidation(model, evaluation_arguments(), validation_steps)
        own_state["validation"], evaluate = validation, validation.evaluate

    def validate(epoch: int) -> dict[str, float]:
        listed = not isinstance(validation_freq, int)
        due = epoch + 1 in validation_freq if listed else (epoch + 1) % validation_freq == 0
        if validation_data is None or not due:
            return {}
        options = {"steps": validation_steps, "callbacks": callbacks, "return_dict": True}
        scores = evaluate(**evaluation_arguments(), **options)
        return {f"val_{name}": value for name, value in scores.items()}

    driver.loop.nonfinite.make_probe = lambda: NonFiniteLayerProbe(step)
    with run:
        fitting = _Fitting(run, driver, callbacks, step)
        fitting.begin(own_state, [x, y, validation_data])
        fitting.train(source, range(initial_epoch, epochs), validate)
    return model.history


def obstacle_in(model: Any) -> str | None:
    if (backend := keras.backend.backend()) not in BACKENDS:
        return f"fit does not support Keras's {backend} back end"
    if not model.compiled:
        return "compile the model before fit"
    if backend == "tensorflow" and (
        sys.modules[backend].distribute.has_strategy() or private_api.distribute_strategy(model)
    ):
        return "fit does not support tf.distribute strategies"
    if keras.distribution.distribution() is not None:
        return "fit does not support keras.distribution"
    if backend == "torch" and sys.modules[backend].distributed.is_initialized():
        return "fit does not support torch.distributed"
    return None


def _split(arrays: Any, fraction: float) -> tuple[Any, Any]:
    rows = inputs.row_count(arrays)
    kept = math.floor(rows * (1 - fraction))
    if not 0 < kept < rows:
        raise Error(f"validation_split={fraction} leaves one side of {rows} rows empty")
    take = keras.tree.map_structure
    return take(lambda it: it[:kept], arrays), take(lambda it: it[kept:], arrays)


class _Fitting:
    def __init__(self, run: Run, driver: ScriptDriver, callbacks: Any, step: TrainStep) -> None:
        self._run, self._model, self._callbacks, self._step = run, step.model, callbacks, step
        self._driver = driver
        self._state = FitState(step, callbacks)

    def begin(self, more: dict[str, Any], data: list[Any]) -> None:
        run, model, callbacks = self._run, self._model, self._callbacks
        model.stop_training = False
        for callback in callbacks.callbacks if run.step > 0 else ():
            if isinstance(callback, keras.callbacks.CSVLogger):
                callback.append = True  # Else it would erase the rows of the finished epochs.
        callbacks.on_train_begin()  # Callbacks reset themselves here, so restoring comes after.
        listed = {"model": model, "optimizer": model.optimizer, "fit": self._state, **more}
        listed = {name: it for name, it in listed.items() if it is not None}
        self._state.find_the_rest(self._driver.loop, listed, data)
        run.track(**listed)

    def train(self, source: Source, epochs: range, validate: Any) -> None:
        run, model, callbacks = self._run, self._model, self._callbacks
        logs = None
        for epoch in map(epochs.__getitem__, run.epochs(len(epochs))):
            model.reset_metrics()
            callbacks.on_epoch_begin(epoch)
            self._step.begin_epoch()
            self._train_epoch(source)
            self._step.end_epoch()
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
        name: float(value.item() if hasattr(value, "item") else value)
        for name, value in logs.items()
        if isinstance(value, int | float) or getattr(value, "shape", None) == ()
    }
