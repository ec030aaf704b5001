"""Runs a model's train_step on batches that come from outside its graph."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainback._adapters.keras import private_api
from trainback._core import Error


class TrainStep:
    """Keras compiles its step for the shapes that it happens to meet first, and other graphs may
    give other bits. Here the graph for a batch depends on that batch alone."""

    def __init__(self, model: Any, class_weight: Mapping[int, float] | None, spec: Any) -> None:
        """`spec` is that of a tf.data.Dataset, or None to go by each batch's own shapes."""
        self._model, self._spec = model, spec
        self._compiled: dict[Any, Callable[[Any], Any]] = {}
        self._class_weights = None
        if class_weight:
            self._class_weights = [class_weight.get(at, 1.0) for at in range(max(class_weight) + 1)]

    def __call__(self, batch: Any) -> Any:
        if self._spec is not None:
            return self._function(None, self._spec)(batch)
        batch = as_tensors(batch)
        spec = tf.nest.map_structure(spec_of, batch)
        return self._function(tuple(tf.nest.flatten(spec)), spec)(batch)

    def _function(self, key: Any, spec: Any) -> Callable[[Any], Any]:
        if self._model.run_eagerly:
            return self._step
        if key not in self._compiled:
            step = tf.autograph.experimental.do_not_convert(lambda batch: self._step(batch))
            jit = bool(self._model.jit_compile)
            self._compiled[key] = tf.function(step, input_signature=[spec], jit_compile=jit)
        return self._compiled[key]

    def _step(self, batch: Any) -> Any:
        return self._model.train_step(self.weighted(batch))

    def weighted(self, batch: Any) -> Any:
        if self._class_weights is None:
            return batch
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
        if sample_weight is not None or tf.nest.is_nested(y):
            raise Error("class_weight needs a model with one output, and no sample weights")
        one_hot = y.shape.rank >= 2 and y.shape[-1] != 1
        classes = tf.argmax(y, -1) if one_hot else tf.cast(tf.round(tf.cast(y, "float32")), "int64")
        if y.shape.rank >= 2 and not one_hot:
            classes = tf.squeeze(classes, -1)
        # A class beyond those that are given weighs 1.
        weights = tf.constant([*self._class_weights, 1.0], keras.config.floatx())
        return x, y, tf.gather(weights, tf.minimum(classes, len(self._class_weights)))


class RetracedStep(TrainStep):
    """Has the graphs of Keras's own fit: one for the first batch's shapes, and a more general one
    whenever a batch fits none. Their shapes are state, so a restart chooses the same."""

    def __init__(self, model: Any, class_weight: Mapping[int, float] | None) -> None:
        super().__init__(model, class_weight, None)
        self.shapes: list[list[tuple[int | None, ...]]] = []  # By graph, and then by tensor.

    def __call__(self, batch: Any) -> Any:
        batch = as_tensors(batch)
        parts = tf.nest.flatten(batch)
        shapes = self._shapes_for([tuple(it.shape) for it in parts])
        specs = [tf.TensorSpec(shape, it.dtype) for shape, it in zip(shapes, parts, strict=True)]
        return self._function(tuple(specs), tf.nest.pack_sequence_as(batch, specs))(batch)

    def _shapes_for(self, met: list[Any]) -> list[Any]:
        common = met
        for known in self.shapes:
            if list(map(len, known)) == list(map(len, met)):
                common = [
                    tuple(a if a == b else None for a, b in zip(*pair, strict=True))
                    for pair in zip(known, met, strict=True)
                ]
                if common == known:
                    return known
        self.shapes.append(common)
        return common


def as_tensors(batch: Any) -> Any:
    def convert(part: Any) -> Any:
        if tf.is_tensor(part):
            return part
        array = np.asarray(part)
        is_wide = array.dtype == np.float64
        return tf.convert_to_tensor(array.astype(keras.config.floatx()) if is_wide else array)

    return tf.nest.map_structure(convert, tuple(batch) if isinstance(batch, list) else batch)


def spec_of(tensor: Any) -> Any:
    return tf.TensorSpec([None, *tensor.shape[1:]] if tensor.shape.rank else [], tensor.dtype)


def build(model: Any, batch: Any) -> None:
    """Makes the variables of the model, its metrics and its optimizer, and changes none. `batch`
    may hold specs in place of tensors."""

    def stand_in(part: Any) -> Any:
        options = {"sparse": True} if isinstance(part, tf.SparseTensorSpec) else {}
        options |= {"ragged": True} if isinstance(part, tf.RaggedTensorSpec) else {}
        return keras.KerasTensor((None, *part.shape[1:]), part.dtype.name, **options)

    # One that has only a train_step of its own, such as a VAE, is made of parts that are built.
    if type(model).call is not keras.Model.call:
        private_api.symbolic_build(model)(data_batch=tf.nest.map_structure(stand_in, batch))
    if model.optimizer is not None and not model.optimizer.built:
        model.optimizer.build(model.trainable_weights)
