"""tf_keras's fit, as loops over Run.epochs and Run.steps.

It has Keras's own batches, train function, evaluation and calls of the callbacks, so it ends on the
same bits.
"""

import inspect
import math
from collections.abc import Container, Iterator
from typing import Any

import tensorflow as tf
import tf_keras

from trainback._adapters.tf_keras import private_api
from trainback._adapters.tf_keras.inputs import Inputs, inputs_for
from trainback._base.messages import note
from trainback._core import Error
from trainback._interface.trainers import TrainerParts
from trainback._loop.found import Found
from trainback._run import Run, take_over
from trainback._script import sites
from trainback._state import assignable
from trainback._state.tree import Incidental

_PLAIN_FIT = inspect.signature(tf_keras.Model.fit)
_CALLBACKS = tf_keras.callbacks
_REPORTERS = _CALLBACKS.ProgbarLogger, _CALLBACKS.TensorBoard, _CALLBACKS.CSVLogger
_LARGEST_BATCH = 1 << 28  # Elements. A snapshot gives the shapes.
_READING = ("max_queue_size", "workers", "use_multiprocessing")


def arguments_of(model: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
    call = _PLAIN_FIT.bind(model, *args, **kwargs)
    call.apply_defaults()
    return call.arguments


def obstacle_in(model: Any, given: dict[str, Any]) -> str | None:
    callbacks = getattr(given["callbacks"], "callbacks", given["callbacks"]) or []
    if not tf.executing_eagerly():
        return "tf_keras's fit in a v1 graph is not supported"
    if not private_api.is_compiled(model):
        return "compile the model before fit"
    if tf.distribute.has_strategy() or private_api.distribute_strategy(model):
        return "fit does not support tf.distribute strategies"
    if model.autotune_steps_per_execution or private_api.steps_per_execution(model).numpy() != 1:
        return "steps_per_execution is above 1"
    if any(isinstance(it, _CALLBACKS.BackupAndRestore) for it in tf.nest.flatten(callbacks)):
        return "it has BackupAndRestore, which resumes by itself"
    if isinstance(given["validation_data"], Iterator) and not hasattr(
        given["validation_data"], "__len__"
    ):
        return "its validation data is a generator"
    if given["workers"] > 1 or given["use_multiprocessing"]:
        return "it reads its data with several workers"
    return None


class _Parts(TrainerParts):
    covers_libraries = True

    def is_plain(self, value: Any) -> bool:
        return issubclass(type(value), _CALLBACKS.Callback)

    def is_machinery(self, value: Any) -> bool:
        return issubclass(type(value), _CALLBACKS.CallbackList | tf.data.Dataset)

    def left_out(self, value: Any) -> Container[str]:
        if not isinstance(value, _REPORTERS):
            return ()
        return {it for it in vars(value) if not sites.is_attribute(it)}


class _Fitting:
    def __init__(self, run: Run, model: Any, given: dict[str, Any]) -> None:
        self._run, self._driver, self._model, self._given = run, take_over(run), model, given
        data = given["x"], given["y"], given["sample_weight"]
        self._validation, self._validation_handler = given["validation_data"], None
        if given["validation_split"] and self._validation is None:
            split = private_api.split_off_validation()
            data, self._validation = split(data, validation_split=given["validation_split"])
        names = "batch_size", "steps_per_epoch", "initial_epoch", "epochs", "shuffle", *_READING
        self._inputs: Inputs = inputs_for(
            model,
            data[0],
            given["class_weight"],
            y=data[1],
            sample_weight=data[2],
            distribute=False,
            **{it: given[it] for it in names},
        )
        self._callbacks = callbacks = given["callbacks"]
        if not isinstance(callbacks, _CALLBACKS.CallbackList):
            verbose = private_api.verbosity()(given["verbose"], model.distribute_strategy)
            settings = {"verbose": verbose, "epochs": given["epochs"], "steps": self._inputs.steps}
            self._callbacks = _CALLBACKS.CallbackList(
                callbacks, True, verbose != 0, model, **settings
            )
        self._logs: dict[str, Any] = {}
        self._shapes: list[list[int]] = []  # Of the last batch, if the steps are eager.
        self._found: Found

    def begin(self) -> None:
        run, model, loop = self._run, self._model, self._driver.loop
        model.stop_training = False
        model.train_function = model.make_train_function()
        self._step = _step_of(model, self._inputs.spec)
        private_api.train_counter(model).assign(0)
        for callback in self._callbacks.callbacks if run.step > 0 else ():
            if isinstance(callback, _CALLBACKS.CSVLogger):
                callback.append = True  # Else it would erase the rows of the finished epochs.
        self._callbacks.on_train_begin()  # Callbacks reset themselves here.
        if not loop.launch.unasked:
            sites.add_imported_modules()
        listed = {"model": model, "optimizer": model.optimizer}
        data = [self._given["x"], self._validation]
        sequences = {
            f"data{at}": it for at, it in enumerate(data) if isinstance(it, tf_keras.utils.Sequence)
        }
        parts = _Parts(list(self._callbacks.callbacks), sequences, [*data, self._given["y"]])
        self._found = Found(loop, parts, listed)
        run.track(fit=self, **listed)  # In this order, since restoring the first may take a step.

    def _make_variables(self, shapes: list[list[int]]) -> None:
        """Those of the compiled metrics exist only once a step has been traced or taken."""
        if not self._model.run_eagerly:
            self._step.get_concrete_function()
        elif sum(map(math.prod, shapes)) <= _LARGEST_BATCH:
            specs = zip(shapes, tf.nest.flatten(self._inputs.spec), strict=True)
            zeros = [tf.zeros(shape, it.dtype) for shape, it in specs]
            self._step(tf.nest.pack_sequence_as(self._inputs.spec, zeros))

    def _counters(self) -> list[Any]:
        metrics = [it for metric in self._model.metrics for it in metric.variables]
        return [private_api.train_counter(self._model), *metrics]

    def state_dict(self) -> dict[str, Any]:
        return {
            "counters": assignable.read(self._counters()),
            "shapes": self._shapes,
            "logs": self._logs,
            "stop_training": bool(self._model.stop_training),
            "has_validated": self._validation_handler is not None,
            "found": Incidental(self._found.state_dict()),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        if len(saved["counters"]) > len(self._counters()):
            self._make_variables(saved["shapes"])
        self._shapes = saved["shapes"]
        if saved["has_validated"]:
            self._handler_for_validation()
        self._found.load_state_dict(saved["found"])
        assignable.assign(self._counters(), saved["counters"])
        self._logs, self._model.stop_training = saved["logs"], saved["stop_training"]

    def train(self) -> None:
        run, model, callbacks = self._run, self._model, self._callbacks
        epochs, logs = range(self._given["initial_epoch"], self._given["epochs"]), None
        for epoch in map(epochs.__getitem__, run.epochs(len(epochs))):
            model.reset_metrics()
            callbacks.on_epoch_begin(epoch)
            has_run_out = self._train_epoch()
            logs = dict(private_api.epoch_logs(model)(self._logs)) | self._validate(epoch)
            callbacks.on_epoch_end(epoch, logs)
            run.log(**_numbers_in(logs))
            if model.stop_training or has_run_out:
                break
            if isinstance(self._given["x"], tf_keras.utils.Sequence):
                self._given["x"].on_epoch_end()
        if isinstance(model.optimizer, tf_keras.optimizers.Optimizer) and self._given["epochs"] > 0:
            model.optimizer.finalize_variable_values(model.trainable_variables)
        callbacks.on_train_end(logs=logs)

    def _train_epoch(self) -> bool:
        """Returns whether the data has run out."""
        loop, callbacks, inputs = self._driver.loop, self._callbacks, self._inputs
        for batch in self._driver.steps(inputs.source, 1, lambda: bool(self._model.stop_training)):
            number = loop.progress.batch - 1
            callbacks.on_train_batch_begin(number)
            tensors = inputs.convert(batch)
            if self._model.run_eagerly:
                self._shapes = [it.shape.as_list() for it in tf.nest.flatten(tensors)]
            logs = self._step(tensors)
            self._logs = tf.nest.map_structure(_as_plain, logs)
            self._run.log(**_numbers_in(self._logs))
            callbacks.on_train_batch_end(number, logs)
        is_short = loop.progress.batch < (self._given["steps_per_epoch"] or 0)
        if has_run_out := is_short and not self._model.stop_training:
            note("the data has run out before steps_per_epoch, so fit ends here")
        return has_run_out

    def _handler_for_validation(self) -> Any:
        if self._validation_handler is None:
            given = self._given
            x, y, sample_weight = tf_keras.utils.unpack_x_y_sample_weight(self._validation)
            self._validation_handler = private_api.data_handler(
                x=x,
                y=y,
                sample_weight=sample_weight,
                batch_size=given["validation_batch_size"] or given["batch_size"],
                steps_per_epoch=given["validation_steps"],
                model=self._model,
                **{it: given[it] for it in _READING},
            )
        return self._validation_handler

    def _validate(self, epoch: int) -> dict[str, Any]:
        is_due = private_api.is_due_for_validation(self._model)
        if self._validation is None or not is_due(epoch, self._given["validation_freq"]):
            return {}
        handler, options = self._handler_for_validation(), {"callbacks": self._callbacks}
        scores = private_api.evaluate_with(self._model, handler, **options, return_dict=True)
        return {f"val_{name}": it for name, it in scores.items()}


def fit(run: Run, model: Any, *args: Any, **kwargs: Any) -> Any:
    given = arguments_of(model, *args, **kwargs)
    if obstacle := obstacle_in(model, given):
        raise Error(obstacle)
    with run, private_api.compiled_trainable_state()(model):
        fitting = _Fitting(run, model, given)
        fitting.begin()
        fitting.train()
    return model.history


def _step_of(model: Any, spec: Any) -> Any:
    """Keras's train function, given a batch in place of an iterator."""
    function = getattr(model.train_function, "python_function", model.train_function)

    def train_function(batch: Any) -> Any:
        return function(iter([batch]))

    return train_function if model.run_eagerly else tf.function(train_function, [spec])


def _as_plain(value: Any) -> Any:
    array = value.numpy() if tf.is_tensor(value) else value
    return array.item() if getattr(array, "shape", None) == () else array


def _numbers_in(logs: dict[str, Any]) -> dict[str, float]:
    plain = {name: _as_plain(it) for name, it in logs.items()}
    return {name: it for name, it in plain.items() if isinstance(it, int | float)}
